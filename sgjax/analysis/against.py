"""A metric against a setting, an attribute or the step: `sgjax.plot`, and the report's lines."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from sgjax.analysis import attributes, plots, thresholds
from sgjax.analysis.cells import check
from sgjax.analysis.conditions import chosen_settings, conditions_of
from sgjax.analysis.lines import Line, show_value, split_lines
from sgjax.analysis.stats import SHARE, declared_range, default_level
from sgjax.store.tables import Tables

_WIDEST_LINEAR = 30  # A knob whose values span a larger ratio gets a logarithmic axis.
_MOST_LEVEL_LETTERS = 30
_MOST_SLANTED_NAMES = 8
_MOST_NAMES = 48
_LONGEST_NAME = 24


def lines_of(tables: Tables, x: str, y: str, by: Sequence[str] = ("model",)) -> list[Line]:
    """Each has `y`, and `x` or an attribute's VALUE. Unlike conditions are never averaged."""
    of_examples = attributes.names(tables)
    check(x, ["step", *tables.conditions, *of_examples], "setting or attribute")
    for name in by:
        check(name, tables.conditions, "setting")
    if x in of_examples and x not in chosen_settings(tables):
        return [attributes.scored(tables, line, x, y) for line in split_lines(tables, first=by)]
    if x in tables.conditions:
        check(y, tables.metrics, "metric")
        return split_lines(tables, x, first=[name for name in by if name != x])
    lines = split_lines(tables, first=by)
    check(y, list(tables.details.get("curves", ())), "column of the curves")
    return [
        Line(label, plots.at_every_step(tables.rows_of("curves", runs, "status")))
        for label, runs in lines
    ]


def draw(
    axes: Axes,
    tables: Tables,
    lines: Sequence[Line],
    x: str,
    y: str,
    reference: str | None = None,
    first: int = 0,
) -> list[Artist]:
    """Draws `lines_of` on a numeric axis if `x` is one. Returns the legend's keys.

    Args:
        first: The number of the first line's style.
    """
    values = pd.concat([line.runs[x] for line in lines])
    limits = declared_range(tables, y) or (SHARE if "accuracy" in y else (-math.inf, math.inf))
    if values.dtype.kind not in "if" or values.isna().any():
        names = list(dict.fromkeys(values.map(show_value)))
        places = [
            Line(label, runs.assign(**{x: runs[x].map(show_value).map(names.index)}))
            for label, runs in lines
        ]
        keys = plots.draw_lines(axes, places, x, y, reference, limits, joined=False, first=first)
        _name_categories(axes, names)
        return [*keys, *_mark_chance(axes, places, x, y, joined=False)]
    if x not in tables.conditions:
        bands = plots.draw_bands(axes, lines, x, y, reference, limits, first)
        return [*bands, *_mark_training(axes, lines), *_mark_chance(axes, lines, x, y)]
    if 0 < _WIDEST_LINEAR * values.min() < values.max():
        axes.set_xscale("log")
        axes.minorticks_off()
    searched = any(x in condition.searched for condition in conditions_of(tables))
    keys = plots.draw_lines(axes, lines, x, y, reference, limits, pooled=searched, first=first)
    return [*keys, *_mark_chance(axes, lines, x, y)]


def chance_column(metric: str) -> str:
    """The column with the score of the best constant answer, where the results have one."""
    split, is_accuracy, rest = metric.partition("_accuracy")
    return f"{split}_chance{rest}" if is_accuracy else ""


def _mark_chance(
    axes: Axes, lines: Sequence[Line], x: str, y: str, joined: bool = True
) -> list[Artist]:
    column = chance_column(y)
    marks: list[Artist] = []
    for _, runs in lines:
        if column in runs and (runs[column] > 0).any():
            chance = runs.groupby(x)[column].mean().dropna()
            form = "--" if joined and len(chance) > 1 else "x"
            marks = [*axes.plot(chance, form, color="0.4", linewidth=0.8, label="chance")]
    return marks


def _name_categories(axes: Axes, names: Sequence[str]) -> None:
    """Names the places 0, 1 and so on. Of very many, it names only some."""
    places = range(0, len(names), math.ceil(len(names) / _MOST_NAMES))
    labels = [
        name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
        for name in names[:: places.step]
    ]
    style: dict[str, Any] = {}
    if len(labels) > _MOST_SLANTED_NAMES:
        style = {"rotation": 90, "fontsize": "small"}
    elif sum(map(len, labels)) > _MOST_LEVEL_LETTERS:
        style = {"rotation": 30, "ha": "right"}
    axes.set_xticks(places, labels, parse_math=False, **style)
    axes.set_xlim(-0.5, len(names) - 0.5)


def mark_thresholds(
    axes: Axes, tables: Tables, lines: Sequence[Line], x: str, metric: str
) -> list[Artist]:
    """Marks where each line crosses its metric's default level. Returns their key, if any does."""
    level = default_level(tables, metric)
    if level is None:
        return []
    marks = []
    for index, line in enumerate(lines):
        found = thresholds.of_line(tables, line, x, metric, level).found
        apart = 0.016 * (index - (len(lines) - 1) / 2)  # Or one bar would hide another.
        marks += plots.mark_crossing(axes, found, level + apart, index)
    return marks[:1]


def _mark_training(axes: Axes, lines: Sequence[Line]) -> Sequence[Artist]:
    """Shades the range of each line's training. Where more lines have trained, it is darker."""
    tables = (runs.dropna(subset="trained_max") for _, runs in lines if "trained_max" in runs)
    ranges = {(runs.trained_min.min(), runs.trained_max.max()) for runs in tables if len(runs)}
    style: Any = {"color": "grey", "linewidth": 0, "zorder": 0, "label": "range of training"}
    return [axes.axvspan(*ends, alpha=0.15 / len(ranges) ** 0.5, **style) for ends in ranges][:1]
