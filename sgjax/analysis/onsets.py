"""The step at which a metric first crosses a level. docs/reference/statistics.md has the method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from sgjax.analysis.lines import naming, show_value
from sgjax.analysis.thresholds import with_conditions
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.store.tables import Tables

_TAIL = 0.025
_FEWEST_SEEDS = 6  # With fewer, even their whole range holds the median less than 95% of the time.
_FALLING, _RISING = ("loss", "perplexity"), ("accuracy", "exact_match")


class Onset(NamedTuple):
    """The median over runs, and its 95% interval. Infinity stands for "not within the run"."""

    step: float
    ci_low: float
    ci_high: float
    seeds: int
    crossed: int
    last_step: float


def is_falling(tables: Tables, metric: str) -> bool:
    """By its name if that tells, and otherwise by whether the runs end lower than they start."""
    for words, falls in ((_FALLING, True), (_RISING, False)):
        if any(word in metric for word in words):
            return falls
    curves = tables.details["curves"].groupby("run_id")[metric]
    return bool(curves.last().mean() < curves.first().mean())


def of_runs(tables: Tables, runs: pd.DataFrame, metric: str, level: float, falling: bool) -> Onset:
    """A run crossed `after` one evaluation and `by` the next, or else after its last."""
    after, by, last = [], [], []
    curves = tables.rows_of("curves", runs).dropna(subset=metric)
    for _, curve in curves.sort_values("step").groupby("run_id"):
        steps = [0, *curve.step, math.inf]
        has_crossed = [*(curve[metric] <= level if falling else curve[metric] >= level), True]
        first = has_crossed.index(True)
        after.append(steps[first])
        by.append(steps[first + 1])
        last.append(steps[-2])
    return Onset(*median(after, by), len(by), int(np.isfinite(by).sum()), max(last, default=np.nan))


def median(after: Sequence[float], by: Sequence[float]) -> tuple[float, float, float]:
    """The median of `by`, and the order statistics that hold the true one whatever its law."""
    count = len(by)
    if count < _FEWEST_SEEDS:
        return float(np.median(by)) if count else np.nan, np.nan, np.nan
    outside = int((special.bdtr(np.arange(count), count, 0.5) <= _TAIL).sum())
    return float(np.median(by)), sorted(after)[outside - 1], sorted(by)[count - outside]


def table(tables: Tables, metric: str, level: float, falling: bool | None = None) -> pd.DataFrame:
    """The rows of onsets.csv: one for each condition."""
    known = [name for name in tables.details.get("curves", ()) if name not in ("run_id", "step")]
    if metric not in known:
        hint = did_you_mean(metric, known) or f" Choose from: {', '.join(known)}."
        raise UsageError(f"{shown(metric)} is no column of the curves.{hint}")
    falling = is_falling(tables, metric) if falling is None else falling
    about = {"metric": metric, "level": level, "direction": "falls" if falling else "rises"}
    named, rows = naming(tables), []
    for values, runs in tables.results.groupby(named, dropna=False):
        row = about | of_runs(tables, runs, metric, level, falling)._asdict()
        rows.append(with_conditions(dict(zip(named, values, strict=True)), row))
    return pd.DataFrame(rows)


def brief(onsets: pd.DataFrame) -> pd.DataFrame:
    """That table in words."""

    def step(value: float, last: float) -> str:
        return f"after {last:,.0f}, if ever" if value == math.inf else f"{value:,.0f}"

    def estimate(row: Onset) -> str:
        if not row.seeds:
            return "-"
        if np.isnan(row.ci_low):
            return f"{step(row.step, row.last_step)} [an interval needs {_FEWEST_SEEDS} seeds]"
        high = "never" if row.ci_high == math.inf else f"{row.ci_high:,.0f}"
        return f"{step(row.step, row.last_step)} [{row.ci_low:,.0f}, {high}]"

    rows = [Onset(*row) for row in onsets[list(Onset._fields)].itertuples(index=False)]
    conditions = onsets.iloc[:, : onsets.columns.get_loc("metric")].map(show_value)
    crossed = [f"{row.crossed} of {row.seeds}" for row in rows]
    return conditions.assign(crossed=crossed, first_step=list(map(estimate, rows)))
