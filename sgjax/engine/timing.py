"""Times a few steps of a sweep, to say beforehand how long all of it would take."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from sgjax.config.settings import Settings, specs
from sgjax.engine import runtime
from sgjax.engine.cohort import LENGTHS
from sgjax.engine.job import Job
from sgjax.engine.programs import Programs
from sgjax.engine.runner import worker_meshes
from sgjax.engine.trainer import Trainer
from sgjax.engine.wave import Wave

_MOST_TIMED = 6  # Programs. With more, cohorts that differ only in their data share a timing.
_CHUNK, _SECONDS, _LONG_CALL = 4, 1.0, 20.0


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


def costs(trainer: Trainer, job: Job) -> list[Cost]:
    """Estimates each cohort's cost by timing a few steps. Writes nothing."""
    programs = trainer.programs(job)
    examples: list[Any] = [runs[0].settings for runs in programs.cohorts]
    few = len(set(programs.keys)) <= _MOST_TIMED
    timed: dict[Hashable, tuple[float, float, float]] = {}
    found = []
    for cohort, settings in enumerate(examples):
        trainer.task.check(settings)
        key = programs.keys[cohort] if few else _network_of(settings)
        if is_new := key not in timed:
            timed[key] = _time(programs, cohort, job)
        start, step, evaluation = timed[key]
        seconds = settings.steps * step + len(settings.evaluation_steps()) * evaluation
        run_ids = [run.id for run in programs.cohorts[cohort]]
        compiling = start if is_new or not few else 0
        found.append(Cost(run_ids, seconds, compiling, few or is_new))
    return found


def _network_of(settings: Settings) -> Hashable:
    sizes = (s.name for s in specs(type(settings)).values() if s.hyperparameter and not s.traced)
    return tuple(getattr(settings, n) for n in ("model", "precision", *sizes) if n not in LENGTHS)


def _time(programs: Programs, cohort: int, job: Job) -> tuple[float, float, float]:
    """Returns the seconds to compile, and the device-seconds of a run's step and evaluation."""
    machine = runtime.machine()
    layout, mesh = programs.layout(cohort, machine), worker_meshes(machine, job.options)[0]
    runs, began = programs.cohorts[cohort][: layout.rows], time.perf_counter()
    program = job.compiler.program(programs.load(cohort, _CHUNK), layout, mesh)
    for function in program.functions.values():
        function.compiled.result()
    wave = Wave(program, runs)
    start = time.perf_counter() - began
    chunk, evaluation = (_repeated(c) * layout.devices / len(runs) for c in wave.timed_calls())
    programs.release(cohort, layout)
    return start, chunk / _CHUNK, evaluation


def _repeated(work: Callable[[], object]) -> float:
    """Returns the mean seconds of `work`. The first call is a warm-up, unless it is very long."""

    def timed() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    if (first := timed()) >= _LONG_CALL:
        return first
    seconds = [timed()]
    while sum(seconds) < _SECONDS:
        seconds.append(timed())
    return sum(seconds) / len(seconds)


def total_seconds(found: Sequence[Cost]) -> float:
    """Estimates the wall time with every device busy, and no less than the longest run."""
    work = sum(len(cost.run_ids) * cost.seconds for cost in found) / runtime.machine().devices
    longest = max((cost.seconds for cost in found), default=0)
    compiling = [0, *(cost.compiling for cost in found)]  # The rest compile while the first trains.
    return max(max(work, longest) + max(compiling), sum(compiling))


def in_words(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{float(f'{seconds / size:.2g}'):,g} {unit}"
    return f"{float(f'{seconds:.2g}'):g} seconds"
