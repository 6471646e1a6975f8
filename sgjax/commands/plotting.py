"""Figures of a sweep, for a paper."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
from etils import epath

from sgjax import files
from sgjax.analysis.cells import cells
from sgjax.analysis.lines import in_words
from sgjax.commands.reporting import tables_of
from sgjax.commands.tabulating import Names, listed
from sgjax.errors import UsageError
from sgjax.families import Family

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot(
    directory: epath.PathLike,
    x: str,
    y: Names = "ood_accuracy",
    *,
    by: Names | None = None,
    where: str | Mapping[str, Any] | None = None,
    ax: Axes | None = None,
    labels: Mapping[str, str] | None = None,
    logx: bool = False,
    logy: bool = False,
    family: Family | None = None,
) -> Axes:
    """Draws the mean of `y` over seeds against `x`, with 95% t intervals. Returns the Axes.

    Example:
        sgjax.plot("runs/entropy-quick", "entropy").figure.savefig("entropy.pdf")

    Args:
        x: A setting, an attribute of the examples, or "step".
        y: One metric, or several.
        by: The settings that name the lines. Any other that varies splits them further.
        where: Keeps the runs with these values of some settings.
        ax: By default a new figure, as wide as a column. Given one, it goes on with the colours and
            the legend of the lines that are there.
        labels: Your words for `x`, `y` and the lines, by ours.
    """
    from sgjax.analysis import against, attributes, legends, plots  # They load matplotlib.

    labels = labels or {}
    tables = tables_of(directory, family, where)
    if not (metrics := listed(y)):
        raise UsageError("y is empty. Name a metric, or several.")
    by_metric = {m: against.lines_of(tables, x, m, listed(by) or ["model"]) for m in metrics}
    ax = ax or _new_axes()
    legend = legends.of(ax)
    every = [line.runs for lines in by_metric.values() for line in lines]
    by_attribute = attributes.VALUE in every[0]
    column = attributes.VALUE if by_attribute else x
    if logx:
        plots.logarithmic(ax, "x", _numbers(x, [runs[column] for runs in every]))
    if logy:
        values = [line.runs[metric] for metric, lines in by_metric.items() for line in lines]
        plots.logarithmic(ax, "y", _numbers("y", values))
    reference = "id_accuracy" if by_attribute and metrics == [attributes.TESTS] else None
    for metric, lines in by_metric.items():
        keys = against.draw(ax, tables, lines, column, metric, reference, legend.next_style)
        for key, line in zip(keys, lines, strict=False):
            legend.add(key, line.label, metric, files.as_path(directory).name, labels)
    ax.set_xlabel(labels.get(x, in_words(x)), parse_math=x in labels)
    text, is_users = legend.y_label(labels)
    ax.set_ylabel("Accuracy" if reference and not is_users else text, parse_math=is_users)
    if all("accuracy" in metric for metric in legend.metrics) and ax.get_yscale() == "linear":
        plots.style_accuracy_axes(ax)
    else:
        ax.autoscale(axis="y")
        plots.style_axes(ax)
    legend.draw(ax)
    return ax


def heatmap(
    directory: epath.PathLike,
    x: str,
    y: str,
    metric: str = "ood_accuracy",
    *,
    where: str | Mapping[str, Any] | None = None,
    ax: Axes | None = None,
    labels: Mapping[str, str] | None = None,
    family: Family | None = None,
) -> Axes:
    """Draws the mean of a metric over seeds, in a cell for each value of `x` and `y`.

    Example:
        sgjax.heatmap("runs/mine", "entropy", "learning_rate").figure.savefig("rates.pdf")

    Args:
        x, y: Each a setting, an attribute of the examples, or "step".
        where, ax, labels: As for `plot`.
    """
    from sgjax.analysis import heat_maps

    tables = tables_of(directory, family, where)
    found = cells(tables, [y, x], metric)
    if found.others:
        name = found.others[0]
        example = {name: tables.results[name].dropna().tolist()[0]}
        raise UsageError(
            f"These runs also differ in {', '.join(found.others)}, and a cell would average over "
            f"that. Choose some, as with where={example}."
        )
    if found.table.empty:
        raise UsageError(f"None of these runs has a value of {metric}. Choose other runs.")
    ax = ax or _new_axes()
    heat_maps.draw(ax, found.table["mean"].unstack(), metric, labels or {})
    return ax


def _new_axes() -> Axes:
    from matplotlib import pyplot

    from sgjax.analysis import plots

    return pyplot.figure(FigureClass=plots.PaperFigure, figsize=plots.column()).subplots()


def _numbers(name: str, parts: list[pd.Series]) -> pd.Series:
    if (values := pd.concat(parts).dropna()).dtype.kind not in "if":
        raise UsageError(f"{name} is no number, so its axis cannot be logarithmic. Leave that out.")
    return values
