"""Chooses hyperparameters by a development metric."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from sgjax.analysis import stats
from sgjax.analysis.conditions import Condition, conditions_of
from sgjax.analysis.lines import show_value
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.store.tables import Tables


class Selection(NamedTuple):
    """The chosen rows of the summary, and their runs.

    The summary adds the number of `candidates`, of those `tied` with the best, and of the
    `shared_seeds` on which they were compared. `settled` says whether the bound of the paired
    difference from each other candidate leaves out zero.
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
    """Returns a sort key, lower being better. A loss is minimized, and any other metric maximized.

    Runs that never diverged come first, since a mean over survivors flatters.
    """
    mean = runs.get(metric, pd.Series(dtype=float)).mean() * (1 if metric.endswith("loss") else -1)
    # Rounded, or else the order of a sum would break ties.
    return bool((runs.status != "done").any()), math.inf if pd.isna(mean) else round(mean, 7)


def leads(runs: pd.DataFrame, others: pd.DataFrame, metric: str, limits: stats.Range) -> bool:
    """Whether `runs` are surely the better, seed by seed. A diverged run counts as the worst."""
    lower_wins = metric.endswith("loss")
    ours, theirs = (
        side[metric].fillna(limits[lower_wins]).groupby(side.seed).mean() for side in (runs, others)
    )
    lead = (theirs - ours if lower_wins else ours - theirs).dropna()
    return stats.bound(lead, stats.of_differences(limits))[0] > 0


def contests(tables: Tables) -> list[tuple[list[Condition], set[int]]]:
    """For each model and data condition, its candidates and the seeds that they all have."""
    conditions = conditions_of(tables)
    studied = [name for name in tables.conditions if name not in tables.hyperparameters]
    if all("evaluations" not in condition.chosen for condition in conditions):
        studied = [name for name in studied if name != "evaluations"]  # It follows the steps.
    groups: dict[tuple, list[Condition]] = {}
    for condition in conditions:
        groups.setdefault(tuple(condition.values[name] for name in studied), []).append(condition)
    found = []
    seeds = tables.results.seed.to_dict()
    for candidates in groups.values():
        shared = set.intersection(
            *({seeds[row] for row in condition.rows} for condition in candidates)
        )
        if not shared:
            raise UsageError(
                f"--select_by cannot compare the {len(candidates)} candidates of "
                f"{show_value(candidates[0].values['model'])}, as they share no seed. Train them "
                f"all with one, such as --seeds={seeds[candidates[0].rows[0]]}."
            )
        found.append((candidates, shared))
    return found


def select(tables: Tables, metric: str) -> Selection:
    """Selects the best mean over the shared seeds. A tie goes to the first in sorted order."""
    results = tables.results
    chosen = []
    scores = results[["seed", "status", metric]]
    limits = stats.working_range(tables, metric)
    for candidates, shared in contests(tables):
        runs = [scores.loc[list(candidate.rows)] for candidate in candidates]
        runs = [candidate_runs[candidate_runs.seed.isin(shared)] for candidate_runs in runs]
        costs = [cost(candidate_runs, metric) for candidate_runs in runs]
        best = costs.index(min(costs))
        others = runs[:best] + runs[best + 1 :]
        about = {"candidates": len(costs), "tied": costs.count(min(costs))}
        about["shared_seeds"] = len(shared)
        about["settled"] = all(leads(runs[best], other, metric, limits) for other in others)
        chosen.append(results.loc[list(candidates[best].rows)].assign(**about))
    best_runs = pd.concat(chosen).sort_index()
    by = [*tables.conditions, "candidates", "tied", "shared_seeds", "settled"]
    summary = stats.summarise(best_runs, by, tables.metrics, tables.ranges)
    studied = [name for name in tables.conditions if name not in tables.hyperparameters]
    return Selection(summary.sort_values(studied, ignore_index=True), results.loc[best_runs.index])
