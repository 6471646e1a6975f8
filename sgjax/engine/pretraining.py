"""Frozen models that runs build on. Each is pretrained once in a sweep's directory."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from sgjax.config.identity import key, new_run
from sgjax.config.runs import FamilySpec, Result, Run
from sgjax.config.settings import static_part
from sgjax.engine import hosts
from sgjax.engine.experiment import Job
from sgjax.engine.task import Task, named_key
from sgjax.engine.trainer import Trainer
from sgjax.errors import UsageError
from sgjax.store import migrations
from sgjax.store.records import entry_of

BaseWeights = Callable[[type[Task], Any], Any]  # From the task and settings that pretrain them.

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class WithBase:
    """An executor that pretrains, and then trains. A run's record names its base's weights.

    Attributes:
        base_of: The settings that pretrain a run's base, or None if it needs none.
        trainer: That of the runs, given a way to the weights of their bases.
        metric: The column that gets a base's id_accuracy.
        shared: Whether all seeds have one base. Runs on two such are different conditions.
    """

    family: str
    task: type[Task]
    base_of: Callable[[Any], Any]
    trainer: Callable[[BaseWeights], Trainer]
    metric: str
    shared: bool

    def __call__(self, job: Job) -> Iterator[Result]:
        needs = {run.id: base for run in job.pending if (base := self.base_of(run.settings))}
        records = self._pretrained(list(dict.fromkeys(needs.values())), job) if needs else {}
        if job.costs is not None:
            yield from self.trainer(untrained)(job)
            return
        remedy = "Delete its file in checkpoints/pretraining, and it trains again."
        weights = {
            base: hosts.decide(functools.partial(job.checkpoints.load_run, record, remedy))
            for base, record in records.items()
        }
        for result in self.trainer(lambda task, base: weights[base])(job):
            if result.run.id in needs:
                record = records[needs[result.run.id]]
                place = {name: record[name] for name in ("run_id", "weights", "row")}
                notes = {**result.notes, "base": {**place, "shared": self.shared}}
                score = {self.metric: record["metrics"]["id_accuracy"]} if result.metrics else {}
                result = dataclasses.replace(
                    result, metrics={**result.metrics, **score}, notes=notes
                )
            yield result

    def _pretrained(self, bases: Sequence[Any], job: Job) -> dict[Any, Any]:
        """Their records are kept among the checkpoints, since they are no rows of the results."""
        spec = FamilySpec(name=self.family, settings=type(bases[0]), preset=lambda *_: {})
        runs, checkpoints = [new_run(spec, base) for base in bases], job.checkpoints

        def stored() -> dict[str, Any]:
            return {key(spec, record): record for record in checkpoints.bases()}

        def ids() -> list[str]:
            waves = checkpoints.waves()
            known = {key(spec, entry): entry["run_id"] for wave in waves for entry in wave.runs}
            known |= {name: record["run_id"] for name, record in stored().items()}
            unnamed = {name for wave in waves if not wave.runs for name in wave.run_ids}
            for run in runs:
                if (name := migrations.unfinished_id(spec, run)) in unnamed:
                    known.setdefault(run.id, name)
            return [known.get(run.id, run.id) for run in runs]

        finished = hosts.decide(stored)
        named = [Run(name, run.settings) for name, run in zip(hosts.decide(ids), runs, strict=True)]
        pending = [run for run, own in zip(named, runs, strict=True) if own.id not in finished]
        if pending and job.costs is None:
            _logger.info("Pretraining what the runs build on: %d to go.", len(pending))
        checkpoints.expect(entry_of(spec, run) for run in pending)
        options = dataclasses.replace(job.options, keep_steps=())
        quiet = dataclasses.replace(job, runs=named, pending=pending, options=options, watch=None)
        for result in Trainer(self.task)(quiet):
            if result.status != "done":
                raise UsageError(
                    f"The pretraining run {result.run.id} diverged. Choose a smaller model."
                )
            record = {**entry_of(spec, result.run), "metrics": result.metrics, **result.notes}
            hosts.decide(functools.partial(checkpoints.save_base, record))
        if job.costs is not None:
            return {}
        for run in named:
            checkpoints.release(run.id)
        finished = hosts.decide(stored)
        return {run.settings: finished[run.id] for run in runs}


def untrained(task: type[Task], settings: Any) -> Any:
    """Any weights will do for timing, tracing or compiling the runs that build on them."""
    return _initial(task, static_part(settings))


@functools.lru_cache(4)
def _initial(task: Any, static: Any) -> Any:
    return jax.jit(task(static).init)(named_key(0, "init"))
