"""A file of pairs, as Python callers name its columns."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sgjax.config.settings import specs
from sgjax.config.values import parse_values
from sgjax.data.parsing import Reading
from sgjax.data.readers import pairs
from sgjax.data.readers.columns import Columns
from sgjax.families.pairs.settings import PairsSettings


def columns_of(source: Any, target: Any, header: Any, characters: Any = False) -> Columns:
    if isinstance(source, list | tuple):
        source = "+".join(map(str, source))
    given = {"source_column": source, "target_column": target, "header": header}
    declared = specs(PairsSettings)
    source, target, header, characters = (
        parse_values(declared[name], [value])[0]
        for name, value in {**given, "characters": characters}.items()
    )
    return Columns(source, target, None, header, reading=Reading(characters))


def read_pairs(
    path: str | os.PathLike,
    *,
    source_column: str | int | Sequence[str | int] | None = None,
    target_column: str | int | None = None,
    header: bool | str | None = None,
    characters: bool = False,
) -> pd.DataFrame:
    """Exactly the examples that a sweep reads from a file, with one space between tokens.

    Args:
        path: Of two parallel files, either.
        source_column: A name, a position counted from 0, or several that form the input.

    Returns:
        The columns `source` and `target`, in the file's order.
    """
    columns = columns_of(source_column, target_column, header, characters)
    read = pairs.read_pairs(Path(path).expanduser(), columns)
    return pd.DataFrame({"source": read.texts(read.source), "target": read.texts(read.target)})
