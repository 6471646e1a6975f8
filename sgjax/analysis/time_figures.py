"""The report's figures of what happens during training: users' measurements, and onsets."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sgjax.analysis import against, onsets, overview, plots, thresholds
from sgjax.analysis.lines import Line, in_words, split_lines
from sgjax.analysis.section import Crowded, Section
from sgjax.store.tables import Tables

_MOST_PANELS, _PANEL_COLUMNS = 24, 3
_MOST_FINDINGS = 12


def measurements(tables: Tables) -> Section:
    """Each of a user's numbers against the step."""
    names, title = tables.measured, "Your measurements"
    if not names or tables.details["curves"].dropna(subset=names, how="all").step.nunique() < 2:
        return Section("", figure_name="measurements")  # Removes an earlier one.
    text = "Means over seeds, with their 95% t intervals. curves.csv has every run."
    if len(names) > _MOST_PANELS:
        return Section(title, text, (), "measurements", Crowded(len(names), _MOST_PANELS))
    if (count := len(split_lines(tables))) > plots.MOST_LINES:
        return Section(title, text, (), "measurements", Crowded(count, plots.MOST_LINES))
    columns = min(len(names), _PANEL_COLUMNS)
    rows = math.ceil(len(names) / columns)
    figure = plots.panels(rows, columns)
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place)
        lines = against.lines_of(tables, "step", name)
        plots.scale_steps(axes, tables.details["curves"].step)
        keys = against.draw(axes, tables, lines, "step", name)
        axes.set_xlabel("Step")
        axes.set_ylabel(plots.wrapped(in_words(name), 18), parse_math=False)
        plots.style_axes(axes)
    plots.legend_outside(figure, keys)
    return Section(title, text, (), "measurements", figure)


def onset_sections(tables: Tables, metric: str, level: float) -> tuple[list[Section], pd.DataFrame]:
    """The report's sections, and the rows of onsets.csv."""
    table = onsets.table(tables, metric, level)
    brief = onsets.brief(table)
    event = f"{metric} first {table.direction[0]} to {level:g}"
    text = (
        f"The median step at which {event} [its 95% interval]. A run that never does counts as "
        "later than all others. The interval also allows for the steps between two evaluations."
    )
    said = [
        f"{', '.join(f'{name}={value}' for name, value in list(row.items())[:-2])}: {event} at "
        f"step {row['first_step']}. It does in {row['crossed']} runs."
        for row in brief.to_dict("records")[:_MOST_FINDINGS]
    ]
    sections = [Section("Onsets", text, said, table=brief, table_name="onsets")]
    for knob in thresholds.knobs(tables):
        if figure := onset_figure(tables, knob, [metric], level):
            name = f"first_step_vs_{overview.file_name(knob)}"
            sections.append(Section(f"Onsets against {knob}", figure_name=name, figure=figure))
    return sections, table


def onset_figure(tables: Tables, knob: str, metrics: Sequence[str], level: float) -> Figure | None:
    """Draws the first metric's onsets against a setting, and those of a second one dotted."""
    lines = split_lines(tables, knob)
    if len(lines) > plots.MOST_LINES:
        return None
    figure = plots.panels(1, 1)
    axes = figure.subplots()
    keys: list[Artist] = []
    for index, line in enumerate(lines):
        keys.append(_draw_onsets(axes, tables, line, knob, metrics, level, index))
    keys += [
        Line2D([], [], color="grey", marker="|", markersize=11, linestyle="", label="95% interval"),
        Line2D(
            [], [], color="grey", marker="^", fillstyle="none", linestyle="", label="later, if ever"
        ),
    ]
    keys += [Line2D([], [], color="grey", linestyle=":", label=name) for name in metrics[1:]]
    axes.set_xlabel(in_words(knob), parse_math=False)
    axes.set(ylabel=f"Median first step at {level:g}", ylim=(0, None))
    plots.style_axes(axes)
    plots.legend_outside(figure, keys)
    return figure


def _draw_onsets(
    axes: Axes,
    tables: Tables,
    line: Line,
    knob: str,
    metrics: Sequence[str],
    level: float,
    index: int,
) -> Artist:
    def onsets_of(metric: str) -> pd.DataFrame:
        falling = onsets.is_falling(tables, metric)
        groups = dict(list(line.runs.groupby(knob)))
        found = [onsets.of_runs(tables, runs, metric, level, falling) for runs in groups.values()]
        return pd.DataFrame(found, list(groups), onsets.Onset._fields)

    style = plots.line_style(index)
    colour = style["color"]
    for other in metrics[1:]:
        axes.plot(onsets_of(other).step.replace(np.inf, np.nan), ":", color=colour)
    own = onsets_of(metrics[0])
    axes.vlines(own.index, own.ci_low, np.minimum(own.ci_high, own.last_step), colour, linewidth=1)
    is_open = np.isinf(own.step) | np.isinf(own.ci_high)
    axes.plot(own.last_step[is_open], "^", color=colour, fillstyle="none")
    return axes.plot(own.step.replace(np.inf, np.nan), label=line.label, **style)[0]
