"""One host's cohorts and programs: made once, ahead of need, and dropped when they are done."""

import concurrent.futures
import threading
from collections.abc import Callable, Hashable, Sequence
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
    """`examples` has one run's settings for each cohort, which is known by its place there.

    `whole_sweep` has those of every run, finished ones too, so that a resumed sweep compiles as it
    did. A `compiler` that is lent keeps its programs for the next workshop.
    """

    def __init__(
        self,
        task: type[Task],
        examples: Sequence[Any],
        shared: Callable[[Any], Any] | None = None,
        deterministic: bool = False,
        whole_sweep: Sequence[Any] = (),
        compiler: Compiler | None = None,
    ) -> None:
        self._task, self._examples, self._shared = task, examples, shared
        self._kin = [kin_of(example) for example in examples]
        self._relatives: dict[Hashable, list[Any]] = {}
        for settings in (*whole_sweep, *examples):
            self._relatives.setdefault(kin_of(settings), []).append(settings)
        self._compiler, self._lent = compiler or Compiler(deterministic), compiler is not None
        self._tracer = concurrent.futures.ThreadPoolExecutor(1, "sgjax-trace")
        self._cohorts: dict[int, Cohort] = {}
        self._programs: dict[int, dict[tuple[Layout, int], concurrent.futures.Future]] = {}
        self._unfinished = set(range(len(examples)))
        self._lock = threading.Lock()

    def cohort(self, number: int) -> Cohort:
        with FAMILY_CODE:
            if number not in self._cohorts:
                relatives = self._relatives[self._kin[number]]
                lengths = {(settings.steps, settings.evaluations) for settings in relatives}
                chunk = step.chunk_length([step.evaluation_steps(*length) for length in lengths])
                example = self._examples[number]
                self._cohorts[number] = Cohort(self._task, example, self._shared, chunk, relatives)
            return self._cohorts[number]

    def bytes_per_run(self, number: int) -> "concurrent.futures.Future[int]":
        return self._tracer.submit(lambda: self.cohort(number).bytes_per_run())

    def program(
        self, number: int, layout: Layout, device: int
    ) -> "concurrent.futures.Future[Program]":
        """For this host's `device`. A CPU's cores share it, on a device that its cohort names.

        The compilation cache knows a program by its device too, so chance must not choose that.
        """
        if layout.platform == "cpu":
            first = device - device % _CORES_TO_A_PROGRAM
            group = range(jax.local_device_count())[first : first + _CORES_TO_A_PROGRAM]
            device = group[list(self._relatives).index(self._kin[number]) % len(group)]
        with self._lock:
            programs = self._programs.setdefault(number, {})
            if (layout, device) not in programs:
                programs[layout, device] = self._tracer.submit(self._trace, number, layout, device)
            return programs[layout, device]

    def discard(self, number: int, layout: Layout) -> None:
        """Frees the programs of a layout that does not fit, and their copies of shared arrays."""
        with self._lock:
            programs = self._programs.get(number, {})
            for key in [key for key in programs if key[0] == layout]:
                del programs[key]

    def finish(self, number: int) -> None:
        """Frees what only this cohort needed."""
        with self._lock:
            self._programs.pop(number, None)
            self._cohorts.pop(number, None)
            self._unfinished.discard(number)
            needed = {self._kin[other] for other in self._unfinished}
            if not self._lent and self._kin[number] not in needed:
                self._compiler.forget(self._kin[number])

    def close(self) -> None:
        self._tracer.shutdown(wait=False, cancel_futures=True)
        if not self._lent:
            self._compiler.close()

    def _trace(self, number: int, layout: Layout, device: int) -> Program:
        return self._compiler.program(self.cohort(number), layout, jax.local_devices()[device])
