"""The tables of a sweep: all that the engine hands to the analysis."""

import contextlib
import dataclasses
import io
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax import files
from sgjax.config.provenance import Provenance

SWEEP = "sweep"  # The condition that an overlay adds.
LATEST = "latest"  # In a column of versions.
LOST = "lost.csv"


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
        versions: The conditions that tell edits of code or data apart. Every label names them.
        provenance: By run id, each way in which the run was asked for.
        derived: The conditions that have no flag, such as digests, each with those it comes from.
        whole: The conditions whose values are integers.
        ranges: The lowest and highest value of each metric that has both.
        measured: The metrics that users' functions gave.
        warnings: What is wrong with the directory that they were read from.
    """

    results: pd.DataFrame
    conditions: Sequence[str]
    metrics: Sequence[str]
    details: Mapping[str, pd.DataFrame]
    commands: Sequence[Mapping[str, Any]]
    hyperparameters: Sequence[str] = ()
    development: Sequence[str] = ()
    versions: Sequence[str] = ()
    provenance: Mapping[str, Sequence[Provenance]] = dataclasses.field(default_factory=dict)
    derived: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    whole: Sequence[str] = ()
    ranges: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    warnings: Sequence[str] = ()
    measured: Sequence[str] = ()

    def varying(self) -> list[str]:
        """The conditions that take more than one value."""
        return [name for name in self.conditions if self.results[name].nunique(dropna=False) > 1]

    def only(self, runs: pd.DataFrame) -> "Tables":
        """Returns these tables for some rows of `results`, which may have added columns."""
        return dataclasses.replace(self, results=runs)

    def rows_of(self, detail: str, runs: pd.DataFrame, *columns: str) -> pd.DataFrame:
        """Joins the rows of the table `detail` to these `columns` of the runs."""
        # In an overlay, two sweeps may have one run.
        keys = ["run_id", SWEEP] if SWEEP in runs else ["run_id"]
        table = self.details.get(detail, pd.DataFrame(columns=keys))
        return runs[list(dict.fromkeys([*keys, *columns]))].merge(table, on=keys)

    def write(self, directory: epath.Path) -> None:
        """Writes the CSV files.

        An earlier row of results.csv whose record is gone goes to lost.csv.
        """
        if SWEEP not in self.conditions:  # An overlay has no records.
            earlier = pd.concat(_read_csv(directory / name) for name in (LOST, "results.csv"))
            lost = earlier[~earlier.run_id.isin(self.results.run_id)].drop_duplicates("run_id")
            # A sweep that is still running may have finished those since we read its records.
            lost = lost.loc[
                [not (directory / f"records/{name}.json").exists() for name in lost.run_id]
            ]
            if len(lost):
                files.write_atomically(directory / LOST, lost.to_csv(index=False))
            else:
                (directory / LOST).unlink(missing_ok=True)
        for name, table in {"results": self.results, **self.details}.items():
            write_csv(directory / f"{name}.csv", table)


def lost_runs(directory: epath.Path) -> list[str]:
    return list(_read_csv(directory / LOST).run_id)


def _read_csv(path: epath.Path) -> pd.DataFrame:
    """Reads a table of runs, or an empty one if a spreadsheet has saved it as something else."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        table = pd.read_csv(io.BytesIO(path.read_bytes()), dtype=str, keep_default_na=False)
        if "run_id" in table:
            return table[table.run_id.str.fullmatch("r[0-9a-f]{15}", na=False)]
    return pd.DataFrame(columns=["run_id"])


def write_csv(path: epath.Path, table: pd.DataFrame) -> None:
    """Writes a CSV file, with an apostrophe before text that a spreadsheet would run."""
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
    provenance: dict[str, list[Provenance]] = {}
    for run_id, known in (item for tables in parts for item in tables.provenance.items()):
        provenance.setdefault(run_id, []).extend(known)
    versions = list(dict.fromkeys(name for tables in parts for name in tables.versions))
    results = join({name: tables.results for name, tables in sweeps.items()})
    labels = results[versions].astype(object).fillna(LATEST).astype(str)
    return Tables(
        results=results.assign(**labels),
        conditions=[*dict.fromkeys(name for t in parts for name in t.conditions), SWEEP],
        metrics=list(dict.fromkeys(name for tables in parts for name in tables.metrics)),
        details={
            detail: join({n: t.details[detail] for n, t in sweeps.items() if detail in t.details})
            for detail in details
        },
        commands=[command for tables in parts for command in tables.commands],
        hyperparameters=list(dict.fromkeys(name for t in parts for name in t.hyperparameters)),
        development=sorted(set.intersection(*(set(tables.development) for tables in parts))),
        versions=versions,
        provenance=provenance,
        derived={name: sources for t in parts for name, sources in t.derived.items()},
        whole=sorted(set.intersection(*(set(tables.whole) for tables in parts))),
        ranges={name: limits for t in parts for name, limits in t.ranges.items()},
        measured=list(dict.fromkeys(name for tables in parts for name in tables.measured)),
        warnings=[warning for tables in parts for warning in tables.warnings],
    )
