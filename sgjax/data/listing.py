"""Turns pairs back into the dictionaries that a user would write. It undoes `parsing`."""

import math
from typing import Any

import numpy as np

from sgjax.data.examples import SIDE_OF
from sgjax.data.pairs import Pairs
from sgjax.data.parsing import SPACE, Reading


def as_dictionaries(pairs: Pairs, reading: Reading) -> list[dict[str, Any]]:
    """One for each row, with its attributes. Position ids include those of the end and start."""
    sources, targets = pairs.texts(pairs.source), pairs.texts(pairs.target)
    if reading.characters:
        sources = list(map(_joined, sources))
        targets = targets if reading.output == "label" else list(map(_joined, targets))
    columns: dict[str, Any] = {"source": sources, "target": targets}
    for name, entries in pairs.arrays.items():
        ends = (getattr(pairs, SIDE_OF[name]).lengths + 1).cumsum()
        rows = np.split(entries, ends[:-1])
        if name.endswith("_positions"):
            columns[name] = [row.tolist() for row in rows]
        elif name == "loss_mask":
            columns[name] = [row[:-1].astype(int).tolist() for row in rows]
        elif name == "vectors":
            columns["source"] = [row[:-1] for row in rows]
        else:
            columns["target"] = [row[:-1, 0] if row.shape[1] == 1 else row[:-1] for row in rows]
    if reading.output != "sequence":
        columns.pop("target_positions", None)
    if pairs.is_text:
        columns = {"text": columns.pop("target"), **columns}
        columns = {name: own for name, own in columns.items() if not name.startswith("source")}
    columns |= {"source_length": pairs.source.lengths, "target_length": pairs.target.lengths}
    columns |= pairs.attributes
    if pairs.categories is not None:
        columns["category"] = pairs.categories
    by_row = zip(*columns.values(), strict=True)
    return [dict(zip(columns, map(_plain, row), strict=True)) for row in by_row]


def _joined(characters: str) -> str:
    return characters.replace(" ", "").replace(SPACE, " ")


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and math.isnan(value) else value
