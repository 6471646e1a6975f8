"""Accuracy and loss by the lengths of an example, and by its other attributes."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sgjax.arrays import take
from sgjax.config.runs import Row
from sgjax.data.pairs import Pairs
from sgjax.seq2seq.corpus import Corpus
from sgjax.seq2seq.marks import Losses, Marks

_SCORES = ("accuracy", "count_unseen", "accuracy_unseen", "chance_unseen", "loss", "loss_unseen")
_MOST_CELLS = 2500


def by_attribute(
    corpus: Corpus,
    marks: Mapping[str, Marks],
    losses: Mapping[str, Losses],
    seen: np.ndarray,
    seen_before: Sequence[Row],
) -> list[Row]:
    """The rows of by_attribute.csv. Training has only counts.

    Args:
        marks: Of the splits that have an accuracy.
        seen: [training row], whether the run got as far as that example.
        seen_before: The rows for training of the run whose weights it started from.
    """
    rows = _training_rows(corpus, seen, seen_before)
    for split, parts in corpus.parts.items():
        if split == "train":
            continue
        for name, values in _attributes(parts).items():
            for value, places in values.groupby(values).indices.items():
                if scores := _scores(corpus, split, places, marks, losses):
                    rows.append(_row(split, name, value, scores.pop("count")) | scores)
    return rows


def by_two_attributes(
    corpus: Corpus, marks: Mapping[str, Marks], losses: Mapping[str, Losses]
) -> list[Row]:
    """The rows of by_two_attributes.csv, for the pairs that have an attribute of the user's."""
    splits = [split for split in corpus.parts if split != "train"]
    if not any(pairs.attributes for split in splits for pairs in corpus.parts[split]):
        return []
    tables = {split: _attributes(corpus.parts[split]) for split in splits}
    every = pd.concat(tables.values())
    rows: list[Row] = []
    for both in map(list, itertools.combinations(every, 2)):
        cells = len(every[both].dropna().drop_duplicates())
        is_grid = every[both].nunique().max() < cells <= _MOST_CELLS
        if not is_grid or set(both) == {"source_length", "target_length"}:
            continue
        for split, table in tables.items():
            groups = table.groupby(both).indices if set(both) <= set(table) else {}
            for (first, second), places in groups.items():
                if scores := _scores(corpus, split, places, marks, losses):
                    other = {"second": both[1], "second_value": _plain(second)}
                    rows.append(_row(split, both[0], first, scores.pop("count")) | other | scores)
    return rows


def _scores(
    corpus: Corpus,
    split: str,
    places: np.ndarray,
    marks: Mapping[str, Marks],
    losses: Mapping[str, Losses],
) -> dict[str, float]:
    """Of the split's rows at these places. It is empty if none of them counts."""
    checked = corpus.checked[split]
    counted, unseen = checked.counted[places], ~checked.in_training[places]
    if not counted.any():
        return {}
    scores = dict.fromkeys(_SCORES, np.nan)
    scores |= {"count": int(counted.sum()), "count_unseen": int((unseen & counted).sum())}
    own_losses = take(losses[split], places)
    scores["loss"] = own_losses.mean(np.ones(len(places), bool))
    scores["loss_unseen"] = own_losses.mean(unseen)
    if split in marks:
        own = marks[split].at(places)
        scores["accuracy"], scores["accuracy_unseen"] = own.accuracy(), own.accuracy(unseen)
        scores["chance_unseen"] = own.chance(unseen)
    return {name: round(number, 6) for name, number in scores.items()}


def _training_rows(corpus: Corpus, seen: np.ndarray, seen_before: Sequence[Row]) -> list[Row]:
    counts = {(row["attribute"], row["value"]): 0.0 for row in seen_before}
    for name, values in _attributes(corpus.parts["train"])[seen].items():
        for value, count in values.value_counts().sort_index().items():
            counts[name, value] = count
    if corpus.stream:  # Its sample has every value, but no counts.
        counts = dict.fromkeys(counts, np.nan)
    blanks = dict.fromkeys(_SCORES, np.nan)
    return [_row("train", name, value, count) | blanks for (name, value), count in counts.items()]


def _row(split: str, attribute: object, value: object, count: float) -> dict[str, object]:
    return {"split": split, "attribute": attribute, "value": _plain(value), "count": count}


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _attributes(parts: Sequence[Pairs]) -> pd.DataFrame:
    def of(pairs: Pairs) -> pd.DataFrame:
        lengths = {"source_length": pairs.source.lengths, "target_length": pairs.target.lengths}
        return pd.DataFrame(lengths | dict(pairs.attributes))

    table = pd.concat(map(of, parts), ignore_index=True)
    for name, values in table.items():  # It may be text in one test file, and a number in another.
        if values.dtype == object:
            table[name] = values.map(_as_text, na_action="ignore")
    return table


def _as_text(value: object) -> str:
    """A column with a missing value holds its whole numbers as floats."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
