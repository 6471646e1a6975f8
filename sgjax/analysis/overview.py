"""Figures that suit any family with accuracies, for those that have none of their own."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sgjax.analysis import plots, thresholds
from sgjax.analysis.conditions import conditions_of
from sgjax.analysis.lines import Line, split_lines
from sgjax.analysis.section import Crowded, Section
from sgjax.analysis.stats import summarise
from sgjax.store.tables import Tables

MOST_ROWS, _MOST_SERIES, _MOST_SEEDS = 80, 14, 20
_WIDEST_LINEAR = 30  # A knob whose values span a larger ratio gets a logarithmic axis.


def against(tables: Tables, x: str, metric: str, reference: str) -> Section:
    """Plots an accuracy against the numeric setting `x`, with a line for each other condition."""

    def draw(axes: Axes, lines: Sequence[Line]) -> list[Artist]:
        if 0 < _WIDEST_LINEAR * tables.results[x].min() < tables.results[x].max():
            axes.set_xscale("log")
            axes.minorticks_off()
        return draw_with_thresholds(axes, tables, lines, x, metric, reference)

    figure = plots.accuracy_figure(split_lines(tables, x), x, metric, draw)
    text = "Dots are seeds, the line is their mean and the bars are its 95% t interval."
    return Section("At the last step", text, figure_name=f"accuracy_vs_{x}", figure=figure)


def draw_with_thresholds(
    axes: Axes, tables: Tables, lines: Sequence[Line], x: str, metric: str, reference: str
) -> list[Artist]:
    """Marks where each line crosses one half. Returns the legend's keys."""
    searched = any(x in condition.searched for condition in conditions_of(tables))
    keys, marks = plots.draw_lines(axes, lines, x, metric, reference, pooled=searched), []
    for index, line in enumerate(lines):
        found = thresholds.of_line(tables, line, x, metric, 0.5).found
        apart = 0.016 * (index - (len(lines) - 1) / 2)  # Or one bar would hide another.
        marks += plots.mark_crossing(axes, found, 0.5 + apart, index)
    return [*keys, *marks[:1]]


def side_by_side(tables: Tables, metrics: Sequence[str]) -> Section:
    """Plots several accuracies for each condition."""
    scores = [
        line.runs.melt("status", metrics, "series", "accuracy").assign(row=line.label)
        for line in split_lines(tables)
    ]
    text = (
        "Small dots are seeds, and bars are 95% t intervals of their mean. Where "
        "id_accuracy is low, the model has not learned the task, and its test score says little."
    )
    return Section("At the last step", text, (), "accuracy", dot_plot(pd.concat(scores)))


def during_training(tables: Tables, metrics: Sequence[str], by: str = "seed") -> Section:
    lines, text = split_lines(tables, *{by} - {"seed"}), "Means over seeds."
    if by == "seed":
        text = f"Each seed at each evaluation, up to {_MOST_SEEDS} of them."
        lines = [Line(label, runs.nsmallest(_MOST_SEEDS, "seed")) for label, runs in lines]
    figure = plots.learning_curves(tables, lines, by, by, {name: name for name in metrics})
    return Section("During training", text, (), "learning_curves", figure)


def dot_plot(scores: pd.DataFrame, label: str = "Accuracy") -> Figure | Crowded | None:
    """Draws the columns `row`, `series` and `accuracy`, which hold one line for each seed."""
    scores = scores.dropna(subset="accuracy")
    rows, series = scores.row.nunique(), scores.series.nunique()
    if rows > MOST_ROWS or series > _MOST_SERIES:
        return Crowded(rows, MOST_ROWS) if rows > MOST_ROWS else Crowded(series, _MOST_SERIES)
    if not rows:
        return None
    figure = Figure(figsize=(6, 0.9 + rows * (0.2 + 0.12 * series)))
    axes = figure.subplots()
    axes.set_xlabel(label)
    plots.add_legend(axes, draw_dots(axes, scores))
    return figure


def draw_dots(axes: Axes, scores: pd.DataFrame) -> list[Line2D]:
    """Draws seeds, means and intervals from the columns of `dot_plot`. Returns legend keys."""
    scores = scores.assign(status="done")
    rows, series = list(scores.row.unique()), list(scores.series.unique())
    keys = []
    for index, name in enumerate(series):
        dots, style = scores[scores.series == name], plots.line_style(index)
        shift = 0.7 * ((index + 0.5) / len(series) - 0.5)
        summary = summarise(dots, ["row"], ["accuracy"])
        at, mean = summary.row.map(rows.index) + shift, summary.accuracy_mean
        bars = np.abs([mean - summary[f"accuracy_ci_{end}"] for end in ("low", "high")])
        axes.errorbar(mean, at, xerr=bars, fmt="none", color=style["color"], capsize=3, linewidth=1)
        axes.scatter(dots.accuracy, dots.row.map(rows.index) + shift, s=12, alpha=0.4, **style)
        keys += axes.plot(mean, at, linestyle="", label=name, **style)
    axes.set_yticks(range(len(rows)), rows, parse_math=False)
    axes.set(xlim=(-0.03, 1.03), ylim=(len(rows) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", color="0.92")
    axes.set_axisbelow(True)
    return keys
