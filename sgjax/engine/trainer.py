"""The project's one training loop: cohort by cohort, wave by wave, chunk by chunk."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from sgjax.engine import hosts
from sgjax.engine.checkpoints import SavedWave
from sgjax.engine.experiment import Job, Result, Run
from sgjax.engine.grid import cohorts
from sgjax.engine.layout import Layout, choose_layout
from sgjax.engine.program import Cohort, Program
from sgjax.engine.progress import Progress
from sgjax.engine.signals import stop_requests
from sgjax.engine.task import Task
from sgjax.engine.wave import Wave
from sgjax.errors import Interrupted, UsageError

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Trainer:
    """The executor that trains: pass `Trainer(MyTask)` as a family's `execute`.

    Attributes:
        shared: Stands in for the task's `load_shared`, where that needs more than the settings.
    """

    task: type[Task]
    shared: Callable[[Any], Any] | None = None

    def __call__(self, job: Job) -> Iterator[Result]:
        whole_cohorts = cohorts(job.runs)
        steps = [run.settings.steps for run in job.pending]  # type: ignore[attr-defined]
        for settings in cohorts(job.pending):
            self.task.check(settings)
        shown = job.options.progress and bool(steps) and hosts.is_leader()
        with contextlib.closing(Progress(steps, shown)) as progress:
            for settings, pending in cohorts(job.pending).items():
                cohort = Cohort(self.task, settings, self.shared)  # type: ignore[arg-type]
                training = _CohortTraining(cohort, len(whole_cohorts[settings]), job, progress)
                # Seed by seed, so that a sweep stopped early has whole curves.
                yield from training.train(sorted(pending, key=lambda run: run.settings.seed))


class _CohortTraining:
    def __init__(self, cohort: Cohort, size: int, job: Job, progress: Progress) -> None:
        self._cohort, self._size, self._job, self._progress = cohort, size, job, progress
        self._programs: dict[Layout, Program] = {}
        self._fresh_layout: Layout | None = None
        self._stopping = False  # A signal came while a wave was being concluded.
        self._widest = np.inf  # Lowered whenever a wave does not fit.

    def train(self, pending: Sequence[Run]) -> Iterator[Result]:
        while pending:
            plan = hosts.decide(functools.partial(self._plan_wave, pending))
            layout = Layout(**plan["layout"])
            runs = [run for run in pending if run.id in plan["run_ids"]]
            try:
                results = self._train_wave(
                    runs, layout, plan["saved"] and SavedWave(**plan["saved"])
                )
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" not in str(error) and "ut of memory" not in str(error):
                    raise
                self._narrow(layout)
                continue
            yield from results
            if self._stopping:
                raise Interrupted("Stopped between two waves.")
            done = {result.run.id for result in results}
            pending = [run for run in pending if run.id not in done]

    def _plan_wave(self, pending: Sequence[Run]) -> dict[str, Any]:
        """The next wave, as JSON for the other hosts. Runs with a checkpoint go first."""
        checkpoints, parallel = self._job.checkpoints, self._job.options.parallel
        latest = {run.id: checkpoints.latest(run.id) for run in pending}
        saved = next(filter(None, latest.values()), None)
        layout = saved and Layout(**saved.layout)
        if not (layout and layout.fits_here() and layout.width <= (parallel or np.inf)):
            layout = self._fresh_layout = self._fresh_layout or choose_layout(
                self._size, len(pending), parallel, self._cohort.bytes_per_run
            )
        while layout.width > self._widest:
            layout = layout.halved()
        return {
            "run_ids": [run_id for run_id, own in latest.items() if own is saved][: layout.places],
            "layout": dataclasses.asdict(layout),
            "saved": saved and dataclasses.asdict(saved),
        }

    def _train_wave(self, runs: list[Run], layout: Layout, saved: SavedWave | None) -> list[Result]:
        """The runs' results, or none if their checkpoint proved damaged."""
        options, checkpoints = self._job.options, self._job.checkpoints
        if layout not in self._programs:
            self._programs[layout] = Program(self._cohort, layout, options.deterministic)
        wave = Wave(self._programs[layout], runs)
        if saved and not wave.restore(checkpoints, saved):
            return []
        self._progress.skip(wave.step * len(runs))
        last_save = time.monotonic()
        with stop_requests() as stop_request:
            while not wave.finished:
                wave.advance()
                self._progress.wave_at(wave.step * len(runs))
                due = time.monotonic() - last_save >= options.checkpoint_every
                stops, saves = hosts.gather(np.array([stop_request.is_set(), due])).T
                if stops.any() or (saves[0] and not wave.finished):
                    wave.save(checkpoints)
                    last_save = time.monotonic()
                if stops.any():
                    raise Interrupted(f"Stopped and saved at step {wave.step:,}.")
            results = wave.conclude(checkpoints)
            self._stopping = bool(hosts.gather(np.bool_(stop_request.is_set())).any())
        self._progress.finish_wave(len(runs), len(runs) * self._cohort.settings.steps)
        return results

    def _narrow(self, layout: Layout) -> None:
        if layout.width == 1:
            raise UsageError(
                f"One run does not fit in the memory of a {layout.platform.upper()} device. "
                "Lower --batch_size or the size of the model."
            ) from None
        self._programs.pop(layout, None)
        self._widest = layout.halved().width
        _logger.warning(
            "%d runs on a device do not fit in memory. Going on with %d.",
            layout.width,
            self._widest,
        )
