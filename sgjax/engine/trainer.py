"""The executors that train. A family's `execute` is one of these, or any other function."""

import abc
import contextlib
import dataclasses
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from sgjax.arrays import PyTree
from sgjax.config.runs import Result, Run
from sgjax.config.settings import Settings, static_part, traced_values
from sgjax.engine import distributed, extending, scoring
from sgjax.engine.job import Executor, Job
from sgjax.engine.programs import Programs
from sgjax.engine.runner import Runner
from sgjax.engine.task import Task
from sgjax.errors import UsageError

BaseWeights = Callable[[type[Task], Any], PyTree]  # From the task and settings that pretrain them.

_logger = logging.getLogger(__name__)


class TrainingExecutor(abc.ABC):
    """An executor that can say what it trains, so that this can be timed, traced and loaded."""

    @abc.abstractmethod
    def __call__(self, job: Job) -> Iterator[Result]: ...

    @abc.abstractmethod
    def trainer_with(self, base: BaseWeights) -> "Trainer":
        """Returns the trainer of its runs.

        `base` supplies the frozen weights that they build on.
        """

    @abc.abstractmethod
    def stages(self, job: Job) -> Sequence[tuple["Trainer", Job]]:
        """Returns the trainers and jobs that it would run, in order, with untrained bases."""

    def trains(self, settings: Any) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class Trainer(TrainingExecutor):
    """Trains every run: pass `Trainer(MyTask)` as a family's `execute`.

    Attributes:
        shared: Stands in for the task's `load_shared`, where that needs more than the settings.
    """

    task: type[Task]
    shared: Callable[[Any], PyTree] | None = None

    def __call__(self, job: Job) -> Iterator[Result]:
        examples: list[Any] = list(
            {_condition(r.settings): r.settings for r in job.pending}.values()
        )
        for settings in examples:
            for warning in self.task.check(settings):
                job.warn(warning)
        self._check_observing(examples, job)
        to_score: list[Run] = [run for run in job.pending if run.id in job.trained]
        yield from scoring.results(self.task, self.shared, job, to_score)
        if (to_train := job.only(lambda run: run.id not in job.trained)).pending:
            if job.shorter:
                distributed.broadcast(
                    lambda: extending.start_from_shorter(self.task, self.shared, to_train)
                )
            with contextlib.closing(self.programs(to_train)) as programs:
                if count := programs.to_compile:
                    _logger.info("Programs to compile: %d.", count)
                yield from Runner(programs, to_train).results()

    def _check_observing(self, examples: Sequence[Any], job: Job) -> None:
        longest = max((settings.steps for settings in examples), default=None)
        listed = {part for settings in examples for part in settings.evaluate_at if part.isdigit()}
        for flag, steps in {"keep_steps": job.options.keep_steps, "evaluate_at": listed}.items():
            if longest and max(map(int, steps), default=0) > longest:
                job.warn(f"--{flag} goes past the last step, which is {longest}.")
        for settings in examples:
            is_recorded = getattr(settings, "patience_at", None)
            if settings.evaluate_at and not is_recorded and self.task(settings).early_stopping():
                raise UsageError(
                    "This task stops early by a rule of its own, so --evaluate_at would change its "
                    "runs. Give --evaluations."
                )

    def programs(self, job: Job) -> Programs:
        return Programs(self.task, self.shared, job)

    def trainer_with(self, base: BaseWeights) -> "Trainer":
        return self

    def stages(self, job: Job) -> Sequence[tuple["Trainer", Job]]:
        return [(self, job)]


def _condition(settings: Settings) -> Hashable:
    """Equal for runs that differ only in traced numbers, and so need only one check."""
    texts = [value for value in traced_values(settings).values() if isinstance(value, str | tuple)]
    return static_part(settings), *texts


@dataclasses.dataclass(frozen=True)
class TrainSome(TrainingExecutor):
    """Trains the runs whose settings `needs_training` accepts. `otherwise` gets the rest."""

    trainer: Trainer
    needs_training: Callable[[Any], bool]
    otherwise: Executor

    def __call__(self, job: Job) -> Iterator[Result]:
        yield from self.otherwise(job.only(lambda run: not self.needs_training(run.settings)))
        for trainer, part in self.stages(job):
            yield from trainer(part)

    def trainer_with(self, base: BaseWeights) -> Trainer:
        return self.trainer

    def trains(self, settings: Any) -> bool:
        return self.needs_training(settings)

    def stages(self, job: Job) -> Sequence[tuple[Trainer, Job]]:
        return [(self.trainer, job.only(lambda run: self.needs_training(run.settings)))]
