"""The contract of an executor: a job of runs goes in, and each run's result comes out."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

from etils import epath

from sgjax.config.options import Options
from sgjax.config.runs import FamilySpec, Result, Row, Run
from sgjax.engine.compile import Compiler
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.progress import Writer
from sgjax.store.records import Record

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    """What is asked of an executor: a result for each pending run, in any order.

    Attributes:
        runs: All that the command has asked for, finished ones too.
        trained: For a pending run that only needs scoring, the record of the run with its weights.
        shorter: For a pending run that may go on from one with fewer steps, that one's record.
        progress: Tells other processes how far each run is.
        watch: Process 0 calls it often, with the curves so far of the runs whose curves have grown.
    """

    runs: Sequence[Run]
    pending: Sequence[Run]
    options: Options
    checkpoints: Checkpoints
    directory: epath.Path
    compiler: Compiler
    watch: Callable[[Mapping[str, Sequence[Row]]], None] | None = None
    trained: Mapping[str, Record] = dataclasses.field(default_factory=dict)
    shorter: Mapping[str, Record] = dataclasses.field(default_factory=dict)
    progress: Writer | None = None
    warnings: set[str] = dataclasses.field(default_factory=set)

    def warn(self, message: str) -> None:
        """Logs once for each command, however many rounds that has."""
        if message not in self.warnings:
            self.warnings.add(message)
            _logger.warning(message)

    def only(self, wanted: Callable[[Run], bool]) -> "Job":
        return dataclasses.replace(self, pending=list(filter(wanted, self.pending)))


Executor = Callable[[Job], Iterator[Result]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(FamilySpec):
    """What the engine needs to sweep something.

    Attributes:
        execute: Turns runs into results: `Trainer(task)`, or any other function. Each result is
            stored before the next is asked for.
        options: The Options subclass, if its execution has flags of its own.
    """

    execute: Executor
    options: type[Options] = Options
