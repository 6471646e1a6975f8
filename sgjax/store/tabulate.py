"""Derives every table of a sweep from its records."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax.config.inputs import CODE, FAMILY
from sgjax.config.provenance import Provenance
from sgjax.config.runs import FamilySpec, Result, Row, Run
from sgjax.config.settings import Settings, columns, from_record, spec_of_column, specs
from sgjax.store import measurements
from sgjax.store.directory import Store
from sgjax.store.records import Record, record_of
from sgjax.store.tables import LATEST, Tables

_ONE_IN_FLOAT32 = 1.3e-7  # XLA divides by a constant by multiplying, so n / n can miss 1.
_BEFORE_A_FIX = (
    "{} runs were made before a fix that changes their results, which sgjax's changelog "
    "describes. Their command makes them anew."
)


def read_tables(store: Store, settings: type[Settings] = Settings) -> Tables:
    """The finished runs, sorted by condition and seed."""
    tables = _tabulate(store.records(), store.provenance(), settings, store.directory)
    if manifest := store.manifest():
        return dataclasses.replace(tables, commands=manifest["commands"])
    warning = (
        f"{store.directory / 'manifest.json'} is missing, so the hardware and versions are "
        "unknown. The records are whole, and the sweep's command writes a new one."
    )
    return dataclasses.replace(tables, warnings=[*tables.warnings, warning])


def planned_tables(store: Store, family: FamilySpec, runs: Sequence[Run]) -> Tables:
    """The tables as they will be once `runs` have finished, but without their metrics."""
    provenance = store.provenance()
    last = max((record["command"] for record in store.records()), default=0)
    coming = [record_of(family, Result(r, {}), last + 1) for r in runs if r.id not in provenance]
    provenance |= {run.id: (*provenance.get(run.id, ()), *run.provenance) for run in runs}
    return _tabulate([*store.records(), *coming], provenance, family.settings, store.directory)


def _tabulate(
    records: Sequence[Record],
    provenance: Mapping[str, Sequence[Provenance]],
    settings: type[Settings],
    directory: epath.Path,
) -> Tables:
    by_run = measurements.by_run(directory)
    numbers = [by_run.get(record["run_id"], {}) for record in records]
    measured = _names([row for by_step in numbers for row in by_step.values()])
    records = list(map(_with_last_measurement, records, numbers))
    records = sorted(records, key=lambda record: record["command"])
    rows = _settings_rows(records, settings)
    runs = [from_record(settings, record["settings"]) for record in records]
    versions = _versions(records, runs)
    unfixed = sum(record["patch"] < run.patch() for record, run in zip(records, runs, strict=True))
    defaults = {name: spec.default for name, spec in specs(settings).items()}
    named = _names([columns(settings, defaults), *rows])
    conditions = list(dict.fromkeys(["model", *versions, *(n for n in named if n != "seed")]))
    rows = [row | {n: labels[at] for n, labels in versions.items()} for at, row in enumerate(rows)]
    metrics = [n for n in _names([record["metrics"] for record in records]) if n not in measured]
    metrics += measured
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
    by_id = {record["run_id"]: dict(record["tables"]) for record in records}
    for (run_id, tables), run in zip(by_id.items(), runs, strict=True):
        if "curves" in tables:
            curve = [dict(run.curve_row(row)) for row in tables["curves"]]
            tables["curves"] = _with_measurements(curve, by_run.get(run_id, {}))
    details = {}
    for name in _names(list(by_id.values())):
        lines = [{"run_id": i, **row} for i in results.run_id for row in by_id[i].get(name, [])]
        table = pd.DataFrame(lines, columns=_names(lines) or ["run_id"])
        details[name] = _with_exact_ones(table, list(table.select_dtypes(float)))
    declared = {name: spec for name in conditions if (spec := spec_of_column(settings, name))}
    return Tables(
        results=results,
        conditions=conditions,
        metrics=metrics,
        details=details,
        commands=[],
        hyperparameters=[name for name, spec in declared.items() if spec.hyperparameter],
        development=development_metrics(runs),
        versions=list(versions),
        provenance=provenance,
        ranges={name: limits for name in metrics if (limits := settings.metric_range(name))},
        warnings=[_BEFORE_A_FIX.format(unfixed)] if unfixed else [],
        measured=measured,
        derived=_sources(settings, versions),
        whole=[
            name
            for name, spec in declared.items()
            if spec.kind is not float and all(_is_integer(row.get(name)) for row in rows)
        ],
    )


def _with_last_measurement(record: Record, by_step: Mapping[int, Row]) -> Record:
    last = by_step.get(record["notes"].get("steps_taken", -1))
    return {**record, "metrics": {**record["metrics"], **last}} if last else record


def _with_measurements(curve: list[dict[str, Any]], by_step: Mapping[int, Row]) -> list[dict]:
    """A kept step that was not evaluated gets a row of its own."""
    if not by_step:
        return curve
    rows = {row["step"]: row for row in curve}
    steps = sorted(rows.keys() | by_step.keys())
    return [{**rows.get(step, {"step": step}), **by_step.get(step, {})} for step in steps]


def _settings_rows(records: Sequence[Record], settings: type[Settings]) -> list[dict[str, Any]]:
    rows = [columns(settings, record["settings"]) for record in records]
    for spec in (spec for spec in specs(settings).values() if spec.hashed_as):
        first: dict[Any, Any] = {}  # A file that has moved is still one condition.
        for row in rows:
            if row.get(str(spec.hashed_as)) is not None:
                row[spec.name] = first.setdefault(row[str(spec.hashed_as)], row[spec.name])
    return rows


def _versions(records: Sequence[Record], runs: Sequence[Settings]) -> dict[str, list[Any]]:
    """The columns that keep runs of equal settings apart, where the sweep needs them."""
    kinds = dict.fromkeys(kind for record in records for kind in record["inputs"])
    found: dict[str, list[Any]] = {
        f"{kind}_version": _version_labels(records, kind) for kind in kinds
    }
    found["base_version"] = _base_labels(records)
    found = {name: labels for name, labels in found.items() if set(labels) - {LATEST}}
    fixes = {record["patch"] - run.patch() for record, run in zip(records, runs, strict=True)}
    if len(fixes) > 1:
        found["revision"] = [f"{record['revision']}.{record['patch']}" for record in records]
    elif len({record["revision"] for record in records}) > 1:
        found["revision"] = [record["revision"] for record in records]
    return found


def _version_labels(records: Sequence[Record], kind: str) -> list[str]:
    """Labels each record's version of an input: "latest", or "v1" and so on from the oldest."""
    used = [record["inputs"].get(kind) for record in records]
    known = {(fingerprint["name"], fingerprint["version"]) for fingerprint in used if fingerprint}
    labels = {}
    for name, version in known:
        others = [number for other, number in known if other == name]
        rank = sum(number <= version for number in others)
        labels[name, version] = LATEST if rank == len(others) else f"v{rank}"
    without = "built-in" if kind == FAMILY else LATEST  # No setting names a user's family.
    return [
        labels[fingerprint["name"], fingerprint["version"]] if fingerprint else without
        for fingerprint in used
    ]


def _base_labels(records: Sequence[Record]) -> list[str]:
    """Labels each record's frozen base, which two machines may have pretrained differently."""
    seen: dict[str, list[tuple[str, int]]] = {}
    ranks = []
    for base in (record["notes"].get("base", {}) for record in records):
        places = seen.setdefault(base.get("run_id", ""), [])
        place = (base["weights"], base["row"]) if base.get("shared") else ("", 0)
        if place not in places:
            places.append(place)
        ranks.append((places, places.index(place) + 1))
    return [LATEST if rank == len(places) else f"v{rank}" for places, rank in ranks]


def _sources(settings: type[Settings], versions: Collection[str]) -> dict[str, Sequence[str]]:
    declared = specs(settings).values()
    sources: dict[str, Sequence[str]] = dict.fromkeys(versions, ())
    if f"{CODE}_version" in versions:
        sources[f"{CODE}_version"] = ("model", "optimizer", "schedule")
    for spec in (spec for spec in declared if spec.derived):
        hashed = [other.name for other in declared if other.hashed_as == spec.name]
        edited = [name for name in versions if hashed and name == "data_version"]
        sources[spec.name] = (
            sources.get(str(spec.hashed_as)) or spec.derived_from or hashed + edited
        )
    return sources


def _is_integer(value: object) -> bool:
    return value is None or type(value) is int


def _with_exact_ones(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    numbers = table[list(names)]
    exact = table.assign(**numbers.mask((numbers - 1).abs() < _ONE_IN_FLOAT32, 1.0))
    return exact.copy()  # Joins its columns in memory, or pandas warns whenever one is added.


def development_metrics(runs: Sequence[Settings]) -> list[str]:
    """Returns the development metrics that all the runs have, so that they can be compared."""
    offered = [run.development_metrics() for run in runs]
    return [name for name in next(iter(offered), ()) if all(name in names for names in offered)]


def _names(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Every key, in the order of the fullest row, so that a diverged run reorders no column."""
    return list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
