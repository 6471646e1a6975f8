"""Times a few steps of a sweep, to say beforehand how long all of it would take."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax

from sgjax.config.runs import Run
from sgjax.config.settings import Settings, specs
from sgjax.engine import runtime
from sgjax.engine.cohort import LENGTHS, Cohort, kin_of
from sgjax.engine.experiment import Cost, Job
from sgjax.engine.program import Compiler
from sgjax.engine.task import Task
from sgjax.engine.wave import Wave

_MOST_TIMED = 6  # Programs. With more, cohorts that differ only in their data share a timing.
_CHUNK, _SECONDS, _LONG_CALL = 4, 1.0, 20.0


def costs(
    task: type[Task], shared: Callable[[Any], Any] | None, job: Job, queues: Sequence[Sequence[Run]]
) -> list[Cost]:
    """One for each cohort. Nothing is written."""
    examples: list[Any] = [queue[0].settings for queue in queues]
    few = len(set(map(kin_of, examples))) <= _MOST_TIMED
    timed: dict[Any, tuple[float, float, float]] = {}
    found = []
    for queue, settings in zip(queues, examples, strict=True):
        key = kin_of(settings) if few else _network_of(settings)
        is_new = key not in timed
        if is_new:
            timed[key] = _time(Cohort(task, settings, shared, _CHUNK), job, queue)
        start, step, evaluation = timed[key]
        each = settings.steps * step + settings.evaluations * evaluation
        found.append(
            Cost([run.id for run in queue], each, start * (is_new or not few), few or is_new)
        )
    return found


def _network_of(settings: Settings) -> Hashable:
    sizes = (s.name for s in specs(type(settings)).values() if s.hyperparameter and not s.traced)
    return tuple(getattr(settings, n) for n in ("model", "precision", *sizes) if n not in LENGTHS)


def _time(cohort: Cohort, job: Job, runs: Sequence[Run]) -> tuple[float, float, float]:
    """Seconds to compile, and those of one device that a run's step and its evaluation take."""
    counts = len(runs), len(job.pending)
    layout = runtime.machine().layout(*counts, job.options.parallel, cohort.bytes_per_run)
    compiler, began = Compiler(job.options.deterministic), time.perf_counter()
    try:
        program = compiler.program(cohort, layout, jax.local_devices()[0])
        wave = Wave(program, runs[: layout.width])
        for function in program.functions.values():
            function.compiled.result()
        start = time.perf_counter() - began
        chunk, evaluation = (_repeated(work) / layout.width for work in wave.rehearsals())
    finally:
        compiler.close()
    return start, chunk / _CHUNK, evaluation


def _repeated(work: Callable[[], None]) -> float:
    """The first call also waits for data and memory, so it counts only if it is very long."""
    seconds: list[float] = []
    while sum(seconds[1:]) < _SECONDS and sum(seconds[:1]) < _LONG_CALL:
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return sum(seconds[1:]) / len(seconds[1:]) if seconds[1:] else seconds[0]


def total_seconds(found: Sequence[Cost]) -> float:
    """With every device busy, but no less than the longest run takes."""
    work = sum(len(cost.run_ids) * cost.seconds for cost in found) / runtime.machine().devices
    longest = max((cost.seconds for cost in found), default=0)
    compiling = [0, *(cost.compiling for cost in found)]  # The rest compile while the first trains.
    return max(max(work, longest) + max(compiling), sum(compiling))


def in_words(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{float(f'{seconds / size:.2g}'):,g} {unit}"
    return f"{float(f'{seconds:.2g}'):g} seconds"
