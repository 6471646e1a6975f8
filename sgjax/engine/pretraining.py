"""Frozen models that runs build on. Each is pretrained once in a sweep's directory."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from sgjax.arrays import PyTree
from sgjax.config.identity import key, new_run
from sgjax.config.runs import FamilySpec, Result, Run
from sgjax.config.settings import Settings, static_part
from sgjax.engine import distributed
from sgjax.engine.job import Job
from sgjax.engine.task import Task, named_key
from sgjax.engine.trainer import BaseWeights, Trainer, TrainingExecutor
from sgjax.errors import UsageError
from sgjax.store import migrations
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.records import entry_of

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class WithBase(TrainingExecutor):
    """An executor that pretrains, and then trains. A run's record names its base's weights.

    A base's own record is kept among the checkpoints, since it is no row of the results.

    Attributes:
        base_of: The settings that pretrain a run's base, or None if it needs none.
        trainer: That of the runs, given a way to the weights of their bases.
        metric: The column that gets a base's id_accuracy.
        shared: Whether all seeds have one base. Runs on two such are different conditions.
    """

    family: str
    task: type[Task]
    base_of: Callable[[Any], Settings | None]
    trainer: Callable[[BaseWeights], Trainer]
    metric: str
    shared: bool

    def __call__(self, job: Job) -> Iterator[Result]:
        self.pretrain(job)
        remedy = "Delete its file in checkpoints/pretraining, and it trains again."
        records = {}
        weights = {}
        stored = distributed.broadcast(lambda: self._stored(job))
        for base, run in self._bases(job.pending).items():
            records[base] = record = stored[run.id]
            load = functools.partial(job.checkpoints.load_run, record, remedy)
            weights[base] = distributed.broadcast(load)
        for result in self.trainer(lambda task, base: weights[base])(job):
            if needed := self.base_of(result.run.settings):
                record = records[needed]
                place = {name: record[name] for name in ("run_id", "weights", "row")}
                notes = {**result.notes, "base": {**place, "shared": self.shared}}
                score = {self.metric: record["metrics"]["id_accuracy"]} if result.metrics else {}
                metrics = {**result.metrics, **score}
                result = dataclasses.replace(result, metrics=metrics, notes=notes)
            yield result

    def trainer_with(self, base: BaseWeights) -> Trainer:
        return self.trainer(base)

    def stages(self, job: Job) -> Sequence[tuple[Trainer, Job]]:
        return [(Trainer(self.task), self._pretraining(job)), (self.trainer(untrained), job)]

    def pretrain(self, job: Job) -> None:
        """Trains the bases that the pending runs need and the directory lacks."""
        if not (own := self._pretraining(job)).pending:
            return
        _logger.info("Pretraining what the runs build on: %d to go.", len(own.pending))
        spec = self._spec(own.pending[0].settings)
        checkpoints = job.checkpoints
        checkpoints.expect(entry_of(spec, run) for run in own.pending)
        for result in Trainer(self.task)(own):
            if result.status != "done":
                raise UsageError(
                    f"The pretraining run {result.run.id} diverged. Choose a smaller model."
                )
            record = {**entry_of(spec, result.run), "metrics": result.metrics, **result.notes}
            checkpoints.save_base(record)
            checkpoints.release(result.run.id)

    def lacking_a_base(self, job: Job) -> list[Run]:
        """One pending run for each base that the directory lacks."""
        missing = {run.settings for run in self._pretraining(job).pending}
        by_base = {self.base_of(run.settings): run for run in job.pending}
        return [run for base, run in by_base.items() if base in missing]

    def _pretraining(self, job: Job) -> Job:
        bases = list(self._bases(job.pending).values())
        stored = distributed.broadcast(lambda: list(self._stored(job)))
        ids = distributed.broadcast(lambda: [self._id(run, job.checkpoints) for run in bases])
        runs = {base.id: Run(name, base.settings) for name, base in zip(ids, bases, strict=True)}
        pending = [run for base_key, run in runs.items() if base_key not in stored]
        options = dataclasses.replace(job.options, keep_steps=(), keeps_evaluations=False)
        return dataclasses.replace(
            job, runs=list(runs.values()), pending=pending, options=options, watch=None, shorter={}
        )

    def _bases(self, runs: Sequence[Run]) -> dict[Settings, Run]:
        needed = filter(None, (self.base_of(run.settings) for run in runs))
        return {base: new_run(self._spec(base), base) for base in dict.fromkeys(needed)}

    def _stored(self, job: Job) -> dict[str, Any]:
        """The directory's bases, by key."""
        example = next(iter(self._bases(job.pending)), None)
        found = job.checkpoints.bases() if example else []
        return {key(self._spec(example), record): record for record in found}

    def _id(self, base: Run, checkpoints: Checkpoints) -> str:
        """The id under which an unfinished wave has the base, or else its key."""
        spec = self._spec(base.settings)
        waves = checkpoints.waves()
        for wave in waves:
            for entry in wave.runs:
                if key(spec, entry) == base.id:
                    return entry["run_id"]
        return migrations.unfinished_id(spec, base, migrations.bare_ids(waves)) or base.id

    def _spec(self, base: Settings | None) -> FamilySpec:
        kind: Any = type(base)
        return FamilySpec(name=self.family, settings=kind, preset=lambda *_: {})


def untrained(task: type[Task], settings: Settings) -> PyTree:
    """Returns initial weights that stand in for a base when timing, tracing or compiling."""
    return _initial(task, static_part(settings))


@functools.lru_cache(4)
def _initial(task: Any, static: Settings) -> PyTree:
    return jax.jit(task(static).init)(named_key(0, "init"))
