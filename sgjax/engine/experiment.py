"""The sweep's contract: a grid of runs goes in, and each run's named tables come out."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sgjax.engine.options import Options
from sgjax.engine.settings import Settings
from sgjax.origins import Origin

if TYPE_CHECKING:
    from etils import epath

    from sgjax.engine.checkpoints import Checkpoints

PRESETS = ("smoke", "quick", "paper")

Row = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Run:
    """One point of the grid."""

    id: str
    settings: Settings
    origins: Sequence[Origin] = dataclasses.field(default=(), compare=False)


@dataclasses.dataclass(frozen=True)
class Result:
    """What a finished run leaves behind. All of it must be plain JSON values.

    Attributes:
        metrics: Its columns of results.csv.
        tables: Its rows of other tables, each of which becomes `<name>.csv`.
        status: "done" or "diverged".
        notes: Stored with the record but not tabulated, such as where the weights lie.
    """

    run: Run
    metrics: Row
    tables: Mapping[str, Sequence[Row]] = dataclasses.field(default_factory=dict)
    status: str = "done"
    notes: Row = dataclasses.field(default_factory=dict)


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

    def split(self, belongs: Callable[[Any], bool]) -> tuple[Job, Job]:
        """The job of the runs whose settings belong, and that of the rest, for two executors."""
        first = [run for run in self.pending if belongs(run.settings)]
        rest = [run for run in self.pending if not belongs(run.settings)]
        return dataclasses.replace(self, pending=first), dataclasses.replace(self, pending=rest)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment:
    """What the engine needs to sweep something.

    Attributes:
        name: Names the default directory, and enters every run id.
        settings: The Settings subclass.
        preset: Maps a preset's name and the settings chosen so far to values for the others,
            by field name. A list is swept, and the preset is asked again for each of its values.
        execute: Turns runs into results: `Trainer(task)`, or any other function. Each result is
            stored before the next is asked for.
        revision: Raise it when a fix changes results, so that old runs are not reused.
        options: The Options subclass, if its execution has flags of its own.
    """

    name: str
    settings: type[Settings]
    preset: Callable[[str, Any], Mapping[str, Any]]
    execute: Callable[[Job], Iterator[Result]]
    revision: int = 1
    options: type[Options] = Options
