"""Means, intervals and crossings over seeds."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special


def summarise(results: pd.DataFrame, by: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """One row for each value of `by`, with each metric's mean, std and 95% Student t interval.

    `count` is the number of runs behind them. Diverged runs have no metrics, and are counted in
    `diverged`. One run has no std or interval.
    """
    flagged = results.assign(count=results.status == "done", diverged=results.status != "done")
    groups = flagged.groupby(list(by), dropna=False)
    columns = dict(groups[["count", "diverged"]].sum().items())
    for metric in metrics:
        mean, std, count = groups[metric].mean(), groups[metric].std(), groups[metric].count()
        margin = special.stdtrit(count - 1, 0.975) * std / np.sqrt(count)
        parts = {"mean": mean, "std": std, "ci_low": mean - margin, "ci_high": mean + margin}
        columns |= {f"{metric}_{part}": values for part, values in parts.items()}
    return pd.DataFrame(columns).reset_index()


class Crossing(NamedTuple):
    at: float
    before: float
    after: float


def crossing(curve: pd.Series, level: float) -> Crossing | None:
    """Where a curve, indexed by rising x, first climbs to `level`, by linear interpolation."""
    for (x0, y0), (x1, y1) in itertools.pairwise(curve.items()):
        if y0 < level <= y1:
            return Crossing(x0 + (x1 - x0) * (level - y0) / (y1 - y0), x0, x1)
    return None
