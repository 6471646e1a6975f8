"""The record of a finished run, from which every table derives."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from sgjax import stamps
from sgjax.engine.experiment import Experiment, Result
from sgjax.engine.grid import run_id
from sgjax.engine.settings import from_record
from sgjax.origins import Origin


class Record(TypedDict):
    run_id: str
    revision: int
    stamps: NotRequired[list[str]]
    command: int  # Its number in the manifest.
    origins: NotRequired[list[dict[str, Any]]]
    status: str
    settings: dict[str, Any]
    metrics: dict[str, float | None]
    notes: dict[str, Any]
    tables: dict[str, list[dict[str, Any]]]


_KINDS = {"run_id": str, "revision": int, "command": int, "status": str} | dict.fromkeys(
    ("settings", "metrics", "notes", "tables"), dict
)


def record_of(experiment: Experiment, result: Result, command: int) -> Record:
    settings = dataclasses.asdict(result.run.settings)
    record = {
        "run_id": result.run.id,
        "revision": experiment.revision,
        "stamps": stamps.of(settings),
        "command": command,
        "origins": list(map(dataclasses.asdict, result.run.origins)),
        "status": result.status,
        "settings": settings,
        "metrics": result.metrics,
        "notes": result.notes,
        "tables": result.tables,
    }
    return _strict_json(record)


def check(record: Any) -> Record:
    """Raises a ValueError that says what a record lacks."""
    for key, kind in _KINDS.items():
        if not isinstance(record, dict) or not isinstance(record.get(key), kind):
            raise ValueError(f"it has no {key}")
    if not {"model", "seed"} <= record["settings"].keys():
        raise ValueError("it has no model or seed")
    if not all(isinstance(value, int | float | None) for value in record["metrics"].values()):
        raise ValueError("a metric is no number")
    origins_in(record.get("origins", []))
    return record


def origins_in(stored: Any) -> tuple[Origin, ...]:
    """Keys that a later release has added are passed over."""
    known = {field.name for field in dataclasses.fields(Origin)}
    try:
        return tuple(Origin(**{key: one[key] for key in known & one.keys()}) for one in stored)
    except (AttributeError, TypeError):
        raise ValueError("an origin is incomplete") from None


def belongs(record: Record, experiment: Experiment) -> bool:
    """A run's id hashes its family's name, so a record can say whose it is."""
    as_then = dataclasses.replace(experiment, revision=record["revision"])
    try:
        return record["run_id"] == run_id(
            as_then, from_record(as_then.settings, record["settings"])
        )
    except (TypeError, ValueError):  # Another family's setting of that name has another type.
        return False


def _strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null, and a blank cell in the tables."""
    if isinstance(value, Mapping):
        return {key: _strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
