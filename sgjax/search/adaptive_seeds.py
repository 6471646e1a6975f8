"""`--within` alone: adds seeds where an interval is still too wide."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgjax.analysis import differences, stats
from sgjax.analysis.compare import Extras
from sgjax.analysis.conditions import Condition, conditions_of
from sgjax.analysis.pairing import Baseline, pair_up
from sgjax.analysis.stats import Range
from sgjax.config.grid import Point
from sgjax.config.runs import Run
from sgjax.errors import UsageError
from sgjax.search.goal import Goal
from sgjax.search.placement import Width
from sgjax.search.rounds import Room, fresh_seeds
from sgjax.store.tables import Tables

_FEWEST_SEEDS = 3
_FEWEST_WITHOUT_A_RANGE = 30  # The runs' own range stands in, and few would not show it.


def seeds_to_add(scores: np.ndarray, limits: Range, within: Width) -> int:
    """Returns how many seeds to add: 0 once the bound is narrow enough, at most as many again."""
    mean = scores.mean()
    low, high = stats.bound(scores, limits)
    ratio = min(max(mean - low, high - mean) / max(within.at(mean), 1e-300), 2)
    # The bound narrows no faster than 1 / seeds, so this does not overshoot.
    return max(2, math.ceil((ratio - 1) * len(scores))) if ratio > 1 else 0


class _Estimate(NamedTuple):
    """A condition's mean, or a pair's mean difference."""

    sides: Sequence[Condition]
    seeds: set[int]  # That all its sides have.
    scores: np.ndarray
    limits: Range
    fewest: int

    def missing(self, within: Width) -> int:
        count = len(self.scores)
        if not count:  # Where all have diverged, more would too.
            return max(_FEWEST_SEEDS - len(self.seeds), 0)
        return max(seeds_to_add(self.scores, self.limits, within), min(self.fewest - count, count))


class AdaptiveSeeds:
    name = "seed"

    def __init__(
        self, runs: Sequence[Run], goal: Goal, extras: Extras, headline: Sequence[str]
    ) -> None:
        if extras.select_by is not None:
            raise UsageError(
                "--within would add seeds to every candidate of --select_by. Use --tune, which "
                "chooses first."
            )
        assert goal.within
        self.max_runs = goal.max_runs
        self._within = goal.within
        self._extras = extras
        self._headline = headline
        self._runs = runs
        self._points = {run.id: run.provenance[0].chosen for run in runs}

    def identity(self, id_of: Callable[[Run], str]) -> list[object]:
        ids = sorted(map(id_of, self._runs))
        return ["within", self._extras.metric, self._extras.baseline, ids]

    def question(self, tables: Tables) -> tuple[str, str]:
        metric = self._extras.metric_in(tables, self._headline)
        baseline = self._extras.baseline
        words = f"for enough seeds to settle {metric}"
        if baseline:
            words += f" against {baseline}"
        return words, words

    def next_points(self, tables: Tables, room: Room) -> list[Point]:
        queues = []
        for estimate in self._estimates(tables):
            count = estimate.missing(self._within)
            queue = []
            for seed in itertools.islice(fresh_seeds(estimate.seeds), count):
                runs = [tables.results.loc[list(side.rows)] for side in estimate.sides]
                lacking = (side for side in runs if seed not in set(side.seed))
                queue.append([{**self._point(side), "seed": seed} for side in lacking])
            queues.append(queue)
        points: dict[str, Point] = {}  # Two pairs may share a baseline.
        for together in (
            batch for turn in itertools.zip_longest(*queues) for batch in turn if batch
        ):
            more = points | {repr(point): point for point in together}
            points = more if len(more) <= room.runs else points
        return list(points.values())

    def answer(self, tables: Tables) -> tuple[pd.DataFrame, list[str]]:
        estimates = self._estimates(tables)
        wide = sum(
            not len(estimate.scores) or estimate.missing(self._within) > 0 for estimate in estimates
        )
        kind = "differences" if self._extras.baseline else "conditions"
        metric = self._extras.metric_in(tables, self._headline)
        count = f"{len(estimates) - wide} of {len(estimates)}"
        said = f"{count} {kind} have {metric} within {self._within}, by the 95% bound."
        if metric and not stats.declared_range(tables, metric):
            said += " As it has no range, that assumes no run beyond those seen."
        if any(estimate.missing(self._within) for estimate in estimates):
            said += f" The budget of --max_runs={self.max_runs} is spent. Raise that to go on."
        return pd.DataFrame(), [said]

    def _point(self, runs: pd.DataFrame) -> Point:
        return next(self._points[run_id] for run_id in runs.run_id if run_id in self._points)

    def _estimates(self, tables: Tables) -> list[_Estimate]:
        """Returns an estimate for each condition or pair that this command asked for."""
        metric = self._extras.metric_in(tables, self._headline)
        results = tables.results
        if metric is None:
            return []
        limits = stats.working_range(tables, metric)
        fewest = 0 if stats.declared_range(tables, metric) else _FEWEST_WITHOUT_A_RANGE
        if self._extras.baseline is None:
            rows = [
                ([condition], results.loc[list(condition.rows)])
                for condition in conditions_of(tables)
            ]
        else:
            pairs = pair_up(tables, Baseline.parse(self._extras.baseline, tables)).pairs
            table = differences.by_seed(tables, pairs)
            limits = stats.of_differences(limits)
            rows = [(list(pair), table[table.index == at]) for at, pair in enumerate(pairs)]
        asked = set(results.index[results.run_id.isin(self._points)])
        return [
            _Estimate(sides, set(runs.seed), runs[metric].dropna().to_numpy(), limits, fewest)
            for sides, runs in rows
            if all(asked.intersection(side.rows) for side in sides)
        ]
