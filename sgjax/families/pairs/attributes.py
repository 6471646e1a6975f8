"""Accuracy by the lengths of an example, and by its other attributes."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sgjax.config.runs import Row
from sgjax.data.readers.pairs import Pairs
from sgjax.families.pairs.corpus import Corpus
from sgjax.families.pairs.marks import Marks

_SCORES = ("accuracy", "count_unseen", "accuracy_unseen", "chance_unseen")


def by_attribute(
    corpus: Corpus, marks: Mapping[str, Marks], seen: np.ndarray, seen_before: Sequence[Row]
) -> list[Row]:
    """The rows of by_attribute.csv. Training has only counts.

    Args:
        seen: [training row], whether the run got as far as that example.
        seen_before: The rows for training of the run whose weights it started from.
    """
    rows = _training_rows(corpus, seen, seen_before)
    for split, parts in corpus.parts.items():
        if split == "train":
            continue
        own = marks[split]
        unseen = ~corpus.checked[split].in_training
        for name, values in _attributes(parts).items():
            for value, places in values.groupby(values).indices.items():
                has_value = np.zeros(len(values), bool)
                has_value[places] = True
                if not own.count(has_value):
                    continue
                scores = (
                    round(own.accuracy(has_value), 6),
                    own.count(has_value & unseen),
                    round(own.accuracy(has_value & unseen), 6),
                    round(own.chance(has_value & unseen), 6),
                )
                row = _row(split, name, value, own.count(has_value))
                rows.append(row | dict(zip(_SCORES, scores, strict=True)))
    return rows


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
    value = value.item() if isinstance(value, np.generic) else value
    return {"split": split, "attribute": attribute, "value": value, "count": count}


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
