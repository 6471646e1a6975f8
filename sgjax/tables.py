"""The tables of a sweep: all that the engine hands to the analysis."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax import files
from sgjax.stamps import Tally


@dataclasses.dataclass(frozen=True)
class Tables:
    """One sweep, or several overlaid.

    Attributes:
        results: One row per run.
        conditions: The columns of `results` that tell conditions apart: every setting but `seed`.
        metrics: The columns of `results` that were measured.
        details: Further tables by name, such as "curves", each with a `run_id` column.
        commands: The manifest's entry for each command that ran something.
        hyperparameters: The conditions that say how to train, and not what is studied.
        development: The metrics that see no test data.
        stamps: Which stamps its runs have, and which they lack.
    """

    results: pd.DataFrame
    conditions: Sequence[str]
    metrics: Sequence[str]
    details: Mapping[str, pd.DataFrame]
    commands: Sequence[Mapping[str, Any]]
    hyperparameters: Sequence[str] = ()
    development: Sequence[str] = ()
    stamps: Tally = frozenset()

    def varying(self) -> list[str]:
        """The conditions that take more than one value."""
        return [name for name in self.conditions if self.results[name].nunique(dropna=False) > 1]

    def write(self, directory: epath.Path) -> None:
        for name, table in {"results": self.results, **self.details}.items():
            write_csv(directory / f"{name}.csv", table)


def write_csv(path: epath.Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**text.map(_as_text)).rename(columns=_as_text)
    files.write_atomically(path, safe.to_csv(index=False, lineterminator="\n"))


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def overlay(sweeps: Mapping[str, Tables]) -> Tables:
    """Joins named sweeps. The name becomes the condition `sweep`, so their seeds never pool."""

    def join(parts: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        named = [part.assign(sweep=name) for name, part in parts.items()]
        return pd.concat(named, ignore_index=True)

    parts = sweeps.values()
    details = dict.fromkeys(name for tables in parts for name in tables.details)
    return Tables(
        results=join({name: tables.results for name, tables in sweeps.items()}),
        conditions=[*dict.fromkeys(name for t in parts for name in t.conditions), "sweep"],
        metrics=list(dict.fromkeys(name for tables in parts for name in tables.metrics)),
        details={
            detail: join({n: t.details[detail] for n, t in sweeps.items() if detail in t.details})
            for detail in details
        },
        commands=[command for tables in parts for command in tables.commands],
        hyperparameters=list(dict.fromkeys(name for t in parts for name in t.hyperparameters)),
        development=sorted(set.intersection(*(set(tables.development) for tables in parts))),
        stamps=frozenset(stamp for tables in parts for stamp in tables.stamps),
    )
