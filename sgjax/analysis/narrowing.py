"""Picks runs by SETTING=VALUE, as `--where` and `--baseline` do."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from sgjax.analysis.lines import show_value
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.store.tables import Tables


def assignments(text: str, flag: str, example: str) -> dict[str, str]:
    """Reads a=1,b=2. A value may hold commas too."""
    parts = [part.partition("=") for part in re.split(r",(?=\s*[\w.]+\s*=)", text.strip(", "))]
    values = {name.strip(): value.strip() for name, _, value in parts}
    if len(values) < len(parts) or not all(values.values()):
        raise UsageError(
            f"--{flag}={shown(text)} is not SETTING=VALUE, or a list of those with each name once. "
            f"Write it as --{flag}={example}."
        )
    return values


def is_written(cell: Any, text: str) -> bool:
    if isinstance(cell, str):
        return cell == text
    try:
        return show_value(float(text)) == show_value(cell if cell is None else float(cell))
    except ValueError:
        return show_value(cell).lower() == text.lower()


def matching(runs: pd.DataFrame, known: Sequence[str], where: Mapping[str, Any]) -> pd.DataFrame:
    """The runs that have one of the given values of each setting."""
    for name, given in where.items():
        if name not in known:
            hint = did_you_mean(name, known) or " Use a column of results.csv."
            raise UsageError(f"{shown(name)} is not a setting of this sweep.{hint}")
        if isinstance(given, str):
            texts = [given, *map(str.strip, given.split(","))]
        else:
            texts = list(map(show_value, given if isinstance(given, Iterable) else [given]))
        kept = runs[[any(_covers(text, cell) for text in texts) for cell in runs[name]]]
        if kept.empty:
            present = ", ".join(map(show_value, runs[name].unique()[:20]))
            raise UsageError(f"No finished run has {name}={given}. Choose from: {present}.")
        runs = kept
    return runs


def narrowed(tables: Tables, where: str | Mapping[str, Any]) -> Tables:
    if isinstance(where, str):
        where = assignments(where, "where", "seed=0,1,model=transformer")
    runs = matching(tables.results, ["run_id", "seed", *tables.conditions], where)
    details = {name: tables.rows_of(name, runs) for name in tables.details}
    return dataclasses.replace(tables, results=runs.reset_index(drop=True), details=details)


def _covers(text: str, cell: Any) -> bool:
    """Whether the text matches the cell. Integers may be given as a range, such as 0-4."""
    if not isinstance(cell, str) and (ends := re.fullmatch(r"(\d+)\s*[-–]\s*(\d+)", text)):
        return cell is not None and int(ends[1]) <= cell <= int(ends[2])
    return is_written(cell, text)
