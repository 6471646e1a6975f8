"""Chooses hyperparameters by a development metric."""

from typing import NamedTuple

import pandas as pd

from sgjax.analysis.statistics import summarise
from sgjax.tables import Tables


class Selection(NamedTuple):
    """The chosen rows of the summary, with `candidates` and `tied`, and their runs."""

    summary: pd.DataFrame
    results: pd.DataFrame


def select(tables: Tables, metric: str) -> Selection:
    """For each model and data condition, the hyperparameters with the best mean over seeds.

    A loss is best when lowest. Candidates that never diverged come first, since a mean over
    survivors flatters. Of tied candidates the first in sorted order is taken.
    """
    summary = summarise(tables.results, tables.conditions, tables.metrics)
    studied = [name for name in tables.conditions if name not in tables.hyperparameters]
    sign = 1 if metric.endswith("loss") else -1
    # Rounded, or else the order of a sum would break ties.
    rank = pd.DataFrame({"fails": summary.diverged > 0, "cost": sign * summary[f"{metric}_mean"]})
    rank = rank.round(7).fillna(float("inf"))
    chosen = []
    for _, candidates in summary.groupby(studied, dropna=False):
        ranked = rank.loc[candidates.index].sort_values(["fails", "cost"], kind="stable")
        tied = (ranked == ranked.iloc[0]).all(axis=1).sum()
        chosen.append(summary.loc[ranked.index[:1]].assign(candidates=len(ranked), tied=tied))
    best = pd.concat(chosen)
    summary_row = tables.results.groupby(list(tables.conditions), dropna=False).ngroup()
    return Selection(best.reset_index(drop=True), tables.results[summary_row.isin(best.index)])
