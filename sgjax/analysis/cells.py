"""A metric for each combination of some settings, attributes or steps, as a table has it."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from sgjax.analysis import attributes
from sgjax.analysis.conditions import chosen_settings
from sgjax.analysis.lines import naming
from sgjax.analysis.stats import summarise
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.store.tables import Tables


class Cells(NamedTuple):
    """A metric's summary.

    Attributes:
        table: A row for each cell, with `mean`, `std` and `count`. Its index has the axes.
        others: The further settings in that index, without which unlike runs would be averaged.
    """

    table: pd.DataFrame
    others: list[str]


def check(name: str, known: Sequence[str], kind: str) -> None:
    if name not in known:
        hint = did_you_mean(str(name), known) or f" Choose from: {', '.join(known)}."
        raise UsageError(f"{shown(str(name))} is no {kind} of this sweep.{hint}")


def cells(tables: Tables, axes: Sequence[str], metric: str) -> Cells:
    of_examples = attributes.names(tables)
    for name in axes:
        check(name, ["step", "seed", *tables.conditions, *of_examples], "setting or attribute")
    if len(set(axes)) < len(axes):
        raise UsageError(f"{', '.join(axes)} name one thing twice. Give each once.")
    by_examples = [n for n in axes if n in of_examples and n not in chosen_settings(tables)]
    settings = [n for n in axes if n in (*tables.conditions, "seed") and n not in by_examples]
    first = [] if "model" in settings else ["model"]
    named = naming(tables, *(name for name in settings if name != "seed"), first=first)
    others = [name for name in named if name in tables.varying()]
    runs = tables.results
    if by_examples and "step" in axes:
        raise UsageError("Attributes are scored at the last step only. Leave out step.")
    if by_examples:
        scores = attributes.by_values(tables, runs, by_examples, metric, [*others, *settings])
    elif "step" in axes and "step" not in settings:
        check(metric, list(tables.details.get("curves", ())), "column of the curves")
        scores = tables.rows_of("curves", runs, "status", *others, *settings)
    else:
        check(metric, tables.metrics, "metric")
        scores = runs
    keys = [*others, *axes]
    summary = summarise(scores, keys, [metric], {}).set_index(keys)
    table = pd.DataFrame({part: summary[f"{metric}_{part}"] for part in ("mean", "std", "count")})
    return Cells(table[table["count"] > 0], others)
