"""Figures over seeds. They use no pyplot, so they leave a notebook's state alone."""

import itertools
import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import AutoLocator, MaxNLocator

from sgjax.analysis.crossing import Crossing, NoCrossing
from sgjax.analysis.lines import Line, show_value
from sgjax.analysis.section import Crowded
from sgjax.analysis.stats import SHARE, Range, holds, summarise
from sgjax.store.tables import Tables

# Okabe and Ito's palette for colour-blind readers. Markers tell the lines apart in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP<X>*h"
MOST_LINES = len(_COLOURS)
_MOST_PANELS = 60
_PANEL_COLUMNS = 4
_MOST_KEYS = 10
_POOLS = 14
_FEWEST_LOGARITHMIC, _CROWDED = (
    4,
    0.15,
)  # Evaluations, and the share of the steps with half of them.
_FEWEST_RUNS_OF_A_BAR = 5
_COLUMN = (3.3, 2.5)  # Inches, as in ACL's and ICML's papers.
_PAGE = 6.75  # The width of both columns.
_CLOSEST_TICKS = 0.07  # Of the axis. Any closer, and their labels collide.

TRUETYPE: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}

Draw = Callable[[Axes, Sequence[Line]], Sequence[Artist]]  # Returns keys, those of the lines first.


class PaperFigure(Figure):
    """It embeds TrueType fonts, since many publishers refuse matplotlib's Type 3."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **{"layout": "constrained", **named})

    def savefig(self, *arguments: Any, **named: Any) -> None:
        with matplotlib.rc_context(TRUETYPE):
            super().savefig(*arguments, **named)


def unless_set(group: str, **ours: Any) -> dict[str, Any]:
    """Those of our choices for which the user has changed nothing in rcParams."""
    given: Any = matplotlib.rcParams
    usual: Any = matplotlib.rcParamsDefault
    return {n: v for n, v in ours.items() if given[f"{group}.{n}"] == usual[f"{group}.{n}"]}


def column() -> tuple[float, float]:
    size = unless_set("figure", figsize=_COLUMN).get("figsize")
    return size or tuple(matplotlib.rcParams["figure.figsize"])


def panels(rows: float, columns: int) -> Figure:
    """A figure of one column for a single panel, and otherwise of the page's width."""
    width, height = column()
    scale = min(1, _PAGE / (_COLUMN[0] * columns))
    return PaperFigure((scale * width * columns, max(scale, 0.7) * height * rows))


def wrapped(label: str, letters: int) -> str:
    """Breaks a condition's name into lines. A generator's knob is known without its prefix."""
    lines = re.sub(r"(^|, )generator\.(?=\w+=)", r"\1", label).split("\n")
    return "\n".join(textwrap.fill(line, letters) for line in lines)


def name_panel(axes: Axes, label: str, across: float = 1) -> None:
    """Its title may take the figure's width, shared with the panels `across` it."""
    letters = int(12 * axes.figure.bbox.width / axes.figure.dpi / across)
    axes.set_title(wrapped(label, letters), loc="left", fontsize="small", parse_math=False)


def line_style(index: int) -> dict[str, Any]:
    theirs = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", _COLOURS)
    colours = unless_set("axes", prop_cycle=_COLOURS).get("prop_cycle", theirs)
    return {"color": colours[index % len(colours)], "marker": _MARKERS[index % len(_MARKERS)]}


def accuracy_figure(lines: Sequence[Line], x_label: str, y_label: str, draw: Draw) -> Figure:
    """Draws all the lines in one plot, or a panel for each if the colours run out.

    Too many for that go into one plot again, without their names.
    """
    if not MOST_LINES < len(lines) <= _MOST_PANELS:
        figure: Figure = PaperFigure(column())
        axes = figure.subplots()
        axes.set(xlabel=x_label, ylabel=y_label)
        style_accuracy_axes(axes)
        drawn = draw(axes, lines)
        if len(lines) > _MOST_PANELS:
            axes.set_title(f"{len(lines)} conditions. --where draws fewer.", fontsize="small")
            drawn = drawn[len(lines) :]
        legend_outside(figure, drawn)
        return figure
    rows = math.ceil(len(lines) / _PANEL_COLUMNS)
    figure = panels(rows, _PANEL_COLUMNS)
    keys: dict[str, Artist] = {}  # By label, so that panels share their keys.
    for place, line in enumerate(lines, 1):
        axes = figure.add_subplot(rows, _PANEL_COLUMNS, place)
        axes.set_title(wrapped(line.label, 24), fontsize="small", parse_math=False)
        style_accuracy_axes(axes)
        if place > 1:
            axes.sharex(figure.axes[0])
        for key in draw(axes, [line])[1:]:
            key.set_label(str(key.get_label()).removeprefix(f"{line.label}, "))
            keys[str(key.get_label())] = key
    figure.supxlabel(x_label)
    figure.supylabel(y_label)
    legend_outside(figure, list(keys.values()), side="upper")
    return figure


def mark_crossing(
    axes: Axes, found: Crossing | NoCrossing, level: float, index: int | None = None
) -> list[Artist]:
    """Draws the crossing's interval in the colour of line `index`. Returns its key, if any."""
    if not isinstance(found, Crossing):
        return []
    colour = "black" if index is None else line_style(index)["color"]
    style: dict[str, Any] = {"marker": "d", "markersize": 7, "markerfacecolor": "white"}
    label = "threshold, with its 95% interval"
    axes.plot([found.low, found.high], [level, level], "|-", color=colour, linewidth=2, zorder=3)
    axes.plot(found.value, level, color=colour, zorder=4, label=label, **style)
    return [Line2D([], [], color="grey", linewidth=2, label=label, **style)]


def draw_lines(
    axes: Axes,
    lines: Sequence[Line],
    x: str,
    metric: str,
    reference: str | None = None,
    limits: Range = SHARE,
    pooled: bool = False,
    joined: bool = True,
    first: int = 0,
) -> list[Line2D]:
    """Draws each seed, the mean and its interval, with the in-distribution `reference` dotted.

    Intervals are cut at the metric's `limits`. Returns the legend's keys.

    Args:
        pooled: Whether a mean is of nearby runs. A search leaves many values with few seeds.
        joined: Whether the means are joined by a line. Categories have no order.
        first: The number of the first line's style.
    """
    levels = np.unique(np.concatenate([line.runs[x] for line in lines])).astype(float)
    scale = axes.xaxis.get_transform()
    spaced = scale.transform(levels)
    closest = np.diff(spaced).min(initial=np.inf)
    # Lines stand slightly apart, so that their bars do not hide each other.
    gap = min(0.012 * np.ptp(spaced) if joined else 0.15, 0.3 * closest / len(lines))
    metrics = [metric, reference] if reference else [metric]
    keys = []
    for index, line in enumerate(lines):
        runs = line.runs.reindex(columns=[x, "status", *metrics])
        pools = ((runs[x] - levels[0]) / (np.ptp(levels) or 1) * _POOLS).round()
        centres = runs[x].groupby(pools).transform("mean") if pooled else runs[x]
        summary = summarise(runs.assign(**{x: centres}), [x], metrics, limits)
        style = line_style(first + index)
        shift = gap * (index - (len(lines) - 1) / 2)
        at, seeds_at = (
            scale.inverted().transform(scale.transform(table[x].to_numpy(float)) + shift)
            for table in (summary, runs)
        )
        low, high = (summary[f"{metric}_ci_{end}"] for end in ("low", "high"))
        mean = summary[f"{metric}_mean"]
        if reference:
            form = ":_" if joined else "_"
            axes.plot(at, summary[f"{reference}_mean"], form, color=style["color"], linewidth=1.2)
        bars = np.abs([mean - low, high - mean])
        if pooled:
            bars[:, summary["count"] < _FEWEST_RUNS_OF_A_BAR] = np.nan
        axes.errorbar(at, mean, bars, fmt="none", color=style["color"], capsize=3, linewidth=1)
        axes.scatter(seeds_at, runs[metric], s=12, alpha=0.45, linewidths=0, **style)
        style |= unless_set("lines", markersize=4.5) | ({} if joined else {"linestyle": ""})
        keys += axes.plot(at, mean, label=line.label, **style)
    if len(levels) <= 10 and closest >= _CLOSEST_TICKS * np.ptp(spaced):
        axes.set_xticks(levels, map(show_value, levels))
    _whole_ticks(axes, lines, x)
    interval = "95% t interval, of nearby runs" if pooled else "95% t interval"
    keys += [
        Line2D([], [], color="grey", marker="o", markersize=3.5, linestyle="", label="one seed"),
        Line2D([], [], color="grey", marker="|", markersize=11, linestyle="", label=interval),
    ]
    if reference:
        keys.append(Line2D([], [], color="grey", linestyle=":", label="in distribution"))
    return keys


def draw_bands(
    axes: Axes,
    lines: Sequence[Line],
    x: str,
    metric: str,
    reference: str | None,
    limits: Range,
    first: int = 0,
) -> list[Artist]:
    """As `draw_lines` for many values of `x`: a band is the interval, and no seed is drawn."""
    metrics = [reference, metric] if reference else [metric]
    keys: list[Artist] = []
    for index, (label, runs) in enumerate(lines):
        summary = summarise(runs, [x], metrics, limits)
        style = line_style(first + index) | unless_set("lines", markersize=3)
        for name in metrics:
            own = summary.dropna(subset=f"{name}_mean")
            mean = own[f"{name}_mean"]
            ends = (own[f"{name}_ci_{end}"].fillna(mean) for end in ("low", "high"))
            axes.fill_between(own[x], *ends, color=style["color"], alpha=0.15, linewidth=0)
            every = max(1, len(own) // 8)
            if name == metric:
                drawn = axes.plot(own[x], mean, "-", markevery=every, label=label, **style)
            else:
                axes.plot(own[x], mean, ":", markevery=every, **style)
        keys += drawn
    _whole_ticks(axes, lines, x)
    keys.append(Line2D([], [], color="grey", alpha=0.3, linewidth=6, label="95% t interval"))
    if reference:
        keys.append(Line2D([], [], color="grey", linestyle=":", label="in distribution"))
    return keys


def _whole_ticks(axes: Axes, lines: Sequence[Line], x: str) -> None:
    """There is no length of 7.5."""
    locator = axes.xaxis.get_major_locator()
    if isinstance(locator, MaxNLocator) and not any((line.runs[x] % 1).any() for line in lines):
        locator.set_params(integer=True)


def draw_published(axes: Axes, index: int, x: pd.Series, mean: pd.Series, std: pd.Series) -> Line2D:
    """A published curve, dashed and hollow, in the colour of line `index`."""
    style = line_style(index)
    low, high = (mean - std).clip(0, 1), (mean + std).clip(0, 1)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.1, linewidth=0)
    ticks = axes.get_xticks()
    if x.min() < ticks.min() or x.max() > ticks.max():  # They mark our own levels alone.
        axes.xaxis.set(major_locator=AutoLocator(), major_formatter="{x:g}")
    return axes.plot(x, mean, "--", markerfacecolor="white", linewidth=1, markersize=5, **style)[0]


def legend_outside(
    figure: Figure, keys: Sequence[Artist], title: str | None = None, side: str = "lower"
) -> None:
    """Makes the figure taller, so that it keeps its width."""
    labels = [wrapped(str(key.get_label()), 48) for key in keys]
    letters = max(map(len, labels), default=0) + 8  # With the key's own width.
    columns = max(1, int(17 * figure.get_figwidth() / letters))
    style = unless_set("legend", fontsize="small", frameon=False)
    place: Any = f"outside {side} center"
    legend = figure.legend(keys, labels, loc=place, ncols=columns, title=title, **style)
    for text in (*legend.get_texts(), legend.get_title()):
        text.set_parse_math(False)  # A label may hold a user's dollar signs.
    rows = sum(1 + label.count("\n") for label in labels) / columns + bool(title)
    figure.set_figheight(figure.get_figheight() + 0.18 * math.ceil(rows))


def learning_curves(
    tables: Tables, lines: Sequence[Line], by: str, by_label: str, metrics: Mapping[str, str]
) -> Figure | Crowded | None:
    """Scores against steps: a row of panels for each line, and a curve for each `by`."""
    scores = tables.rows_of("curves", tables.results)
    if scores.empty or scores.step.nunique() == 1:
        return None
    if len(lines) * len(metrics) > _MOST_PANELS:
        return Crowded(len(lines) * len(metrics), _MOST_PANELS)
    figure = panels(len(lines), len(metrics))
    grid = figure.subplots(len(lines), len(metrics), squeeze=False)
    levels = sorted({level for line in lines for level in line.runs[by]})
    shades = matplotlib.colormaps["viridis"](np.linspace(0, 0.85, len(levels)))
    styles = {
        level: {"color": shade, "marker": marker, "markersize": 3.5, "label": show_value(level)}
        for level, shade, marker in zip(levels, shades, itertools.cycle(_MARKERS), strict=False)
    }
    for line, row in zip(lines, grid, strict=True):
        curves = tables.rows_of("curves", line.runs, by, "status")
        # A longer title would part the panels.
        name_panel(row[0], line.label, max(1, 0.6 * len(row)))
        for axes, (metric, label) in zip(row, metrics.items(), strict=True):
            for level, points in curves.groupby(by):
                axes.plot(mean_by_step(points, metric), **styles[level])
            axes.set(xlabel="Step", ylabel=label)
            scale_steps(axes, scores.step)
            if axes.get_xscale() == "linear":
                axes.set_xlim(0, None)
            is_share = not metric.endswith("_loss") and holds(
                SHARE, scores.get(metric, scores.step)
            )
            (style_accuracy_axes if is_share else style_axes)(axes)
    listed = list(styles.values())[:: math.ceil(len(styles) / _MOST_KEYS)]
    legend_outside(figure, [Line2D([], [], **style) for style in listed], by_label)
    return figure


def scale_steps(axes: Axes, steps: pd.Series) -> None:
    """Evaluations that crowd at the start, as logarithmic ones do, get a logarithmic axis."""
    distinct = steps.drop_duplicates()
    if len(distinct) > _FEWEST_LOGARITHMIC and distinct.median() < _CROWDED * distinct.max():
        logarithmic(axes, "x", distinct)


def logarithmic(axes: Axes, side: str, values: pd.Series) -> None:
    """With a zero among the values, as step 0 is, the axis is linear up to the next one."""
    set_scale = axes.set_xscale if side == "x" else axes.set_yscale
    if values.min() > 0 or not values.abs().max() > 0:
        set_scale("log")
    else:
        set_scale("symlog", linthresh=values[values != 0].abs().min(), linscale=0.3)


def mean_by_step(points: pd.DataFrame, metric: str) -> pd.Series:
    """A diverged run drops out."""
    return at_every_step(points.dropna(subset=metric)).groupby("step")[metric].mean()


def at_every_step(curves: pd.DataFrame) -> pd.DataFrame:
    """A run that stopped early keeps its last scores, or else later means would drop it."""
    if curves.empty:
        return curves
    rows = curves.set_index("step")
    steps = rows.index.unique().sort_values()
    parts = []
    for _, curve in rows.groupby("run_id"):
        parts.append(curve)
        if (curve.status == "done").all() and len(later := steps[steps > curve.index.max()]):
            parts.append(curve.sort_index().reindex(later, method="ffill"))
    return pd.concat(parts).reset_index()


def style_accuracy_axes(axes: Axes) -> None:
    axes.set_ylim(-0.03, 1.03)
    style_axes(axes)


def style_axes(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    if unless_set("axes", grid=True):
        axes.grid(axis="y", **unless_set("grid", color="0.92"))
    axes.set_axisbelow(True)
