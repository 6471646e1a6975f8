"""Paired differences from a baseline. Runs that share a seed share their draws."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from sgjax.analysis.lines import show_value
from sgjax.analysis.statistics import summarise
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.tables import Tables


class Differences(NamedTuple):
    """Each condition against the baseline.

    Attributes:
        summary: Like summary.csv, over the differences. `count` counts pairs, and `differs_in`
            names every setting in which the two sides of a pair differ.
        unpaired: How many runs have no partner.
    """

    summary: pd.DataFrame
    unpaired: int


def is_baseline(results: pd.DataFrame, conditions: Sequence[str], baseline: str) -> pd.Series:
    """Marks the runs that SETTING=VALUE names."""
    name, equals, value = (part.strip() for part in baseline.partition("="))
    flag = f"--baseline={shown(baseline)}"
    if not equals:
        raise UsageError(f"{flag} is not SETTING=VALUE. Write it as --baseline=model=transformer.")
    if name not in conditions:
        hint = did_you_mean(name, conditions) or " Use a setting of results.csv, but not the seed."
        raise UsageError(f"{flag} names no setting of this sweep.{hint}")
    marked = results[name].map(lambda cell: _is_written(cell, value)).astype(bool)
    if not marked.any():
        present = ", ".join(map(show_value, results[name].unique()[:20]))
        raise UsageError(f"{flag} matches no run. The values of {name} are: {present}.")
    if marked.all():
        raise UsageError(f"{flag} matches every run. Sweep {name} over another value too.")
    return marked


def paired_differences(tables: Tables, baseline: str) -> Differences:
    results, conditions, metrics = tables.results, list(tables.conditions), list(tables.metrics)
    marked = is_baseline(results, conditions, baseline)
    swept = _swept_beside(tables, baseline.partition("=")[0].strip())
    # A setting that the baseline lacks, such as another model's field, has nothing to match.
    keys = [*(name for name in swept if results[name][marked].notna().any()), "seed"]
    partners = results[marked].assign(**{f"{name} ": results[name] for name in results})
    partners = partners[[*keys, *(f"{name} " for name in results)]]
    pairs = results[~marked].merge(partners, on=keys)
    for metric in metrics:
        pairs[metric] -= pairs[f"{metric} "]
    pairs["status"] = pairs.status.where(pairs["status "] == "done", "diverged")
    pairs["differs_in"] = [
        " ".join(
            name for name in conditions if show_value(pair[name]) != show_value(pair[f"{name} "])
        )
        for pair in pairs.to_dict("records")
    ]
    summary = summarise(pairs, [*conditions, "differs_in"], metrics)
    return Differences(summary, int((~marked).sum()) - len(pairs))


def _swept_beside(tables: Tables, compared: str) -> list[str]:
    """The conditions that were swept beside the compared one.

    Those that merely follow from others, as a model's recipe does from the model, need not match.
    """
    results = tables.results
    chosen = [compared]
    for name in sorted(tables.conditions, key=lambda name: name in tables.hyperparameters):
        before = len(results[chosen].drop_duplicates())
        if name != compared and len(results[[*chosen, name]].drop_duplicates()) > before:
            chosen.append(name)
    return chosen[1:]


def _is_written(cell: Any, text: str) -> bool:
    if isinstance(cell, str):
        return cell == text
    try:
        return float(text) == cell
    except ValueError:
        return show_value(cell).lower() == text.lower()
