"""The one training loop. Workers train the planned waves, and a thread writes their checkpoints."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import logging
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
from jax.sharding import Mesh

from sgjax.config.options import Options
from sgjax.config.runs import Result, Row, Run
from sgjax.engine import distributed, observing, runtime
from sgjax.engine.cohort import StoredWeights
from sgjax.engine.compile import Program, mesh_of
from sgjax.engine.job import Job
from sgjax.engine.plan import Layout, Machine, PlannedWave, cut_into_waves
from sgjax.engine.programs import Programs
from sgjax.engine.progress import Progress
from sgjax.engine.signals import stop_requests
from sgjax.engine.wave import Wave
from sgjax.errors import Interrupted, OutOfMemory, UsageError
from sgjax.store.checkpoints import LAST_STATE, SavedWave

T = TypeVar("T")

_POLL_SECONDS = 0.1
# A CPU device runs the programs of several threads at once, and holds up to 32 unfinished.
_CORES_TO_A_DEVICE = 8
_NO_MEMORY = re.compile(r"(?i)out.of.memory|failed to allocate|attempting to (allocate|reserve)")
_KERNEL_LIMIT = re.compile(r"(?i)shared memory|memory space [vs]mem")  # No narrower wave helps.

_logger = logging.getLogger(__name__)


class Runner:
    """Trains a job's pending runs. After a signal or an error, every worker saves and stops."""

    def __init__(self, programs: Programs, job: Job) -> None:
        self._programs, self._job, self._machine = programs, job, runtime.machine()
        self._runs = {run.id: run for run in job.pending}
        self._meshes = worker_meshes(self._machine, job.options)
        self._widest: dict[int, int] = {}  # For each cohort whose waves did not fit.
        self._training: dict[int, Wave | None] = {}  # By worker. None while it compiles.
        self._watched: dict[str, int] = {}  # The evaluations shown, by a wave's first run.
        self._writer = ThreadPoolExecutor(1, "sgjax-write")
        self._writes: collections.deque[Future] = collections.deque()
        self._saved_step = 0  # The latest since the stop.
        self._saves_on_stop = True

    def results(self) -> Iterator[Result]:
        """Yields each run on process 0, once its weights are written."""
        steps = {run.id: run.settings.steps for run in self._job.pending}  # type: ignore[attr-defined]
        self._progress = Progress(steps, self._job.options.progress and distributed.is_leader())
        with contextlib.ExitStack() as stack:
            stack.callback(self._progress.close)
            self._waiting = collections.deque(_shared(self._plan))
            self._stop = stack.enter_context(stop_requests())
            stack.enter_context(self._writer)
            threads = stack.enter_context(ThreadPoolExecutor(len(self._meshes), "sgjax-train"))
            workers = [threads.submit(self._work, worker) for worker in range(len(self._meshes))]
            try:
                yield from self._collect(workers)
            except BaseException as error:
                self._saves_on_stop = not isinstance(error, KeyboardInterrupt)  # A second one.
                self._stop.set()
                raise
        for worker in workers:
            if not isinstance(worker.exception(), Interrupted):
                worker.result()
        if self._stop.is_set():
            step = self._saved_step
            raise Interrupted(f"Stopped and saved at step {step:,}." if step else "Stopped.")

    def _plan(self) -> list[PlannedWave]:
        job, waves = self._job, []
        widest = job.options.parallel or math.inf
        for cohort, runs in enumerate(self._programs.cohorts):
            layout, ids = self._programs.layout(cohort, self._machine), [run.id for run in runs]
            waves += cut_into_waves(cohort, ids, layout, job.checkpoints, widest)
        return waves

    def _collect(self, workers: Sequence[Future]) -> Iterator[Result]:
        """Yields saved results on the main thread, which must not talk to other hosts meanwhile."""
        busy = True
        while busy:
            busy = bool(concurrent.futures.wait(workers, _POLL_SECONDS).not_done)
            while self._writes and (self._writes[0].done() or not busy):
                written = self._writes.popleft().result()
                for result in written if isinstance(written, list) else ():
                    self._progress.finish(result.run.id)
                    yield result
            self._show_progress()

    def _show_progress(self) -> None:
        training = list(self._training.values())
        curves: dict[str, Sequence[Row]] = {}
        for wave in filter(None, training):
            self._progress.advance([run.id for run in wave.runs], wave.step_done)
            if wave.evaluations != self._watched.get(wave.runs[0].id, 0):
                self._watched[wave.runs[0].id] = wave.evaluations
                curves |= wave.curves()
        for curve in filter(None, curves.values()):
            self._progress.score(curve[-1])
        self._progress.show(any(not wave or wave.program.awaited for wave in training))
        if self._job.watch and distributed.is_leader():
            self._job.watch(curves)

    def _work(self, worker: int) -> None:
        try:
            while planned := _pop(self._waiting):
                self._train_or_split(worker, planned)
        except BaseException:
            self._stop.set()
            raise
        finally:
            self._training.pop(worker, None)

    def _train_or_split(self, worker: int, planned: PlannedWave) -> None:
        """Plans the wave's runs again if they do not fit, or their checkpoint cannot be used."""
        cohort, layout, run_ids = planned
        self._training[worker] = None
        if layout.width <= self._widest.get(cohort, math.inf):
            try:
                with distributed.together(), _detecting_out_of_memory():
                    if self._train(worker, planned):
                        return
            except OutOfMemory as error:
                self._training[worker] = None  # Frees the wave.
                self._halve(planned, error)
        widest = self._widest.get(cohort, layout.width)
        while layout.width > widest:
            layout = layout.halved()
        checkpoints = self._job.checkpoints
        for part in _shared(lambda: cut_into_waves(cohort, run_ids, layout, checkpoints, widest)):
            self._train_or_split(worker, part)

    def _halve(self, planned: PlannedWave, error: OutOfMemory) -> None:
        cohort, layout, _ = planned
        if layout.width == 1:
            raise UsageError(
                f"One run does not fit in the memory of a {layout.platform.upper()} device "
                f"({error}). Lower --batch_size or the size of the model."
            ) from None
        self._programs.discard(cohort, layout)
        if layout.width <= self._widest.get(cohort, math.inf):  # Or another worker has said so.
            self._widest[cohort] = layout.halved().width
            _logger.warning(
                "%d runs on a device do not fit in memory (%s). Going on with %d.",
                layout.width,
                error,
                self._widest[cohort],
            )

    def _train(self, worker: int, planned: PlannedWave) -> bool:
        """Returns False, having trained nothing, if the runs' checkpoint cannot be used."""
        with distributed.together():  # No host may start the program unless all do.
            program = self._compiled(worker, planned)
        self._compile_next(worker, planned)
        runs = [self._runs[run_id] for run_id in planned.run_ids]
        wave = Wave(program, runs, self._steps_to_keep(program, planned.run_ids))
        if not self._resume(wave):
            return False
        self._training[worker] = wave
        self._take_steps(wave)
        last_state = None
        if program.cohort.settings.can_be_extended():
            last_state = self._write(self._save_last_state, *wave.snapshot())
        results, weights = wave.summarize()
        for stored in weights:
            own = [results[row] for row in stored.rows]
            self._write(self._save_results, own, stored, last_state)
        self._programs.finish(planned.cohort, planned.layout, len(runs))
        return True

    def _steps_to_keep(self, program: Program, run_ids: Sequence[str]) -> set[int]:
        """A run that trains again renews the weights that it kept, since their bits may differ."""
        kept_steps = self._job.checkpoints.kept_steps
        earlier = distributed.broadcast(lambda: [s for name in run_ids for s in kept_steps(name)])
        asked = observing.steps_to_keep(self._job.options, program.cohort.stops)
        return {*asked, *earlier} - {program.cohort.settings.steps}  # The record has the last.

    def _compiled(self, worker: int, planned: PlannedWave) -> Program:
        cohort, layout, _ = planned
        program = self._wait_for(self._programs.request(cohort, layout, self._meshes[worker]))
        if self._machine.platform == "cpu":  # The rest may compile while the first chunks train.
            self._wait_for(program.train.compiled)
            return program
        for function in program.functions.values():
            self._wait_for(function.compiled)
        if layout.width > 1 and (needed := program.peak_bytes()) > self._machine.memory:
            raise OutOfMemory(f"they need {needed / 2**30:.1f} GiB")
        return program

    def _compile_next(self, worker: int, planned: PlannedWave) -> None:
        """Starts compiling the next wave's program, if it needs another, while this one trains."""
        waiting = list(self._waiting)  # A copy, since other workers take from it.
        if waiting and waiting[0].cohort != planned.cohort:
            self._programs.request(waiting[0].cohort, waiting[0].layout, self._meshes[worker])

    def _wait_for(self, future: Future[T]) -> T:
        while not self._stop.is_set():
            if concurrent.futures.wait([future], _POLL_SECONDS).done:
                return future.result()
        raise Interrupted

    def _resume(self, wave: Wave) -> bool:
        checkpoints, run_ids = self._job.checkpoints, [run.id for run in wave.runs]
        found = distributed.broadcast(lambda: self._latest_checkpoint(wave.runs))
        if found is None:
            if 0 in wave.program.cohort.stops:
                wave.evaluate_untrained()
            self._keep_weights(wave)
        elif not found:
            return False
        elif wave.restore(SavedWave(**found["saved"]), found["arrays"]):
            self._progress.skip(wave.step * len(run_ids))
        else:
            if distributed.is_leader():
                checkpoints.reject(found["name"], "it holds other arrays than this version trains")
            return False
        return True

    def _latest_checkpoint(self, runs: Sequence[Run]) -> dict[str, Any] | None:
        """As `load_latest`. One that has passed over a step that is now asked for is of no use."""
        checkpoints = self._job.checkpoints
        if not (found := checkpoints.load_latest([run.id for run in runs])):
            return found
        arrays, curves = found["arrays"], found["saved"]["curves"]
        for row, run in enumerate(runs):
            kept = [*checkpoints.kept_steps(run.id), run.settings.steps]  # type: ignore[attr-defined]
            reached = int(arrays["steps_taken"][row]) if arrays["active"][row] else -1
            if steps := observing.lacking(
                run.settings, self._job.options, curves[row], kept, reached
            ):
                checkpoints.reject(found["name"], f"it lacks step {steps[0]}, which is asked for")
                return {}
        return found

    def _take_steps(self, wave: Wave) -> None:
        job, steps = self._job, wave.program.cohort.settings.steps
        every, allowance = job.options.checkpoint_every, job.options.state_budget(job.directory)
        # Under a budget the steps are cut into stretches, and a wave saves once in each.
        stretches = math.floor(min(steps, 1 + allowance / len(job.runs) / wave.state_bytes))
        saved_step, saved_time, saving = wave.step, time.monotonic(), None
        while not wave.finished:
            wave.advance()
            if job.progress:  # From here, since the main thread may be busy measuring.
                job.progress.advance([run.id for run in wave.runs], wave.step_done)
            if wave.feeder and wave.feeder.is_slow:
                job.warn(
                    "Python draws the stream too slowly, and training waits for it. Make that "
                    'function faster, or return a long list for "train".'
                )
            self._keep_weights(wave)
            if writing := bool(saving and not saving.done()):
                saved_time = time.monotonic()  # The interval counts from the end of a write.
            due = not writing and time.monotonic() - saved_time >= every
            due &= wave.step * stretches // steps > saved_step * stretches // steps
            hosts = distributed.gather([self._stop.is_set(), self._saves_on_stop, due])
            if any(stop for stop, _, _ in hosts):
                if all(saves for _, saves, _ in hosts):
                    self._write(job.checkpoints.save_state, *wave.snapshot())
                    self._saved_step = max(self._saved_step, wave.step)
                raise Interrupted
            if hosts[0][2] and not wave.finished:  # Process 0's clock decides.
                saving = self._write(job.checkpoints.save_state, *wave.snapshot())
                saved_step, saved_time = wave.step, time.monotonic()
                if saving and not every:  # Every chunk is to be saved, so the next must wait.
                    saving.result()

    def _keep_weights(self, wave: Wave) -> None:
        if wave.step in wave.pauses:
            for run_ids, params in wave.weights():
                self._write(self._job.checkpoints.keep, run_ids, wave.step, params)

    def _save_last_state(self, saved: SavedWave, arrays: dict[str, Any]) -> str:
        about = {"layout": saved.layout, "curves": saved.curves}
        return self._job.checkpoints.save_weights(saved.run_ids, arrays, about)

    def _save_results(
        self, results: list[Result], stored: StoredWeights, last_state: Future[str] | None
    ) -> list[Result]:
        run_ids = [result.run.id for result in results]
        name = self._job.checkpoints.save_weights(run_ids, stored.params, stored.about)
        saved = []
        for row, (result, row_of_wave) in enumerate(zip(results, stored.rows, strict=True)):
            notes: dict[str, Any] = {"weights": name, "row": row, **result.notes}
            if last_state:
                notes[LAST_STATE] = {"weights": last_state.result(), "row": row_of_wave}
            saved.append(dataclasses.replace(result, notes=notes))
        return saved

    def _write(self, function: Callable[..., object], *arguments: object) -> Future | None:
        """Queues a write on process 0, in order. Blocks only if the disk has fallen far behind."""
        if not distributed.is_leader():
            return None
        concurrent.futures.wait(list(self._writes)[: -2 * len(self._meshes)])
        self._writes.append(written := self._writer.submit(function, *arguments))
        return written


def worker_meshes(machine: Machine, options: Options) -> list[Mesh]:
    """One mesh of all devices, or one for each core. Cores that share a device share a program."""
    devices, workers = jax.devices()[: machine.devices], machine.workers(options)
    if workers == 1:
        return [mesh_of(devices)]
    return [mesh_of([devices[core - core % _CORES_TO_A_DEVICE]]) for core in range(workers)]


def _shared(plan: Callable[[], list[PlannedWave]]) -> list[PlannedWave]:
    """Plans on process 0, which has the checkpoints."""
    waves = distributed.broadcast(lambda: [(c, vars(layout), ids) for c, layout, ids in plan()])
    return [PlannedWave(cohort, Layout(**layout), run_ids) for cohort, layout, run_ids in waves]


def _pop(waves: collections.deque[PlannedWave]) -> PlannedWave | None:
    try:
        return waves.popleft()
    except IndexError:
        return None


@contextlib.contextmanager
def _detecting_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # By where the allocation fails.
        if not _NO_MEMORY.search(text := str(error)) or _KERNEL_LIMIT.search(text):
            raise
        error.__traceback__ = None  # It holds the wave, and a future may hold it.
        raise OutOfMemory(text.strip().splitlines()[0][:200]) from None
