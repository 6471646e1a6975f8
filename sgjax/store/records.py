"""The record of a finished run, from which every table derives."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from sgjax.config.identity import Identity, identity_of
from sgjax.config.provenance import Provenance
from sgjax.config.runs import FamilySpec, Result, Run
from sgjax.store import migrations


class Entry(Identity):
    """A run as a record or an unfinished wave describes it."""

    run_id: str


class Record(Entry):
    format: int
    family: str
    command: int  # Its number in the manifest.
    origins: list[dict[str, Any]]  # Each a Provenance.
    status: str
    metrics: dict[str, float | None]
    notes: dict[str, Any]
    tables: dict[str, list[dict[str, Any]]]


_KINDS = {"run_id": str, "revision": int, "command": int, "status": str} | dict.fromkeys(
    ("settings", "metrics", "notes", "tables"), dict
)


def trained_as(record: Mapping[str, Any]) -> str:
    """The id under which a run's weights were trained, and any earlier ones kept."""
    return record["notes"].get("trained_as", record["run_id"])


def entry_of(family: FamilySpec, run: Run) -> Entry:
    return strict_json({"run_id": run.id, **identity_of(family, run.settings, run.inputs)})


def record_of(family: FamilySpec, result: Result, command: int) -> Record:
    record = {
        "format": migrations.FORMAT,
        "family": family.name,
        **entry_of(family, result.run),
        "command": command,
        "origins": list(map(dataclasses.asdict, result.run.provenance)),
        "status": result.status,
        "metrics": result.metrics,
        "notes": result.notes,
        "tables": result.tables,
    }
    return strict_json(record)


def check(record: Any) -> dict[str, Any]:
    """Raises a ValueError that says what a stored record lacks."""
    for key, kind in _KINDS.items():
        if not isinstance(record, dict) or not isinstance(record.get(key), kind):
            raise ValueError(f"it has no {key}")
    if not {"model", "seed"} <= record["settings"].keys():
        raise ValueError("it has no model or seed")
    if not all(isinstance(value, int | float | None) for value in record["metrics"].values()):
        raise ValueError("a metric is no number")
    if missing := migrations.missing_keys(record, Record.__required_keys__):
        raise ValueError(f"it has no {min(missing)}")
    provenance_in(record.get("origins", []))
    return record


def provenance_in(stored: Any) -> tuple[Provenance, ...]:
    """Parses stored provenance, ignoring keys that a later release has added."""
    known = {field.name for field in dataclasses.fields(Provenance)}
    try:
        return tuple(
            Provenance(**{key: origin[key] for key in known & origin.keys()}) for origin in stored
        )
    except (AttributeError, TypeError):
        raise ValueError("an origin is incomplete") from None


def strict_json(value: Any) -> Any:
    """Replaces NaN and infinity, which JSON lacks, with None: a blank cell in the tables."""
    if isinstance(value, Mapping):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
