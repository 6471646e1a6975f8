"""One host's devices. Each carries out its order in a thread of its own, and never does I/O."""

import concurrent.futures
import dataclasses
import math
import queue
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from sgjax.config.runs import Run
from sgjax.engine import hosts
from sgjax.engine.cohort import FAMILY_CODE
from sgjax.engine.layout import Layout
from sgjax.engine.messages import Kept, Notice, Order, Outcome, Report
from sgjax.engine.program import Program
from sgjax.engine.wave import Snapshot, Wave
from sgjax.engine.workshop import Workshop
from sgjax.store.checkpoints import SavedWave

_SECONDS_BETWEEN_REPORTS = 0.1


@dataclasses.dataclass
class _Shift:
    """What a device is doing, as far as it has got."""

    program: Program | None = None
    wave: Wave | None = None
    evaluations: int = 0  # Those of its wave that have been reported.
    saving: bool = False  # Its latest snapshot is not yet written.
    last_save: float = dataclasses.field(default_factory=time.monotonic)

    @property
    def compiling(self) -> bool:
        return self.wave is None or self.program is None or self.program.awaited


class Crew:
    """Saves each wave every `every` seconds, but no more than `bytes_per_run` for each run.

    Attributes:
        error: The first exception that a device of this host met.
    """

    def __init__(
        self,
        workshop: Workshop,
        runs: Mapping[str, Run],
        every: float,
        bytes_per_run: float,
        keep_steps: Sequence[int] = (),
    ) -> None:
        self.error: BaseException | None = None
        self._workshop, self._runs = workshop, runs
        self._every, self._bytes_per_run = every, bytes_per_run
        self._keep_steps = keep_steps
        self._threads = concurrent.futures.ThreadPoolExecutor(jax.local_device_count(), "sgjax")
        # SimpleQueue would wait for ever if a signal's handler ran past the timeout of `get`.
        self._news: queue.Queue[Outcome | Kept | tuple[_Shift, Snapshot]] = queue.Queue()
        self._shifts: dict[int, _Shift] = {}
        self._being_saved: list[_Shift] = []
        self._changed = threading.Condition()
        self._stopping = self._closed = False

    def start(self, order: Order) -> None:
        shift = self._shifts[order["device"]] = _Shift()
        self._threads.submit(self._work, order, shift, self.prepare(order))

    def prepare(self, notice: Notice) -> "concurrent.futures.Future[Program]":
        """Programs are traced in the order in which they are asked for."""
        layout = Layout(**notice["layout"])
        return self._workshop.program(notice["cohort"], layout, notice["device"])

    def report(self, signalled: bool) -> Report:
        """Waits a moment for news. Call `acknowledge` once its states are written."""
        report = Report(
            states=[],
            kept=[],
            curves={},
            outcomes=[],
            steps=0,
            compiling=False,
            signalled=signalled,
        )
        wait = _SECONDS_BETWEEN_REPORTS
        while True:
            try:
                news, wait = self._news.get(timeout=wait), 0
            except queue.Empty:
                break
            if isinstance(news, tuple):
                shift, snapshot = news
                saved = dataclasses.asdict(snapshot.saved)
                report["states"].append({"saved": saved, "arrays": snapshot.arrays()})
                self._being_saved.append(shift)
            elif "params" in news:
                report["kept"].append(news)  # type: ignore[arg-type]
            else:
                report["outcomes"].append(news)
                del self._shifts[news["device"]]
        for shift in self._shifts.values():
            report["compiling"] |= shift.compiling
            if wave := shift.wave:
                report["steps"] += wave.step_done * len(wave.runs)
                if shift.evaluations < wave.evaluations:
                    shift.evaluations = wave.evaluations
                    report["curves"] |= wave.curves()
        return report

    def acknowledge(self) -> None:
        with self._changed:
            for shift in self._being_saved:
                shift.saving, shift.last_save = False, time.monotonic()
            self._being_saved.clear()
            self._changed.notify_all()

    def stop(self) -> None:
        """Asks every device to save its wave and end."""
        self._stopping = True

    def close(self) -> None:
        with self._changed:
            self._stopping = self._closed = True
            self._changed.notify_all()
        self._threads.shutdown()

    def _work(self, order: Order, shift: _Shift, traced: concurrent.futures.Future) -> None:
        outcome: dict[str, Any]
        try:
            outcome = self._train(order, shift, traced)
        except BaseException as error:
            if _is_out_of_memory(error):
                outcome = {"kind": "out of memory"}
                error.__traceback__ = None  # It holds the wave, and a future may hold it.
                self._workshop.discard(order["cohort"], Layout(**order["layout"]))
            else:
                self.error = self.error or error
                outcome = {"kind": "failed", "error": hosts.describe_error(error)}
        shift.wave = shift.program = None  # Frees the device before its next order.
        self._news.put(Outcome(device=order["device"], **outcome))  # type: ignore[typeddict-item]

    def _train(
        self, order: Order, shift: _Shift, traced: concurrent.futures.Future
    ) -> dict[str, Any]:
        if not self._wait_for(traced) or not self._wait_for(traced.result().train.compiled):
            return {"kind": "stopped"}
        program = shift.program = traced.result()
        wave = Wave(program, [self._runs[run_id] for run_id in order["run_ids"]], self._keep_steps)
        resume = order.get("resume")
        if resume and not wave.restore(SavedWave(**resume["saved"]), resume["arrays"]):
            return {"kind": "unlike checkpoint"}
        shift.wave, shift.last_save = wave, time.monotonic()
        # Under a budget the steps are cut into stretches, and a wave saves once in each.
        steps = program.cohort.settings.steps
        stretches = math.floor(min(steps, 1 + self._bytes_per_run / wave.state_bytes))
        saved_at = wave.step
        if not resume:
            self._keep(wave)
        while not wave.finished:
            wave.advance()
            self._keep(wave)
            if self._stopping:
                if not self._closed:
                    self._news.put((shift, wave.snapshot()))
                return {"kind": "stopped"}
            due = not shift.saving and time.monotonic() - shift.last_save >= self._every
            allowed = wave.step * stretches // steps > saved_at * stretches // steps
            if due and allowed and not wave.finished:
                self._save(shift, wave)
                saved_at = wave.step
        results, weights = wave.conclude()
        with FAMILY_CODE:
            about = program.cohort.task.describe(program.cohort.settings)
        fields = [{k: v for k, v in vars(result).items() if k != "run"} for result in results]
        return {"kind": "finished", "results": fields, "weights": weights, "about": about}

    def _keep(self, wave: Wave) -> None:
        if wave.step in self._keep_steps and (kept := wave.weights())["run_ids"]:
            self._news.put(kept)

    def _save(self, shift: _Shift, wave: Wave) -> None:
        shift.saving = True
        self._news.put((shift, wave.snapshot()))
        if not self._every:  # Every chunk is to be saved, so none may start before that.
            with self._changed:
                self._changed.wait_for(lambda: not shift.saving or self._closed)

    def _wait_for(self, future: concurrent.futures.Future) -> bool:
        """False if a stop comes first."""
        while not self._stopping:
            if concurrent.futures.wait([future], _SECONDS_BETWEEN_REPORTS).done:
                future.result()  # Raises its error before any array is made.
                return True
        return False


def _is_out_of_memory(error: BaseException) -> bool:
    """JAX raises either kind, depending on where the allocation fails."""
    said = "RESOURCE_EXHAUSTED" in str(error) or "ut of memory" in str(error)
    return said and isinstance(error, jax.errors.JaxRuntimeError | ValueError)
