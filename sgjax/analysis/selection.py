"""Chooses hyperparameters by a development metric."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from sgjax.analysis.conditions import Condition, conditions_of
from sgjax.analysis.lines import show_value
from sgjax.analysis.stats import summarise
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.store.tables import Tables


class Selection(NamedTuple):
    """The chosen rows of the summary, and their runs.

    The summary adds the number of `candidates`, of those `tied` with the best, and of the
    `shared_seeds` on which they were compared.
    """

    summary: pd.DataFrame
    results: pd.DataFrame


def check_metric(metric: str, development: Sequence[str]) -> None:
    if metric not in development:
        hint = "" if metric.startswith("ood") else did_you_mean(metric, development)
        offer = f"Use one of: {', '.join(development)}."
        raise UsageError(
            f"--select_by={shown(metric)} is no development metric of every run: some lack it, or "
            "it is scored on test examples, and test scores must not choose."
            f"{hint} {offer if development else 'These runs declare none.'}"
        )


def cost(runs: pd.DataFrame, metric: str) -> tuple[bool, float]:
    """Lower is better. A loss is best when lowest, and any other metric when highest.

    Runs that never diverged come first, since a mean over survivors flatters.
    """
    mean = runs.get(metric, pd.Series(dtype=float)).mean() * (1 if metric.endswith("loss") else -1)
    # Rounded, or else the order of a sum would break ties.
    return bool((runs.status != "done").any()), math.inf if pd.isna(mean) else round(mean, 7)


def contests(tables: Tables) -> list[tuple[list[Condition], set[int]]]:
    """For each model and data condition, its candidates and the seeds that they all have."""
    conditions = conditions_of(tables)
    studied = [name for name in tables.conditions if name not in tables.hyperparameters]
    if all("evaluations" not in one.chosen for one in conditions):
        studied = [name for name in studied if name != "evaluations"]  # It follows the steps.
    groups: dict[tuple, list[Condition]] = {}
    for one in conditions:
        groups.setdefault(tuple(one.values[name] for name in studied), []).append(one)
    found, seeds = [], tables.results.seed.to_dict()
    for candidates in groups.values():
        shared = set.intersection(*({seeds[row] for row in one.rows} for one in candidates))
        if not shared:
            raise UsageError(
                f"--select_by cannot compare the {len(candidates)} candidates of "
                f"{show_value(candidates[0].values['model'])}, as they share no seed. Train them "
                f"all with one, such as --seeds={seeds[candidates[0].rows[0]]}."
            )
        found.append((candidates, shared))
    return found


def select(tables: Tables, metric: str) -> Selection:
    """The best mean over the shared seeds. Of a tie, the first in sorted order is taken."""
    results, chosen = tables.results, []
    scores = results[["seed", "status", metric]]
    for candidates, shared in contests(tables):
        runs = (scores.loc[list(one.rows)] for one in candidates)
        costs = [cost(each[each.seed.isin(shared)], metric) for each in runs]
        best = candidates[costs.index(min(costs))]
        counts = {"candidates": len(costs), "tied": costs.count(min(costs))}
        chosen.append(results.loc[list(best.rows)].assign(**counts, shared_seeds=len(shared)))
    best_runs = pd.concat(chosen).sort_index()
    by = [*tables.conditions, "candidates", "tied", "shared_seeds"]
    summary = summarise(best_runs, by, tables.metrics)
    studied = [name for name in tables.conditions if name not in tables.hyperparameters]
    return Selection(summary.sort_values(studied, ignore_index=True), results.loc[best_runs.index])
