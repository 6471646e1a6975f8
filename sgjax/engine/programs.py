"""A job's cohorts and their programs: made once, in the background, and freed when done."""

import collections
import functools
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from jax.sharding import Mesh

from sgjax.arrays import PyTree
from sgjax.config import grid
from sgjax.engine.cohort import Cohort, program_key
from sgjax.engine.compile import Program
from sgjax.engine.job import Job
from sgjax.engine.plan import Layout, Machine
from sgjax.engine.task import Task


class Programs:
    """Traces and caches each cohort's programs. A cohort is known by its index in `cohorts`.

    Attributes:
        cohorts: The pending runs, seed by seed, so that a sweep stopped early has full curves.
    """

    def __init__(self, task: type[Task], shared: Callable[[Any], PyTree] | None, job: Job) -> None:
        self._task, self._shared, self._job = task, shared, job
        pending = grid.cohorts(job.pending).values()
        self.cohorts = [sorted(runs, key=lambda run: run.settings.seed) for runs in pending]
        self._examples: list[Any] = [runs[0].settings for runs in self.cohorts]
        self._keys = list(map(program_key, self._examples))
        self._unfinished = list(map(len, self.cohorts))
        # Finished runs count too, so that a resumed sweep compiles as it did.
        self._related: dict[Hashable, list[Any]] = collections.defaultdict(list)
        for settings in (run.settings for run in job.runs):
            self._related[program_key(settings)].append(settings)
        self._tracer = ThreadPoolExecutor(1, "sgjax-trace")
        self._loaded: dict[int, Cohort] = {}
        self._requested: dict[int, dict[tuple[Layout, Mesh], Future[Program]]] = {}
        self._lock = threading.Lock()

    def layout(self, cohort: int, machine: Machine) -> Layout:
        """Chooses a cohort's layout.

        A CPU counts finished runs too, so a rerun gives the same bits.
        """
        job, runs = self._job, self.cohorts[cohort]
        counts = len(runs), len(job.pending)
        if machine.platform == "cpu":
            counts = self._full_sizes[runs[0].id], len(job.runs)
        return machine.layout(job.options, *counts, lambda: self.load(cohort).bytes_per_run())

    def load(self, cohort: int, chunk: int | None = None) -> Cohort:
        related = self._related[self._keys[cohort]]
        return Cohort(self._task, self._examples[cohort], self._shared, related, chunk)

    def request(self, cohort: int, layout: Layout, mesh: Mesh) -> Future[Program]:
        """Returns a future of the program. Programs are traced in the order of their requests."""
        with self._lock:
            requested = self._requested.setdefault(cohort, {})
            if (layout, mesh) not in requested:
                requested[layout, mesh] = self._tracer.submit(self._trace, cohort, layout, mesh)
            return requested[layout, mesh]

    def discard(self, cohort: int, layout: Layout) -> None:
        """Frees the programs of a layout that does not fit, and their copies of shared arrays."""
        with self._lock:
            requested = self._requested.get(cohort, {})
            self._requested[cohort] = {k: v for k, v in requested.items() if k[0] != layout}

    def finish(self, cohort: int, runs: int) -> None:
        """Counts finished runs, and frees what no unfinished run needs."""
        with self._lock:
            self._unfinished[cohort] -= runs
            if not self._unfinished[cohort]:
                self._requested.pop(cohort, None)
                self._loaded.pop(cohort, None)
                needed = (
                    key for key, left in zip(self._keys, self._unfinished, strict=True) if left
                )
                if self._keys[cohort] not in needed:
                    self._job.compiler.forget(self._task, self._keys[cohort])

    def close(self) -> None:
        self._tracer.shutdown(wait=False, cancel_futures=True)

    @functools.cached_property
    def _full_sizes(self) -> dict[str, int]:
        return {run.id: len(runs) for runs in grid.cohorts(self._job.runs).values() for run in runs}

    def _trace(self, cohort: int, layout: Layout, mesh: Mesh) -> Program:
        if cohort not in self._loaded:
            self._loaded[cohort] = self.load(cohort)
        return self._job.compiler.program(self._loaded[cohort], layout, mesh)
