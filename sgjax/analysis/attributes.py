"""Accuracy against an attribute of the examples, and how far beyond training it lasts."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from sgjax.analysis.lines import Line, show_value
from sgjax.analysis.stats import estimates, summarise
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.store.tables import Tables

TABLE, TABLE_OF_TWO = "by_attribute", "by_two_attributes"
TESTS = "ood_accuracy"  # Here it stands for all test splits, since each length may have its own.
VALUE = "(value)"  # The attribute's column, since its own name could be any other's.
TEST_LOSS = "ood_loss"  # Likewise, where there is no accuracy.
CHANCE = "ood_chance"
_ROUNDING = 1e-6
_NO_TESTS = ("train", "id", "ood_dev")
_KEYS = ("run", "value")


def names(tables: Tables) -> list[str]:
    """The attributes of which the evaluated examples have several values."""
    if (rows := tables.details.get(TABLE)) is None or "attribute" not in rows:
        return []
    counts = rows[rows.split != "train"].groupby("attribute", sort=False).value.nunique()
    return list(counts.index[counts > 1])


def scored(tables: Tables, line: Line, attribute: str, metric: str = TESTS) -> Line:
    """A row for each run and value, with `metric`, its CHANCE, that of `id` and training's range.

    A test's score leaves out the examples that training has.
    """
    runs = line.runs.assign(run=range(len(line.runs)))
    rows = tables.rows_of(TABLE, runs, "run").query("attribute == @attribute")
    is_text = rows.value.map(lambda value: isinstance(value, str)).any()
    rows = rows.assign(value=rows.value.map(show_value) if is_text else rows.value.astype(float))
    split, score = _split_and_score(tables, metric)
    scores = {f"id_{score}": _pooled(rows[rows.split == "id"], score, "count")}
    if split == "ood":
        tests = rows[~rows.split.isin(_NO_TESTS)]
        scores[metric] = _pooled(tests, f"{score}_unseen", "count_unseen")
        scores[CHANCE] = _pooled(tests, "chance_unseen", "count_unseen")
    else:
        scores[metric] = _pooled(rows[rows.split == split], score, "count")
    table = pd.DataFrame(scores).reset_index()
    if is_text:
        table = table.assign(trained_min=np.nan, trained_max=np.nan)
    else:
        trained = rows[rows.split == "train"].groupby("run").value.agg(["min", "max"])
        table = table.join(trained.add_prefix("trained_"), on="run")
    table = table.rename(columns={"value": VALUE}).assign(status="done")
    return Line(line.label, table.sort_values(["run", VALUE]))


def by_values(
    tables: Tables, runs: pd.DataFrame, attributes: Sequence[str], metric: str, settings: list[str]
) -> pd.DataFrame:
    """A row for each run and each value of one attribute, or pair of values of two."""
    split, score = _split_and_score(tables, metric)
    runs = runs.assign(run=range(len(runs)))
    if len(attributes) == 1:
        rows = tables.rows_of(TABLE, runs, "run")
        rows, keys = rows[rows.attribute == attributes[0]], {"value": attributes[0]}
    else:
        rows, keys = _rows_of_two(tables, runs, attributes)
    for key in keys:
        is_text = rows[key].map(lambda value: isinstance(value, str)).any()
        rows = rows.assign(**{key: rows[key].map(show_value if is_text else float)})
    if split == "ood":
        tests = rows[~rows.split.isin(_NO_TESTS)]
        scores = _pooled(tests, f"{score}_unseen", "count_unseen", ["run", *keys])
    else:
        scores = _pooled(rows[rows.split == split], score, "count", ["run", *keys])
    table = scores.rename(metric).reset_index()
    about = runs.set_index("run").loc[table.run, [*settings, "status"]].reset_index(drop=True)
    return about.assign(**table.drop(columns="run").rename(columns=keys))


def _rows_of_two(
    tables: Tables, runs: pd.DataFrame, attributes: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    rows = tables.rows_of(TABLE_OF_TWO, runs, "run")
    for first, second in itertools.permutations(attributes, 2) if len(attributes) == 2 else ():
        if len(rows) and (own := (rows.attribute == first) & (rows.second == second)).any():
            return rows[own], {"value": first, "second_value": second}
    raise UsageError(
        f"These runs have no scores by {' and '.join(attributes)} together. That takes two "
        "attributes, of which one is your own and neither follows from the other, with up to 2,500 "
        "combinations."
    )


def _split_and_score(tables: Tables, metric: str) -> tuple[str, str]:
    split, _, score = metric.rpartition("_")
    splits = set(tables.details[TABLE].split) - {"train"}
    kinds = [kind for kind in ("accuracy", "loss") if kind in tables.details[TABLE]]
    if split not in splits or score not in kinds:
        known = sorted(f"{name}_{kind}" for name in splits for kind in kinds)
        raise UsageError(
            f"{shown(metric)} is not recorded by attribute.{did_you_mean(metric, known)} "
            f"Choose from: {', '.join(known)}."
        )
    return split, score


def _pooled(rows: pd.DataFrame, score: str, count: str, keys: Sequence[str] = _KEYS) -> pd.Series:
    """The mean over the splits' examples. It is NaN where one of those has no score."""
    rows = rows.astype({score: float, count: float})
    rows = rows[rows[count] > 0]
    parts = rows.assign(total=rows[score] * rows[count], missing=rows[score].isna())
    sums = parts.groupby(list(keys))[["total", count, "missing"]].sum()
    return (sums.total / sums[count]).where(sums.missing == 0)


def extrapolation(lines: Sequence[Line], level: float) -> pd.DataFrame | None:
    """For `scored` lines: up to which value each run stays `level` of the way from chance to 1.

    It counts on from the largest value in training, and so is None if no test goes beyond that.
    """
    rows = []
    for label, table in lines:
        if table.trained_max.isna().all():
            continue
        beyond = table[(table[VALUE] > table.trained_max) & table[TESTS].notna()]
        for _, run in beyond.dropna(subset=CHANCE).groupby("run"):
            needed = run[CHANCE] + level * (1 - run[CHANCE])
            holds = (run[TESTS] >= needed - _ROUNDING).cummin()
            # Where one answer is always right, a run can fail but can show nothing.
            telling = run[CHANCE] < 1 - _ROUNDING
            if not telling.any():
                continue
            trained = run.trained_max.iloc[0]
            reach = max([trained, *run[VALUE][holds & telling]])
            rows.append((label, trained, run[VALUE][telling].iloc[-1], reach, holds.all()))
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
