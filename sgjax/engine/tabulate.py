"""Derives every table of a sweep from its records."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sgjax import stamps
from sgjax.engine.experiment import Experiment, Result, Run
from sgjax.engine.records import Record, record_of
from sgjax.engine.settings import Settings, columns, from_record, spec_of_column, specs
from sgjax.engine.store import Store
from sgjax.origins import Origin
from sgjax.tables import Tables

_ONE_IN_FLOAT32 = 1.3e-7  # XLA divides by a constant by multiplying, so n / n can miss 1.


def read_tables(store: Store, settings: type[Settings] = Settings) -> Tables:
    """The finished runs, sorted by condition and seed."""
    tables = _tabulate(store.records(), store.origins(), settings)
    if manifest := store.manifest():
        return dataclasses.replace(tables, commands=manifest["commands"])
    warning = (
        f"{store.directory / 'manifest.json'} is missing, so the hardware and versions are "
        "unknown. The records are whole, and the sweep's command writes a new one."
    )
    return dataclasses.replace(tables, warnings=[warning])


def planned_tables(store: Store, experiment: Experiment, runs: Sequence[Run]) -> Tables:
    """The tables as they will be once `runs` have finished, but without their metrics."""
    origins = store.origins()
    last = max((record["command"] for record in store.records()), default=0)
    coming = [record_of(experiment, Result(r, {}), last + 1) for r in runs if r.id not in origins]
    origins |= {run.id: (*origins.get(run.id, ()), *run.origins) for run in runs}
    tables = _tabulate([*store.records(), *coming], origins, experiment.settings)
    # An older record may know less of its own files than today's settings do.
    offered = development_metrics(experiment.settings, [vars(run.settings) for run in runs])
    return dataclasses.replace(tables, development=[n for n in tables.development if n in offered])


def _tabulate(
    records: Sequence[Record], origins: Mapping[str, Sequence[Origin]], settings: type[Settings]
) -> Tables:
    records = sorted(records, key=lambda record: record["command"])
    rows = _settings_rows(records, settings)
    defaults = {name: spec.default for name, spec in specs(settings).items()}
    conditions = [name for name in _names([columns(settings, defaults), *rows]) if name != "seed"]
    metrics = _names([record["metrics"] for record in records])
    results = pd.DataFrame(
        [
            {"run_id": record["run_id"], "status": record["status"], **row, **record["metrics"]}
            for row, record in zip(rows, records, strict=True)
        ],
        columns=list(dict.fromkeys(["run_id", "model", "seed", "status", *conditions, *metrics])),
    )
    results = _with_exact_ones(results.astype(dict.fromkeys(metrics, float)), metrics)
    for name in conditions:  # Two models may have a field of one name, and of different types.
        if len({isinstance(cell, str) for cell in results[name].dropna()}) > 1:
            results[name] = results[name].map(str, na_action="ignore")
    results = results.sort_values([*conditions, "seed"], ignore_index=True)
    by_id = {record["run_id"]: record["tables"] for record in records}
    details = {}
    for name in _names(list(by_id.values())):
        lines = [{"run_id": i, **row} for i in results.run_id for row in by_id[i].get(name, [])]
        table = pd.DataFrame(lines, columns=_names(lines) or ["run_id"])
        details[name] = _with_exact_ones(table, list(table.select_dtypes(float)))
    declared = {name: spec for name in conditions if (spec := spec_of_column(settings, name))}
    development = development_metrics(settings, [record["settings"] for record in records])
    older = [record["run_id"] for record in records if "origins" not in record]
    copies = _copies_of_a_test(results[results.run_id.isin(older)][metrics], development)
    return Tables(
        *(results, conditions, metrics, details, []),
        hyperparameters=[name for name, spec in declared.items() if spec.hyperparameter],
        development=[name for name in development if not name.startswith(copies)],
        stamps=stamps.tally(records),
        origins=origins,
        derived=_sources(settings),
        whole=[
            name
            for name, spec in declared.items()
            if spec.kind is not float and all(_is_whole(row.get(name)) for row in rows)
        ],
    )


def _settings_rows(records: Sequence[Record], settings: type[Settings]) -> list[dict[str, Any]]:
    """A record that is older than one of `settings` gets that setting's default."""
    declared = specs(settings).values()
    defaults = {spec.name: spec.default for spec in declared}
    rows = []
    for values in (record["settings"] for record in records):
        implied = {spec.name: spec.default_among(defaults | values) for spec in declared}
        rows.append(columns(settings, implied | values))
    for spec in (spec for spec in declared if spec.hashed_as):
        first: dict[Any, Any] = {}  # A file that has moved is still one condition.
        for row in rows:
            if row[str(spec.hashed_as)] is not None:
                row[spec.name] = first.setdefault(row[str(spec.hashed_as)], row[spec.name])
    if len({record["revision"] for record in records}) > 1:  # Such runs must never pool.
        rows = [{**row, "revision": r["revision"]} for row, r in zip(rows, records, strict=True)]
    return rows


def _sources(settings: type[Settings]) -> dict[str, Sequence[str]]:
    declared = specs(settings).values()
    sources: dict[str, Sequence[str]] = {"revision": ()}
    for spec in (spec for spec in declared if spec.derived):
        hashed = [other.name for other in declared if other.hashed_as == spec.name]
        sources[spec.name] = sources.get(str(spec.hashed_as)) or spec.derived_from or hashed
    return sources


def _copies_of_a_test(scores: pd.DataFrame, development: Sequence[str]) -> tuple[str, ...]:
    """The first release did not note a split that held the test examples, but its loss tells."""
    losses = scores.filter(regex="_loss$").dropna()
    return tuple(
        name.removesuffix("loss")
        for name in losses.columns.intersection(development)
        for test in losses.columns.difference([*development, "train_loss"])
        if losses[name].nunique() > 1 and np.allclose(losses[name], losses[test], 1e-5, 0)
    )


def _is_whole(value: Any) -> bool:
    return value is None or type(value) is int


def _with_exact_ones(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    numbers = table[list(names)]
    return table.assign(**numbers.mask((numbers - 1).abs() < _ONE_IN_FLOAT32, 1.0))


def development_metrics(settings: type[Settings], runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Those that every one of the runs has, since a choice must compare like with like."""
    offered = [from_record(settings, values).development_metrics() for values in runs]
    return [name for name in next(iter(offered), ()) if all(name in names for names in offered)]


def _names(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Every key, in the order of the fullest row, so that a diverged run reorders no column."""
    return list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
