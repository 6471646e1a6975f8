"""One figure of a sweep, for a paper."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from etils import epath

from sgjax.analysis.narrowing import narrowed
from sgjax.commands.reporting import family_of
from sgjax.families import Family
from sgjax.store.directory import Store
from sgjax.store.tabulate import read_tables

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot(
    directory: epath.PathLike,
    x: str,
    y: str = "ood_accuracy",
    *,
    by: str | Sequence[str] | None = None,
    where: str | Mapping[str, Any] | None = None,
    ax: Axes | None = None,
    labels: Mapping[str, str] | None = None,
    family: Family | None = None,
) -> Axes:
    """Draws the mean of `y` over seeds against `x`, with 95% t intervals. Returns the Axes.

    Example:
        sgjax.plot("runs/entropy-quick", "entropy").figure.savefig("entropy.pdf")

    Args:
        x: A setting, an attribute of the examples, or "step".
        by: The settings that name the lines. Any other that varies splits them further.
        where: Keeps the runs with these values of some settings.
        ax: By default a new figure, as wide as a column.
        labels: Your words for `x`, `y` and the lines, by ours.
        family: Needed only for a family that is not built in.
    """
    from matplotlib import pyplot  # Training need not wait for it to load.

    from sgjax.analysis import against, attributes, plots

    store = Store(directory)
    labels = labels or {}
    tables = read_tables(store, family_of([store], family).settings)
    tables = narrowed(tables, where) if where else tables
    named = re.split(r"\s*,\s*", by) if isinstance(by, str) else by or ["model"]
    lines = against.lines_of(tables, x, y, named)
    if ax is None:
        ax = pyplot.figure(FigureClass=plots.PaperFigure, figsize=plots.column()).subplots()
    by_attribute = attributes.VALUE in lines[0].runs
    reference = "id_accuracy" if by_attribute and y == attributes.TESTS else None
    column = attributes.VALUE if by_attribute else x
    keys = against.draw(ax, tables, lines, column, y, reference)[: len(lines)]
    for name, set_label in ((x, ax.set_xlabel), (y, ax.set_ylabel)):
        ours = "Accuracy" if name == y and reference else against.in_words(name)
        set_label(labels.get(name, ours), parse_math=name in labels)
    (plots.style_accuracy_axes if "accuracy" in y else plots.style_axes)(ax)
    if len(lines) > 1:
        names = [labels.get(line.label, line.label) for line in lines]
        legend = ax.legend(
            keys, names, **plots.unless_set(fontsize="small", frameon=False, group="legend")
        )
        for text, line in zip(legend.get_texts(), lines, strict=True):
            text.set_parse_math(line.label in labels)
    return ax
