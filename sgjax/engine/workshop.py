"""One host's cohorts and programs: made once, ahead of need, and dropped when they are done."""

import concurrent.futures
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax

from sgjax.engine import step
from sgjax.engine.cohort import FAMILY_CODE, Cohort, kin_of
from sgjax.engine.layout import Layout
from sgjax.engine.program import Compiler, Program
from sgjax.engine.task import Task

# A CPU device runs the programs of several threads at once, and holds up to 32 unfinished.
_CORES_TO_A_PROGRAM = 8


class Workshop:
    """`examples` has one run's settings for each cohort, which is known by its place there."""

    def __init__(
        self,
        task: type[Task],
        examples: Sequence[Any],
        shared: Callable[[Any], Any] | None = None,
        deterministic: bool = False,
    ) -> None:
        self._task, self._examples, self._shared = task, examples, shared
        self._kin = [kin_of(example) for example in examples]
        self._compiler = Compiler(deterministic)
        self._tracer = concurrent.futures.ThreadPoolExecutor(1, "sgjax-trace")
        self._cohorts: dict[int, Cohort] = {}
        self._programs: dict[int, dict[tuple[Layout, int], concurrent.futures.Future]] = {}
        self._unfinished = set(range(len(examples)))
        self._lock = threading.Lock()

    def cohort(self, number: int) -> Cohort:
        with FAMILY_CODE:
            if number not in self._cohorts:
                pairs = zip(self._examples, self._kin, strict=True)
                alike = [example for example, kin in pairs if kin == self._kin[number]]
                chunk = step.chunk_length(
                    [step.evaluation_steps(run.steps, run.evaluations) for run in alike]
                )
                example = self._examples[number]
                self._cohorts[number] = Cohort(self._task, example, self._shared, chunk)
            return self._cohorts[number]

    def program(
        self, number: int, layout: Layout, device: int
    ) -> "concurrent.futures.Future[Program]":
        """For this host's `device`. A CPU's cores share it, on a device that its cohort names.

        The compilation cache knows a program by its device too, so chance must not choose that.
        """
        if layout.platform == "cpu":
            first = device - device % _CORES_TO_A_PROGRAM
            group = range(jax.local_device_count())[first : first + _CORES_TO_A_PROGRAM]
            device = group[self._kin.index(self._kin[number]) % len(group)]
        with self._lock:
            programs = self._programs.setdefault(number, {})
            if (layout, device) not in programs:
                programs[layout, device] = self._tracer.submit(self._trace, number, layout, device)
            return programs[layout, device]

    def finish(self, number: int) -> None:
        """Frees what only this cohort needed."""
        with self._lock:
            self._programs.pop(number, None)
            self._cohorts.pop(number, None)
            self._unfinished.discard(number)
            if all(self._kin[other] != self._kin[number] for other in self._unfinished):
                self._compiler.forget(self._kin[number])

    def close(self) -> None:
        self._tracer.shutdown(wait=False, cancel_futures=True)
        self._compiler.close()

    def _trace(self, number: int, layout: Layout, device: int) -> Program:
        return self._compiler.program(self.cohort(number), layout, jax.local_devices()[device])
