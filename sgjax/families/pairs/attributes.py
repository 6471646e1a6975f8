"""Accuracy by the lengths of an example, and by its other attributes."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sgjax.config.runs import Row
from sgjax.data.readers.pairs import Pairs
from sgjax.families.pairs.corpus import Corpus


def by_attribute(corpus: Corpus, marks: Mapping[str, np.ndarray]) -> list[Row]:
    """The rows of by_attribute.csv, from each split's scores [row]. Training has only counts."""
    rows: list[Row] = []
    for split, parts in corpus.parts.items():
        table, scores = _attributes(parts), np.full(sum(map(len, parts)), np.nan)
        if split != "train":
            counted = corpus.checked[split].counted
            table, scores = table[counted], marks[split][counted].astype(float)
        for name, values in table.items():
            groups = pd.Series(scores).groupby(values.to_numpy()).agg(["size", "mean"])
            if split == "train" and corpus.stream:  # Its sample has every value, but no counts.
                groups["size"] = np.nan
            rows += [
                {"split": split, "attribute": name, "value": value, "count": n, "accuracy": mean}
                for value, n, mean in groups.round(6).itertuples()
            ]
    return rows


def _attributes(parts: Sequence[Pairs]) -> pd.DataFrame:
    def of(pairs: Pairs) -> pd.DataFrame:
        lengths = {"source_length": pairs.source.lengths, "target_length": pairs.target.lengths}
        return pd.DataFrame(lengths | dict(pairs.attributes))

    return pd.concat(map(of, parts), ignore_index=True)
