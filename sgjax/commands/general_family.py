"""Stands in for a user's family whose script is not at hand. It is made from the records alone."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from sgjax.analysis.section import Section
from sgjax.config.runs import Result
from sgjax.config.settings import Settings, specs
from sgjax.engine.job import Job
from sgjax.engine.optim import NetworkSettings
from sgjax.engine.task import TrainingSettings
from sgjax.errors import UsageError
from sgjax.families import Family
from sgjax.seq2seq.settings import Seq2SeqSettings
from sgjax.store.merging import GENERAL_REPORT
from sgjax.store.records import Record
from sgjax.store.tables import Tables

# Each base class, and fields that show it. A stored run may lack those that came later.
_BASES: dict[type[Settings], set[str]] = {
    Seq2SeqSettings: {"teacher_forcing", "label_smoothing", "augment", "model_fields"},
    NetworkSettings: {"clip_norm", "warmup", "untraced_rates"},
    TrainingSettings: {"data_seed", "evaluations", "precision"},
    Settings: set(),
}
_MOST_METRICS = 4


def general_family(name: str, records: Sequence[Record]) -> Family:
    metrics = list(dict.fromkeys(metric for record in records for metric in record["metrics"]))
    return Family(
        name=name,
        title=name,
        settings=_settings(records),
        preset=lambda *_: {},
        execute=_refuse,
        revision=max(record["revision"] for record in records),
        headline=_headline(metrics),
        present=_present,
        report_folder=GENERAL_REPORT,
    )


def _settings(records: Sequence[Record]) -> type[Settings]:
    kinds: dict[str, Any] = {}
    for name, value in (item for record in records for item in record["settings"].items()):
        if value is not None or name not in kinds:
            kinds[name] = {list: tuple, type(None): str}.get(type(value), type(value))
    base = next(base for base, fields in _BASES.items() if fields <= kinds.keys())
    own = [(name, kind | None, None) for name, kind in kinds.items() if name not in specs(base)]
    made: Any = dataclasses.make_dataclass("StoredSettings", own, bases=(base,), frozen=True)
    made.__module__ = "types"  # It is none of sgjax's classes.
    return made


def _headline(metrics: Sequence[str]) -> list[str]:
    usual = [name for name in ("id_accuracy", "ood_accuracy") if name in metrics]
    return usual or list(metrics[:_MOST_METRICS])


def _present(tables: Tables) -> list[Section]:
    from sgjax.analysis import overview, thresholds  # They load matplotlib.

    headline = _headline([name for name in tables.metrics if name not in tables.measured])
    reference = "id_accuracy" if headline == ["id_accuracy", "ood_accuracy"] else None
    sections = [
        overview.against_setting(tables, knob, metric, reference, overview.file_name(metric))
        for knob in thresholds.knobs(tables)
        for metric in (headline[1:] if reference else headline)
    ]
    if in_curves := [name for name in headline if name in tables.details.get("curves", ())]:
        sections.append(overview.during_training(tables, in_curves))
    note = "These are general figures. The family's own are drawn by its script."
    return [*sections, Section("", findings=[note])]


def _refuse(job: Job) -> Iterator[Result]:
    raise UsageError("Only its own script can train this family. Run that.")
