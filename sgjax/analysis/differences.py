"""Paired differences from a baseline. Runs that share a seed share their draws."""

from collections.abc import Sequence

import pandas as pd

from sgjax.analysis.conditions import Condition
from sgjax.analysis.lines import show_value
from sgjax.analysis.stats import declared_range, of_differences, summarise
from sgjax.store.tables import Tables

Pairs = Sequence[tuple[Condition, Condition]]


def by_seed(tables: Tables, pairs: Pairs) -> pd.DataFrame:
    """A row for each pair and shared seed: the first run, with its metrics minus the second's.

    Its index is the pair's place in `pairs`. It has diverged if either run has.
    """
    results = tables.results
    metrics = list(tables.metrics)
    seeds = tables.results.seed.to_dict()
    rows = []
    for place, (condition, baseline) in enumerate(pairs):
        partners = {seeds[row]: row for row in baseline.rows}
        rows += [(place, r, partners[seeds[r]]) for r in condition.rows if seeds[r] in partners]
    places, firsts, seconds = zip(*rows, strict=True) if rows else ((), (), ())
    first, second = (results.loc[list(side)].reset_index(drop=True) for side in (firsts, seconds))
    first = pd.concat([first.drop(columns=metrics), first[metrics] - second[metrics]], axis=1)
    first["status"] = first.status.where(second.status == "done", "diverged")
    return first.set_axis(pd.Index(places))


def summary_of(tables: Tables, pairs: Pairs) -> pd.DataFrame:
    """Like summary.csv, over the differences.

    `differs_in` names every setting in which a pair differs, and `against` has the baseline's
    values of them.
    """
    names = []
    against = []
    for condition, baseline in pairs:
        unequal = {n: v for n, v in baseline.values.items() if v != condition.values[n]}
        names.append(" ".join(unequal))
        against.append(" ".join(f"{name}={show_value(value)}" for name, value in unequal.items()))
    rows = by_seed(tables, pairs)
    rows = rows.assign(
        differs_in=[names[place] for place in rows.index],
        against=[against[place] for place in rows.index],
    )
    by = [*tables.conditions, "differs_in", "against"]
    declared = ((name, declared_range(tables, name)) for name in tables.metrics)
    ranges = {name: of_differences(limits) for name, limits in declared if limits}
    return summarise(rows.reset_index(drop=True), by, tables.metrics, ranges)
