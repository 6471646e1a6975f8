"""Means and intervals over seeds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from sgjax.analysis.lines import show_value


def margin(std: pd.Series, count: pd.Series | int) -> pd.Series:
    """Half of the 95% Student t interval of a mean."""
    return special.stdtrit(count - 1, 0.975) * std / np.sqrt(count)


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
        half = margin(std, count)
        parts = {"mean": mean, "std": std, "ci_low": mean - half, "ci_high": mean + half}
        columns |= {f"{metric}_{part}": values for part, values in parts.items()}
    return pd.DataFrame(columns).reset_index()


def estimates(
    summary: pd.DataFrame, conditions: Sequence[str], metrics: Sequence[str], signed: bool = False
) -> pd.DataFrame:
    """A summary in words: each metric's mean ± half of its interval."""

    def estimate(mean: float, high: float) -> str:
        if pd.isna(mean):
            return "-"
        text = f"{mean:+.3f}" if signed else f"{mean:.3f}"
        return text if pd.isna(high) else f"{text} ± {high - mean:.3f}"

    brief = summary[list(conditions)].map(show_value).assign(seeds=summary["count"])
    if summary.diverged.any():
        brief["diverged"] = summary.diverged
    for metric in metrics:
        brief[metric] = list(map(estimate, summary[f"{metric}_mean"], summary[f"{metric}_ci_high"]))
    return brief
