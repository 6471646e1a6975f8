"""Accuracy against an attribute of the examples, and how far beyond training it lasts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sgjax.analysis.lines import Line, show_value
from sgjax.analysis.stats import estimates, summarise
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.store.tables import Tables

TABLE = "by_attribute"
TESTS = "ood_accuracy"  # Here it stands for all test splits, since each length may have its own.
VALUE = "(value)"  # The attribute's column, since its own name could be any other's.
_NO_TESTS = ("train", "id", "ood_dev")
_KEYS = ["run", "value"]


def names(tables: Tables) -> list[str]:
    """The attributes of which the evaluated examples have several values."""
    if (rows := tables.details.get(TABLE)) is None or "attribute" not in rows:
        return []
    counts = rows[rows.split != "train"].groupby("attribute", sort=False).value.nunique()
    return list(counts.index[counts > 1])


def scored(tables: Tables, line: Line, attribute: str, metric: str = TESTS) -> Line:
    """A row for each run and value, with `metric`, `id_accuracy` and the range of training."""
    runs = line.runs.assign(run=range(len(line.runs)))
    rows = tables.rows_of(TABLE, runs, "run").query("attribute == @attribute")
    if not (is_text := rows.value.map(lambda value: isinstance(value, str)).any()):
        rows = rows.astype({"value": float})
    rows = rows.assign(value=rows.value.map(show_value)) if is_text else rows
    split = metric.removesuffix("_accuracy")
    if split not in (splits := set(tables.details[TABLE].split) - {"train"}):
        known = sorted(f"{name}_accuracy" for name in splits)
        raise UsageError(
            f"{shown(metric)} is not recorded by attribute.{did_you_mean(metric, known)} "
            f"Choose from: {', '.join(known)}."
        )
    chosen = ~rows.split.isin(_NO_TESTS) if metric == TESTS else rows.split == split
    scores = {"id_accuracy": _pooled(rows[rows.split == "id"]), metric: _pooled(rows[chosen])}
    table = pd.DataFrame(scores).reset_index()
    trained = rows[rows.split == "train"].groupby("run").value.agg(["min", "max"])
    table = table.join(trained.add_prefix("trained_")[: 0 if is_text else None], on="run")
    table = table.rename(columns={"value": VALUE}).assign(status="done")
    return Line(line.label, table.sort_values(["run", VALUE]))


def _pooled(rows: pd.DataFrame) -> pd.Series:
    sums = rows.assign(right=rows.accuracy * rows["count"]).groupby(_KEYS)[["right", "count"]].sum()
    return sums.right / sums["count"]


def extrapolation(lines: Sequence[Line], level: float) -> pd.DataFrame | None:
    """For `scored` lines: up to which value each run's test accuracy stays at `level` or above.

    It counts on from the largest value in training, and so is None if no test goes beyond that.
    """
    rows = []
    for label, table in lines:
        if table.trained_max.isna().all():
            continue
        beyond = table[(table[VALUE] > table.trained_max) & table[TESTS].notna()]
        for _, run in beyond.groupby("run"):
            values, trained = run[VALUE].to_numpy(), run.trained_max.iloc[0]
            passed = int(np.cumprod(run[TESTS] >= level).sum())
            reach = values[passed - 1] if passed else trained
            rows.append((label, trained, values[-1], reach, passed == len(values)))
    if not rows:
        return None
    runs = pd.DataFrame(rows, columns=["model", "trained_to", "tested_to", "holds_to", "to_end"])
    limits = runs.trained_to.min(), runs.tested_to.max()
    summary = summarise(runs.assign(status="done"), ["model"], ["holds_to"], limits)
    ends = runs.groupby("model").agg(
        trained_to=("trained_to", "max"),
        tested_to=("tested_to", "max"),
        seeds_that_never_fall=("to_end", "sum"),
    )
    brief = estimates(summary, ["model"], ["holds_to"], bounded=["holds_to"], digits=1)
    return brief.join(ends.map(show_value), on="model")
