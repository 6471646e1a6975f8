"""What the report shows of any family's knobs: thresholds, and a heat map of two."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgjax.analysis import heat_maps, plots, thresholds
from sgjax.analysis.crossing import Crossing
from sgjax.analysis.lines import show_value, split_lines
from sgjax.analysis.section import Crowded, Section
from sgjax.analysis.stats import default_level
from sgjax.analysis.thresholds import Threshold
from sgjax.store.tables import Tables

_MOST_PANELS = 24
_MOST_FINDINGS = 12
_MOST_CELLS_A_SIDE = 40


def sections(
    tables: Tables, metric: str, level: float | None, others: Sequence[Section]
) -> tuple[list[Section], dict[str, pd.DataFrame]]:
    """The report's sections, and the tables by the names of their files."""
    made = [_heat_map(tables, metric)]
    written: dict[str, pd.DataFrame] = {}
    if level is None:
        level = default_level(tables, metric)
    if level is None:
        made.append(Section("", figure_name="thresholds"))  # Removes that of an earlier metric.
        return made, written
    found = thresholds.thresholds(tables, metric, level)
    if not found:
        return made, written
    table = written["thresholds"] = thresholds.table(tables, found, metric, level)
    text = (
        f"Where the mean {metric} crosses {level:g}, with a 95% interval. Dots are runs. An "
        "interval that reaches the first or last value tried may go on beyond it. A threshold "
        "needs runs that are clearly on both sides of the level, and enough near it."
    )
    figure = _threshold_figure(tables, found, metric, level)
    brief = _brief(table)
    stated = {section.threshold for section in others}
    unsaid = [threshold for threshold in found if (threshold.knob, metric, level) not in stated]
    made.append(
        Section(
            "Thresholds",
            text,
            _said(unsaid, metric, level),
            "thresholds",
            figure,
            brief,
            "thresholds",
        )
    )
    if len(between := thresholds.differences(tables, found, metric)):
        written["threshold_differences"] = between
        brief = _brief(between, "+")
        said = []
        for row, low, high in zip(
            brief.to_dict("records")[:_MOST_FINDINGS], between.ci_low, between.ci_high, strict=False
        ):
            ending = ", which is not settled." if low <= 0 <= high else "."
            said.append(
                f"The threshold in {row['knob']} of {row['model']} minus that of {row['against']} "
                f"is {row['estimate']}{ending}"
            )
        text = "With 95% intervals, paired by the seeds that both models have."
        made.append(
            Section(
                "Differences between thresholds",
                text,
                said,
                table=brief,
                table_name="threshold_differences",
            )
        )
    return made, written


def _said(found: Sequence[Threshold], metric: str, level: float) -> list[str]:
    """Words each threshold.

    Lines that do not cross are left to the table if they have two values or are many.
    """
    said = []
    for line, knob, crossed in found:
        if isinstance(crossed, Crossing):
            where = thresholds.in_words(crossed.value, crossed.low, crossed.high)
            said.append(f"{line.label}: {metric} crosses {level:g} at {knob} = {where}.")
        elif (line.runs[knob].nunique() > 2 or crossed.needs_runs) and len(
            found
        ) <= plots.MOST_LINES:
            said.append(
                f"{line.label}: no threshold of {level:g} in {knob}, as {metric} {crossed.reason}."
            )
    return said if len(said) <= _MOST_FINDINGS else []


def _brief(table: pd.DataFrame, sign: str = "") -> pd.DataFrame:
    ends = ["value", "ci_low", "ci_high"]
    words = [
        "-" if math.isnan(value) else thresholds.in_words(value, low, high, sign)
        for value, low, high in table[ends].to_numpy()
    ]
    conditions = table.drop(columns=[*ends, "metric", "level"], errors="ignore")
    return conditions.map(lambda cell: "-" if pd.isna(cell) else show_value(cell)).assign(
        estimate=words
    )


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2)
    rows = math.ceil(count / columns)
    figure = plots.panels(rows, columns)
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _threshold_figure(
    tables: Tables, found: Sequence[Threshold], metric: str, level: float
) -> Figure | Crowded | None:
    crossed = [threshold for threshold in found if isinstance(threshold.found, Crossing)]
    if len(crossed) > _MOST_PANELS:
        return Crowded(len(crossed), _MOST_PANELS)
    if not crossed:
        return None
    figure, panels = _panels(len(crossed))
    for axes, (line, knob, crossing) in zip(panels, crossed, strict=True):
        runs = line.runs
        style = plots.line_style(0)
        if thresholds.scale_of(tables, runs[knob], knob).logarithmic:
            axes.set_xscale("log")
        axes.scatter(
            runs[knob], runs[metric], s=16, alpha=0.35, linewidths=0, label="one run", **style
        )
        groups = runs.groupby(knob)[metric]
        sizes = 14 * np.sqrt(groups.count())
        axes.scatter(
            groups.mean().index,
            groups.mean(),
            sizes,
            "none",
            edgecolors=style["color"],
            label="mean",
        )
        axes.axhline(level, color="0.6", linewidth=0.8, zorder=0)
        plots.mark_crossing(axes, crossing, level)
        assert isinstance(crossing, Crossing)
        where = thresholds.in_words(crossing.value, crossing.low, crossing.high)
        title = f"{plots.wrapped(line.label, 34)}\n{where}"
        axes.set_title(title, loc="left", fontsize="medium", parse_math=False)
        axes.set(xlabel=knob, ylabel=metric)
        plots.style_axes(axes)
    plots.legend_outside(figure, axes.get_legend_handles_labels()[0])
    return figure


def _heat_map(tables: Tables, metric: str) -> Section:
    """Draws a heat map over the two knobs with the most values, for each line with such a grid."""
    knobs = sorted(thresholds.knobs(tables), key=lambda name: -tables.results[name].nunique())
    if len(knobs) < 2:
        return Section("", figure_name="heat_map")
    grids = {}
    for label, runs in split_lines(tables, knobs[0], knobs[1]):
        grid = runs.pivot_table(metric, knobs[1], knobs[0])
        if min(grid.shape) > 1 and grid.count().sum() > max(grid.shape):
            grids[label] = grid
    if not grids or max(max(grid.shape) for grid in grids.values()) > _MOST_CELLS_A_SIDE:
        return Section("", figure_name="heat_map")
    text = f"Mean {metric} over seeds. A blank cell has no score."
    if len(grids) > _MOST_PANELS:
        return Section("Two knobs", text, (), "heat_map", Crowded(len(grids), _MOST_PANELS))
    figure, panels = _panels(len(grids))
    scores = np.hstack([grid.to_numpy().ravel() for grid in grids.values()])
    limits = heat_maps.colour_range(metric, scores)
    for axes, (label, grid) in zip(panels, grids.items(), strict=True):
        image = heat_maps.draw_grid(axes, grid, limits, {})
        axes.set(xlabel=knobs[0], ylabel=knobs[1])
        axes.set_title(plots.wrapped(label, 34), loc="left", fontsize="medium", parse_math=False)
    figure.colorbar(image, ax=panels, label=metric, shrink=min(1, 4 / figure.get_figheight()))
    return Section("Two knobs", text, (), "heat_map", figure)
