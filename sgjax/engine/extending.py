"""Lets a run go on from the last state of a shorter one, where a fresh run would get there too.

That state becomes a checkpoint of the longer run, which then resumes as it would after a stop.
"""

import collections
import dataclasses
import functools
import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sgjax import precision
from sgjax.arrays import PyTree
from sgjax.config.identity import Identity, identity_of, key
from sgjax.config.inputs import digest
from sgjax.config.runs import FamilySpec, Row, Run
from sgjax.config.settings import static_part
from sgjax.engine import jaxprs, observing, traces
from sgjax.engine.cohort import FAMILY_CODE, Cohort, own_shape
from sgjax.engine.job import Job
from sgjax.engine.task import Task
from sgjax.store.checkpoints import LAST_STATE, SavedWave
from sgjax.store.records import Record, trained_as

_logger = logging.getLogger(__name__)


def shorter_runs(
    family: FamilySpec, records: Sequence[Record], pending: Sequence[Run]
) -> dict[str, Record]:
    """By the id of a new run, the longest finished one that differs only in having fewer steps."""
    by_settings: dict[Hashable, list[Record]] = collections.defaultdict(list)
    for record in records:
        if record["status"] == "done" and LAST_STATE in record["notes"]:
            by_settings[_apart_from_steps(family, record)].append(record)
    finished = {record["run_id"] for record in records}
    found = {}
    for run in (run for run in pending if by_settings and run.id not in finished):
        own = identity_of(family, run.settings, run.inputs)
        alike = by_settings[_apart_from_steps(family, own)]
        if shorter := [one for one in alike if _steps(one) < _steps(own)]:
            found[run.id] = max(shorter, key=_steps)
    return found


def _steps(run: Identity) -> int:
    return run["settings"]["steps"]


def _apart_from_steps(family: FamilySpec, run: Identity) -> Hashable:
    """A stream's digest follows its length, so inputs are told apart by their versions."""
    settings = run["settings"] | {"steps": None, "evaluations": None}
    versions = sorted((kind, own["name"], own["version"]) for kind, own in run["inputs"].items())
    return key(family, {**run, "settings": settings, "inputs": {}}), *versions


def start_from_shorter(task: type[Task], shared: Callable[[Any], PyTree] | None, job: Job) -> None:
    """Saves a checkpoint for each pending run that can go on from its `job.shorter`."""
    begun = job.checkpoints.latest(job.shorter)
    digests = _Digests(task, shared)
    groups: dict[Hashable, list[Run]] = collections.defaultdict(list)
    for run in (run for run in job.pending if run.id in job.shorter and run.id not in begun):
        record = job.shorter[run.id]
        if obstacle := _obstacle(run, record, job, digests):
            job.warn(f"Some runs cannot go on from their shorter ones, and start anew: {obstacle}.")
        else:
            groups[record["notes"][LAST_STATE]["weights"], static_part(run.settings)].append(run)
    for runs in groups.values():
        _save_as_checkpoint(runs, job)
    if count := sum(map(len, groups.values())):
        _logger.info("%d runs go on from the last state of a shorter one.", count)


def _obstacle(run: Run, record: Record, job: Job, digests: "_Digests") -> str | None:
    settings: Any = run.settings
    reached = _steps(record)
    if not job.checkpoints.has_weights(record["notes"][LAST_STATE]):
        return "the last states of those are missing"
    if trained_as(record) != record["run_id"]:  # Its last state has that run's curve.
        return "those were only scored, from weights that were trained with other tests"
    kept = job.checkpoints.steps_with_weights(record)
    curve = _curve(settings, record["tables"]["curves"])
    if observing.lacking(settings, job.options, curve, kept, reached):
        return "those lack steps that --evaluate_at, --keep_steps or --measure asks for"
    if digests.of(settings) != digests.of(dataclasses.replace(settings, steps=reached)):
        return "their training depends on --steps, as it does if a longer stream has larger batches"
    return None


def _curve(settings: Any, rows: Sequence[Row]) -> list[Any]:
    """Without the shorter run's last evaluation, if that is all that a fresh run would not have."""
    *earlier, last = (row["step"] for row in rows)
    own = [step for step in settings.evaluation_steps() if step <= last]
    return list(rows[:-1] if own == earlier else rows)


def _save_as_checkpoint(runs: Sequence[Run], job: Job) -> None:
    """Their shorter runs were one wave."""
    checkpoints = job.checkpoints
    records = [job.shorter[run.id] for run in runs]
    places = [record["notes"][LAST_STATE] for record in records]
    about = checkpoints.load_description(places[0])
    states = [checkpoints.load_run(place, "Restore them, or remove that run.") for place in places]
    reached = _steps(records[0])
    for run, record in zip(runs, records, strict=True):
        for step in checkpoints.steps_with_weights(record)[:-1]:
            checkpoints.note_kept(run.id, step, checkpoints.kept(trained_as(record), step))
    curves = [
        _curve(run.settings, about["curves"][place["row"]])
        for run, place in zip(runs, places, strict=True)
    ]
    for run, record, curve in zip(runs, records, curves, strict=True):
        if reached in observing.steps_to_keep(job.options, [row["step"] for row in curve]):
            checkpoints.note_kept(run.id, reached, record["notes"])
    wave = SavedWave([run.id for run in runs], reached, about["layout"], curves)
    checkpoints.save_state(wave, jax.tree.map(lambda *rows: np.stack(rows), *states))


class _Digests:
    """Of what a run's start and steps compute, from all that they read."""

    def __init__(self, task: type[Task], shared: Callable[[Any], PyTree] | None) -> None:
        self._task, self._shared = task, shared
        self._traced: dict[Hashable, tuple[Cohort, Any, PyTree]] = {}

    def of(self, settings: Any) -> str:
        with FAMILY_CODE:
            cohort, jaxpr, shapes = self._trace(settings)
            of_run = jax.tree.leaves(cohort.arguments_of(settings))
        others = map(str, range(len(jaxpr.in_avals) - len(of_run)))
        outputs = jaxprs.Hasher().outputs(jaxpr, [*map(jaxprs.of_array, of_run), *others])
        of_training, *_ = jax.tree.unflatten(jax.tree.structure(shapes), outputs)
        return digest(jax.tree.leaves(of_training))

    def _trace(self, settings: Any) -> tuple[Cohort, Any, Mapping]:
        key = static_part(settings), own_shape(self._task, settings)
        if key not in self._traced:
            cohort = Cohort(self._task, settings, self._shared)
            function = functools.partial(traces.computed, cohort, False)
            with precision.policy(settings.precision):
                trace = jax.make_jaxpr(function, return_shape=True)
                self._traced[key] = (
                    cohort,
                    *trace(cohort.arguments_of(), cohort.shared, np.int32(0)),
                )
        return self._traced[key]
