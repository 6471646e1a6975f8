"""Figures that suit any family with accuracies, for those that have none of their own."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sgjax.analysis import against, attributes, plots
from sgjax.analysis.lines import Line, in_words, split_lines
from sgjax.analysis.section import Section
from sgjax.analysis.stats import SHARE, declared_range, summarise
from sgjax.config.inputs import digest
from sgjax.store.tables import Tables

MOST_ROWS, _MOST_SERIES, _MOST_SEEDS = 80, 14, 20
_MOST_TICKS = 40
_MOST_NAMES_IN_A_COLUMN = 14
_LONGEST_FILE_NAME = 100
_LONGEST_IN_A_COLUMN = 18  # Letters of a row's name.


def against_setting(
    tables: Tables, x: str, metric: str, reference: str | None, name: str = "accuracy"
) -> Section:
    """Plots an accuracy against the setting `x`, with a line for each other condition."""

    def draw(axes: Axes, lines: Sequence[Line]) -> list[Artist]:
        keys = against.draw(axes, tables, lines, x, metric, reference)
        is_numeric = tables.results[x].dtype.kind in "if" and len(lines) <= plots.MOST_LINES
        return keys + (
            against.mark_thresholds(axes, tables, lines, x, metric) if is_numeric else []
        )

    labels = in_words(x), in_words(metric)
    figure = plots.accuracy_figure(split_lines(tables, x), *labels, draw)
    if "accuracy" not in metric and declared_range(tables, metric) != SHARE:
        for axes in figure.axes:  # A loss may pass 1.
            axes.autoscale(axis="y")
    text = "Dots are seeds, the line is their mean and the bars are its 95% t interval."
    return Section("At the last step", text, figure_name=f"{name}_vs_{x}", figure=figure)


def against_attribute(tables: Tables, x: str, level: float = 0.5) -> Section:
    """Plots accuracy against an attribute of the examples, and says how far it extrapolates."""

    def draw(axes: Axes, lines: Sequence[Line]) -> list[Artist]:
        return against.draw(axes, tables, lines, attributes.VALUE, attributes.TESTS, "id_accuracy")

    lines = [attributes.scored(tables, line, x) for line in split_lines(tables)]
    lines = [line for line in lines if len(line.runs)]  # Not every run has such rows.
    if not lines:
        return Section("")
    figure = plots.accuracy_figure(lines, in_words(x), "Accuracy", draw)
    names = len(figure.axes[0].get_xticks())
    if names > _MOST_NAMES_IN_A_COLUMN:  # They stand upright, and need room across and below.
        figure.set_size_inches(2 * figure.get_figwidth(), figure.get_figheight() + 1)
    text = (
        "The score on all test splits together, by this attribute of the examples. It leaves out "
        "any that training has."
    )
    name = file_name(x)
    table = attributes.extrapolation(lines, level)
    if table is not None:
        text += (
            f" holds_to is the value up to which a run gets {level:.0%} of the way from chance to "
            "1 on every test beyond its training. It is trained_to for a run that fails at once."
        )
    return Section(
        f"Against {x}",
        text,
        figure_name=f"accuracy_by_{name}",
        figure=figure,
        table=table,
        table_name="" if table is None else f"extrapolation_{name}",
    )


def loss_against_attribute(tables: Tables, x: str) -> Section:
    """As `against_attribute`, for runs that have no accuracy."""

    def draw(axes: Axes, lines: Sequence[Line]) -> list[Artist]:
        return against.draw(axes, tables, lines, attributes.VALUE, attributes.TEST_LOSS, "id_loss")

    lines = [attributes.scored(tables, one, x, attributes.TEST_LOSS) for one in split_lines(tables)]
    lines = [line for line in lines if len(line.runs)]
    if not lines:
        return Section("")
    figure = plots.accuracy_figure(lines, in_words(x), "Loss", draw)
    for axes in figure.axes:
        axes.autoscale(axis="y")
    text = (
        "The loss on all test splits together, by this attribute of the examples. It leaves out "
        "any that training has."
    )
    return Section(f"Against {x}", text, figure_name=f"loss_by_{file_name(x)}", figure=figure)


def file_name(attribute: str) -> str:
    """Differs for any two attributes, also on a disk that ignores case."""
    plain = re.sub(r"\W", "_", attribute)[:_LONGEST_FILE_NAME]
    if plain == attribute.lower():
        return plain
    return f"{plain}_{digest(attribute)[:6]}"


def side_by_side(tables: Tables, metrics: Sequence[str]) -> Section:
    """Plots several accuracies for each condition."""
    scores = [
        pd.DataFrame(
            {
                "row": label,
                "series": metric,
                "accuracy": runs[metric],
                "chance": runs.get(against.chance_column(metric), np.nan),
            }
        )
        for label, runs in split_lines(tables)
        for metric in metrics
    ]
    text = (
        "Small dots are seeds, and bars are 95% t intervals of their mean. Where "
        "id_accuracy is low, the model has not learned the task, and its test score says little."
    )
    return Section("At the last step", text, (), "accuracy", dot_plot(pd.concat(scores)))


def during_training(tables: Tables, metrics: Sequence[str], by: str = "seed") -> Section:
    lines = split_lines(tables) if by == "seed" else split_lines(tables, by)
    text = "Means over seeds."
    if by == "seed":
        text = f"Each seed at each evaluation, up to {_MOST_SEEDS} of them."
        lines = [Line(label, runs.nsmallest(_MOST_SEEDS, "seed")) for label, runs in lines]
    figure = plots.learning_curves(tables, lines, by, by, {name: name for name in metrics})
    return Section("During training", text, (), "learning_curves", figure)


def dot_plot(scores: pd.DataFrame, label: str = "Accuracy") -> Figure | None:
    """Draws the columns `row`, `series`, `accuracy` and perhaps `chance`, for each seed."""
    scores = scores.dropna(subset="accuracy")
    rows, series = scores.row.nunique(), scores.series.nunique()
    if rows > MOST_ROWS or series > _MOST_SERIES:
        return _heat_map(scores.pivot_table("accuracy", "row", "series", sort=False), label)
    if not rows:
        return None
    is_narrow = scores.row.astype(str).str.len().max() <= _LONGEST_IN_A_COLUMN
    figure = plots.panels(1, 1 if is_narrow else 2)
    figure.set_figheight(0.7 + rows * (0.2 + 0.12 * series))
    axes = figure.subplots()
    axes.set_xlabel(label)
    plots.legend_outside(figure, draw_dots(axes, scores))
    return figure


def _heat_map(means: pd.DataFrame, label: str) -> Figure:
    """For more rows or series than dots can show. A long side names only some."""
    sides = np.minimum(means.shape, _MOST_TICKS)
    figure = Figure(figsize=(3 + 0.2 * sides[1], 2 + 0.2 * sides[0]))
    axes = figure.subplots()
    figure.colorbar(axes.imshow(means, aspect="auto", vmin=0, vmax=1), label=f"{label}, mean")
    for axis, names, turn in ((axes.yaxis, means.index, 0), (axes.xaxis, means.columns, 90)):
        places = range(0, len(names), -(-len(names) // _MOST_TICKS))
        axis.set_ticks(places, map(str, names[places]), rotation=turn, parse_math=False)
    return figure


def draw_dots(axes: Axes, scores: pd.DataFrame) -> list[Line2D]:
    """Draws seeds, means and intervals from the columns of `dot_plot`. Returns legend keys."""
    scores = scores.assign(status="done")
    rows, series = list(scores.row.unique()), list(scores.series.unique())
    keys: list[Line2D] = []
    chance_key: list[Line2D] = []
    for index, name in enumerate(series):
        dots, style = scores[scores.series == name], plots.line_style(index)
        shift = 0.7 * ((index + 0.5) / len(series) - 0.5)
        summary = summarise(dots, ["row"], ["accuracy"])
        at, mean = summary.row.map(rows.index) + shift, summary.accuracy_mean
        bars = np.abs([mean - summary[f"accuracy_ci_{end}"] for end in ("low", "high")])
        axes.errorbar(mean, at, xerr=bars, fmt="none", color=style["color"], capsize=3, linewidth=1)
        axes.scatter(dots.accuracy, dots.row.map(rows.index) + shift, s=12, alpha=0.4, **style)
        keys += axes.plot(mean, at, linestyle="", label=name, **style)
        if "chance" in dots:
            chance = dots.groupby("row").chance.mean().dropna()
            places = [rows.index(row) + shift for row in chance.index]
            marks = axes.plot(chance, places, "|", color="black", markersize=9, label="chance")
            chance_key = marks if len(chance) else chance_key
    axes.set_yticks(range(len(rows)), [plots.wrapped(str(r), 44) for r in rows], parse_math=False)
    axes.set(xlim=(-0.03, 1.03), ylim=(len(rows) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", color="0.92")
    axes.set_axisbelow(True)
    return keys + chance_key
