"""Where each line crosses a level along each numeric knob, and how the models differ in that."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from sgjax.analysis import crossing
from sgjax.analysis.conditions import Contrast, chosen_settings, conditions_of
from sgjax.analysis.crossing import Crossing, NoCrossing, Scale
from sgjax.analysis.lines import Line, naming, split_lines
from sgjax.analysis.smoothing import Curve
from sgjax.store.tables import Tables

_NAMES_NOT_AMOUNTS = ("data_seed",)
_ESTIMATE = ("value", "ci_low", "ci_high")


class Threshold(NamedTuple):
    line: Line
    knob: str
    found: Crossing | NoCrossing


def knobs(tables: Tables) -> list[str]:
    """The numeric settings that were swept."""
    numeric = [name for name in chosen_settings(tables) if tables.results[name].dtype.kind in "if"]
    return [name for name in numeric if name not in (*_NAMES_NOT_AMOUNTS, *tables.derived)]


def curve_of(tables: Tables, runs: pd.DataFrame, knob: str, metric: str) -> Curve:
    scored = runs.reindex(columns=[knob, metric, "seed"]).dropna().to_numpy(float)
    searched = any(condition.searched for condition in conditions_of(tables.only(runs)))
    return Curve(scored[:, 0], scored[:, 1], scored[:, 2].astype(int), searched)


def scale_of(tables: Tables, values: pd.Series, knob: str) -> Scale:
    return Scale.spanning(values.min(), values.max(), knob in tables.whole)


def of_line(tables: Tables, line: Line, knob: str, metric: str, level: float) -> Threshold:
    curve = curve_of(tables, line.runs, knob, metric)
    scale = scale_of(tables, line.runs[knob], knob)
    if "." in knob and not curve.searched:  # A user's knob may take values between its integers.
        scale = scale._replace(integer=False)
    return Threshold(line, knob, crossing.locate(curve, level, scale))


def thresholds(tables: Tables, metric: str, level: float) -> list[Threshold]:
    return [
        of_line(tables, line, knob, metric, level)
        for knob in knobs(tables)
        for line in split_lines(tables, knob)
        if line.runs[knob].nunique() > 1 and not _searched_across(tables.only(line.runs), knob)
    ]


def _searched_across(line: Tables, knob: str) -> bool:
    """Whether another knob was searched. Two such searches may share a value, but form no curve."""
    return any(condition.searched - {knob, "seed"} for condition in conditions_of(line))


def estimate(found: Crossing | NoCrossing) -> dict[str, float]:
    ends = (found.value, found.low, found.high) if isinstance(found, Crossing) else 3 * [math.nan]
    return dict(zip(_ESTIMATE, ends, strict=True))


def in_words(value: float, low: float, high: float, sign: str = "") -> str:
    spread = (high - low) or abs(value) or 1
    digits = min(max(3, math.ceil(math.log10(max(abs(value), spread) / spread)) + 2), 8)
    value, low, high = (float(f"{number:.{digits}g}") for number in (value, low, high))
    return f"{value:{sign}.8g} ({low:{sign}.8g} to {high:{sign}.8g})"


def with_conditions(conditions: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    """Prepends the conditions to the row. One named like a column gets the prefix `setting_`."""
    named = {f"setting_{name}" if name in row else name: v for name, v in conditions.items()}
    return {**named, **row}


def table(tables: Tables, found: Sequence[Threshold], metric: str, level: float) -> pd.DataFrame:
    """The rows of thresholds.csv."""
    rows = []
    named = {knob: naming(tables, knob) for knob in {threshold.knob for threshold in found}}
    for line, knob, crossed in found:
        row = {"knob": knob, "metric": metric, "level": level, **estimate(crossed)}
        outcome = "crosses" if isinstance(crossed, Crossing) else crossed.reason
        row |= {"runs": len(line.runs), "outcome": outcome}
        rows.append(with_conditions(_constant(line, named[knob]), row))
    return _frame(rows, last=list(row))


def differences(tables: Tables, found: Sequence[Threshold], metric: str) -> pd.DataFrame:
    """The rows of threshold_differences.csv: `model` minus the model under `against`."""
    rows = []
    named = {knob: naming(tables, knob) for knob in {threshold.knob for threshold in found}}
    row: dict[str, Any] = {}
    for first, second in _alike_but_for_the_model(tables, found):
        assert isinstance(first.found, Crossing) and isinstance(second.found, Crossing)
        row = {"against": second.line.label, "knob": first.knob, "metric": metric}
        row |= dict(zip(_ESTIMATE, crossing.difference(first.found, second.found), strict=True))
        rows.append(with_conditions(_constant(first.line, named[first.knob]), row))
    return _frame(rows, last=list(row))


def _alike_but_for_the_model(
    tables: Tables, found: Sequence[Threshold]
) -> Iterator[tuple[Threshold, Threshold]]:
    crossed = [threshold for threshold in found if isinstance(threshold.found, Crossing)]
    for knob, group in itertools.groupby(crossed, lambda threshold: threshold.knob):
        contrast = Contrast(tables, ["model", knob])
        lines = [
            (threshold, conditions_of(tables.only(threshold.line.runs.head(1)))[0])
            for threshold in group
        ]
        for (first, ours), (second, theirs) in itertools.combinations(lines, 2):
            if ours.values["model"] != theirs.values["model"] and contrast.alike(ours, theirs):
                yield first, second


def _constant(line: Line, names: Sequence[str]) -> dict[str, Any]:
    runs = line.runs
    return {name: runs[name].iloc[0] if runs[name].nunique() == 1 else None for name in names}


def _frame(rows: Sequence[Mapping[str, Any]], last: Sequence[str]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    return frame[[*frame.columns.drop(list(last)), *last]]
