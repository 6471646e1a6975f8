"""The sweep's contract: a grid of runs goes in, and each run's named tables come out."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from sgjax.config.options import Options
from sgjax.config.runs import FamilySpec, Result, Row, Run
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.records import Record


class Cost(NamedTuple):
    """What a cohort would take, in seconds.

    Attributes:
        seconds: Of one device, for each run.
        timed: False if a cohort of the same network on other data stood in for it.
    """

    run_ids: Sequence[str]
    seconds: float
    compiling: float
    timed: bool


@dataclasses.dataclass(frozen=True)
class Job:
    """What is asked of an executor: a result for each pending run, in any order.

    Attributes:
        trained: For a pending run that only needs scoring, the record of the run with its weights.
        kept: If more jobs will follow, where an executor may leave things for them. Each is
            closed when the sweep is.
        costs: If it is a list, the job is only to be timed, and nothing trained or written.
        watch: Process 0 calls it often, with the curves so far of the runs whose curves have grown.
    """

    runs: Sequence[Run]
    pending: Sequence[Run]
    options: Options
    checkpoints: Checkpoints
    directory: epath.Path
    kept: dict[Any, Any] | None = None
    costs: list[Cost] | None = None
    watch: Callable[[Mapping[str, Sequence[Row]]], None] | None = None
    trained: Mapping[str, Record] = dataclasses.field(default_factory=dict)

    def split(self, belongs: Callable[[Any], bool]) -> tuple["Job", "Job"]:
        """The job of the runs whose settings belong, and that of the rest, for two executors."""
        first = [run for run in self.pending if belongs(run.settings)]
        rest = [run for run in self.pending if not belongs(run.settings)]
        return dataclasses.replace(self, pending=first), dataclasses.replace(self, pending=rest)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(FamilySpec):
    """What the engine needs to sweep something.

    Attributes:
        execute: Turns runs into results: `Trainer(task)`, or any other function. Each result is
            stored before the next is asked for.
        options: The Options subclass, if its execution has flags of its own.
    """

    execute: Callable[[Job], Iterator[Result]]
    options: type[Options] = Options
