"""A job's cohorts and their programs: made once, in the background, and freed when done."""

import collections
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from jax.sharding import Mesh

from sgjax.arrays import PyTree
from sgjax.config import grid
from sgjax.engine import padding, runtime
from sgjax.engine.cohort import Cohort, ProgramKey, program_key
from sgjax.engine.compile import Program
from sgjax.engine.job import Job
from sgjax.engine.plan import Layout, Machine
from sgjax.engine.task import Task

_MOST_WAVES_OF_A_KEPT_PROGRAM = 4  # With more, a wider program repays its compilation.


class Programs:
    """Traces and caches each cohort's programs. A cohort is known by its index in `cohorts`.

    Attributes:
        cohorts: The pending runs, seed by seed, so that a sweep stopped early has full curves.
        keys: Of each cohort's program.
    """

    def __init__(self, task: type[Task], shared: Callable[[Any], PyTree] | None, job: Job) -> None:
        self._task, self._shared, self._job = task, shared, job
        # A CPU's mesh plans for finished runs too, so that a resumed sweep gives the same bits.
        rehearses = padding.is_mesh(job.options) and runtime.machine().platform == "cpu"
        planned = job.runs if rehearses else job.pending
        groups = padding.cohorts(task, planned, job.options, job.compiler.kept_sizes)
        whole = [group.runs for group in groups] if rehearses else grid.cohorts(job.runs).values()
        self._full_sizes = {run.id: len(runs) for runs in whole for run in runs}
        pending = {run.id for run in job.pending}
        groups = [g._replace(runs=[run for run in g.runs if run.id in pending]) for g in groups]
        self._groups = [group for group in groups if group.runs]
        self.cohorts = [sorted(g.runs, key=lambda run: run.settings.seed) for g in self._groups]
        self._examples: list[Any] = [runs[0].settings for runs in self.cohorts]
        self.keys = [
            ProgramKey(task, program_key(example), group.shape)
            for example, group in zip(self._examples, self._groups, strict=True)
        ]
        self._unfinished = list(map(len, self.cohorts))
        # Finished runs count too, so that a resumed sweep compiles as it did.
        self._related: dict[Hashable, list[Any]] = collections.defaultdict(list)
        for settings in (run.settings for run in job.runs):
            self._related[program_key(settings)].append(settings)
        self._tracer = ThreadPoolExecutor(1, "sgjax-trace")
        self._loaded: dict[int, Cohort] = {}
        self._requested: dict[int, dict[tuple[Layout, Mesh], Future[Program]]] = {}
        self._lock = threading.Lock()

    @property
    def to_compile(self) -> int:
        """How many programs no earlier round has compiled."""
        return len(set(self.keys) - self._job.compiler.kept_layouts.keys())

    def layout(self, cohort: int, machine: Machine) -> Layout:
        """Chooses a cohort's layout.

        A CPU counts finished runs too, so a rerun gives the same bits.
        """
        job, runs = self._job, self.cohorts[cohort]
        kept = job.compiler.kept_layouts.get(self.keys[cohort])
        is_vmapped = padding.is_mesh(job.options)
        if kept and is_vmapped and len(runs) <= _MOST_WAVES_OF_A_KEPT_PROGRAM * kept.rows:
            return kept
        counts = len(runs), len(job.pending)
        if machine.platform == "cpu":
            counts = self._full_sizes[runs[0].id], len(job.runs)
        return machine.layout(job.options, *counts, lambda: self.load(cohort).bytes_per_run())

    def load(self, cohort: int, chunk: int | None = None, platform: str | None = None) -> Cohort:
        key = self.keys[cohort]
        related = self._related[key.settings]
        on_cpu = (platform or runtime.machine().platform) == "cpu"
        example = self._examples[cohort]
        return Cohort(self._task, example, self._shared, related, chunk, key.shape, on_cpu)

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

    def finish(self, cohort: int, layout: Layout, runs: int) -> None:
        """Counts finished runs, and frees what no unfinished run needs."""
        with self._lock:
            self._unfinished[cohort] -= runs
            if self._unfinished[cohort]:
                return
            self._requested.pop(cohort, None)
            self._loaded.pop(cohort, None)
            needed = [key for key, left in zip(self.keys, self._unfinished, strict=True) if left]
            if self.keys[cohort] not in needed:
                self.release(cohort, layout)

    def release(self, cohort: int, layout: Layout) -> None:
        self._job.compiler.release(self.keys[cohort], self._groups[cohort].sizes, layout)

    def close(self) -> None:
        self._tracer.shutdown(wait=False, cancel_futures=True)

    def _trace(self, cohort: int, layout: Layout, mesh: Mesh) -> Program:
        if cohort not in self._loaded:
            self._loaded[cohort] = self.load(cohort, platform=layout.platform)
        return self._job.compiler.program(self._loaded[cohort], layout, mesh)
