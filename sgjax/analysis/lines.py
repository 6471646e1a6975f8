"""Splits runs into the lines of a figure, so that unlike conditions are never averaged."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from sgjax.tables import Tables

_SELF_EXPLAINING = ("model", "sweep", "encoding", "pair", "arm")


class Line(NamedTuple):
    label: str
    runs: pd.DataFrame


def split_lines(tables: Tables, x: str, shown: pd.DataFrame | None = None) -> list[Line]:
    """A line for each combination of the conditions other than `x`.

    `shown` stands in for the results in telling lines apart. It may blank what follows from `x`.
    """
    shown = tables.results if shown is None else shown
    lines = labelled(shown, [name for name in tables.conditions if name != x])
    return [Line(label, tables.results.loc[rows.index]) for label, rows in lines]


def labelled(
    runs: pd.DataFrame, conditions: Sequence[str], first: Sequence[str] = ("model",)
) -> list[Line]:
    """A line for each combination of the conditions, named by as few as tell them apart."""
    named = telling_apart(runs, conditions, first)
    return [
        Line(", ".join(map(_phrase, named, values)), rows)
        for values, rows in runs.groupby(named, dropna=False)
    ]


def telling_apart(
    results: pd.DataFrame, conditions: Sequence[str], first: Sequence[str] = ("model",)
) -> list[str]:
    """`first`, and as few other conditions as tell the rows apart. The rest follow from these."""
    numbers = [name for name in conditions if results[name].dtype.kind in "if"]
    words = [name for name in conditions if name not in numbers]
    # Words say more than numbers. Of the numbers, a family's own come last and say the most.
    numbers.reverse()
    numbers.sort(key=lambda name: -results[name].nunique(dropna=False))
    chosen = list(first)
    for name in [*words, *numbers]:
        if len(results[[*chosen, name]].drop_duplicates()) > len(results[chosen].drop_duplicates()):
            chosen.append(name)
    return chosen


def show_value(value: Any) -> str:
    if pd.isna(value):
        return "auto"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _phrase(name: str, value: Any) -> str:
    return str(value) if name in _SELF_EXPLAINING else f"{name}={show_value(value)}"
