"""Accuracy and loss by the lengths of an example, and by its other attributes."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sgjax.config.runs import Row
from sgjax.data.pairs import Pairs
from sgjax.seq2seq.corpus import Corpus
from sgjax.seq2seq.marks import Losses, Marks

_SCORES = ("accuracy", "count_unseen", "accuracy_unseen", "chance_unseen", "loss", "loss_unseen")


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
        checked = corpus.checked[split]
        for name, values in _attributes(parts).items():
            for value, places in values.groupby(values).indices.items():
                has_value = np.zeros(len(values), bool)
                has_value[places] = True
                if not (count := int((has_value & checked.counted).sum())):
                    continue
                unseen = has_value & ~checked.in_training
                scores = dict.fromkeys(_SCORES, np.nan)
                scores["count_unseen"] = int((unseen & checked.counted).sum())
                scores["loss"] = losses[split].mean(has_value)
                scores["loss_unseen"] = losses[split].mean(unseen)
                if own := marks.get(split):
                    scores["accuracy"] = own.accuracy(has_value)
                    scores["accuracy_unseen"] = own.accuracy(unseen)
                    scores["chance_unseen"] = own.chance(unseen)
                rounded = {score: round(number, 6) for score, number in scores.items()}
                rows.append(_row(split, name, value, count) | rounded)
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
