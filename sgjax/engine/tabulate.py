"""Derives every table of a sweep from its records."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from sgjax import stamps
from sgjax.engine.settings import Settings, columns, from_record, specs
from sgjax.engine.store import Store
from sgjax.tables import Tables


def read_tables(store: Store, settings: type[Settings] = Settings) -> Tables:
    """The finished runs, sorted by condition and seed.

    A record that is older than one of `settings` gets that setting's default.
    """
    records = sorted(store.records(), key=lambda record: record["command"])
    declared = specs(settings).values()
    defaults = {spec.name: spec.default for spec in declared}
    rows = []
    for values in (record["settings"] for record in records):
        implied = {spec.name: spec.default_among(defaults | values) for spec in declared}
        rows.append(columns(settings, implied | values))
    for spec in (spec for spec in declared if spec.hashed_as):
        first: dict[Any, Any] = {}  # A file that has moved is still one condition.
        for row in rows:
            row[spec.name] = first.setdefault(row[str(spec.hashed_as)], row[spec.name])
    if len({record["revision"] for record in records}) > 1:  # Such runs must never pool.
        rows = [{**row, "revision": r["revision"]} for row, r in zip(rows, records, strict=True)]
    conditions = [name for name in _names([columns(settings, defaults), *rows]) if name != "seed"]
    metrics = _names([record["metrics"] for record in records])
    results = pd.DataFrame(
        [
            {"run_id": record["run_id"], "status": record["status"], **row, **record["metrics"]}
            for row, record in zip(rows, records, strict=True)
        ],
        columns=list(dict.fromkeys(["run_id", "model", "seed", "status", *conditions, *metrics])),
    )
    results = results.astype(dict.fromkeys(metrics, float))
    for name in conditions:  # Two models may have a field of one name, and of different types.
        if len({isinstance(cell, str) for cell in results[name].dropna()}) > 1:
            results[name] = results[name].map(str, na_action="ignore")
    results = results.sort_values([*conditions, "seed"], ignore_index=True)
    tunable = {spec.prefix or spec.name for spec in declared if spec.hyperparameter}
    hyperparameters = [name for name in conditions if "".join(name.partition(".")[:2]) in tunable]
    development = development_metrics(settings, [record["settings"] for record in records])
    by_id = {record["run_id"]: record["tables"] for record in records}
    details = {}
    for name in _names(list(by_id.values())):
        own = [{"run_id": i, **row} for i in results.run_id for row in by_id[i].get(name, [])]
        details[name] = pd.DataFrame(own, columns=_names(own) or ["run_id"])
    commands = (store.manifest() or {}).get("commands", [])
    found = stamps.tally(records)
    return Tables(
        results, conditions, metrics, details, commands, hyperparameters, development, found
    )


def development_metrics(settings: type[Settings], runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Those that every one of the runs has, since a choice must compare like with like."""
    offered = [from_record(settings, values).development_metrics() for values in runs]
    return [name for name in next(iter(offered), ()) if all(name in names for names in offered)]


def _names(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Every key, in the order of the fullest row, so that a diverged run reorders no column."""
    return list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
