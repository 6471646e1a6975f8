"""A metric's means over two settings or attributes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from sgjax.analysis.lines import in_words, show_value

_MOST_WRITTEN_CELLS, _MOST_WRITTEN_COLUMNS = 100, 8
_MOST_TICKS, _MOST_LEVEL_LETTERS = 20, 30


def colour_range(metric: str, means: np.ndarray) -> tuple[float, float]:
    low, high = np.nanmin(means), np.nanmax(means)
    return (0, 1) if "accuracy" in metric and low >= 0 and high <= 1 else (low, high)


def draw_grid(
    axes: Axes, grid: pd.DataFrame, limits: tuple[float, float], labels: Mapping[str, str]
) -> AxesImage:
    """Its rows go up, and a cell without a score stays blank."""
    low, high = limits
    image = axes.imshow(grid, origin="lower", aspect="auto", vmin=low, vmax=high)
    has_room = grid.size <= _MOST_WRITTEN_CELLS and grid.shape[1] <= _MOST_WRITTEN_COLUMNS
    for (row, column), mean in np.ndenumerate(grid.to_numpy()) if has_room else ():
        if np.isfinite(mean):
            colour = "white" if mean < low + 0.6 * (high - low) or low == high else "black"
            words = f"{mean:.2f}" if limits == (0, 1) else f"{mean:.3g}"
            size = "small" if grid.shape[1] < 6 else "xx-small"
            axes.text(column, row, words, ha="center", va="center", color=colour, size=size)
    for axis, values in ((axes.xaxis, grid.columns), (axes.yaxis, grid.index)):
        places = range(0, len(values), math.ceil(len(values) / _MOST_TICKS))
        names = [show_value(values[place]) for place in places]
        is_crowded = axis is axes.xaxis and sum(map(len, names)) + len(names) > _MOST_LEVEL_LETTERS
        axis.set_ticks(places, [labels.get(n, n) for n in names], rotation=90 if is_crowded else 0)
        for text, name in zip(axis.get_ticklabels(), names, strict=True):
            text.set_parse_math(name in labels)
    return image


def draw(axes: Axes, grid: pd.DataFrame, metric: str, labels: Mapping[str, str]) -> None:
    """One grid with its colour bar. Its index and its columns have their names."""
    image = draw_grid(axes, grid, colour_range(metric, grid.to_numpy()), labels)
    bar = axes.figure.colorbar(image, ax=axes)
    setters: tuple[Any, ...] = axes.set_xlabel, axes.set_ylabel, bar.set_label
    names = str(grid.columns.name), str(grid.index.name), metric
    for set_label, name in zip(setters, names, strict=True):
        set_label(labels.get(name, in_words(name)), parse_math=name in labels)
