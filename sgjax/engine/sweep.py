"""Holds a directory, finishes whatever runs it is asked for, and stores each as it arrives."""

import contextlib
import dataclasses
import logging
import math
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import pandas as pd

from sgjax import files
from sgjax.config import user_code
from sgjax.config.inputs import digest
from sgjax.config.options import Options
from sgjax.config.runs import Result, Row, Run
from sgjax.config.settings import columns
from sgjax.engine import distributed, extending, observing, runtime
from sgjax.engine.compile import Compiler
from sgjax.engine.job import Experiment, Job
from sgjax.errors import UsageError
from sgjax.store import measurements, progress, submissions
from sgjax.store.catalog import Work, work_for
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.records import Record, entry_of, record_of
from sgjax.store.tables import Tables, write_csv
from sgjax.store.tabulate import planned_tables, read_tables

_SECONDS_BETWEEN_TABLES = 30
_SHARE_FOR_CURVES = 0.02

_logger = logging.getLogger(__name__)


class Sweep:
    """An open sweep. All hosts call `finish` alike, and only process 0 may read the tables."""

    def __init__(
        self,
        experiment: Experiment,
        store: Store,
        job: Job,
        command: str,
        on_curves: Callable[[Tables], None] | None = None,
    ) -> None:
        self.experiment = experiment
        self.store = store
        self.options = job.options
        self._job = dataclasses.replace(job, watch=self._watch)
        self._command = command
        self._on_curves = on_curves
        self.on_evaluation: Callable[[Row], object] | None = None  # Gets each new row of a curve.
        # It gets finished runs to measure: all after `finish`, and some as they come.
        self.measure: Callable[[Sequence[str]], None] | None = None
        self._unmeasured: list[str] = []
        self._next_measuring = 0.0
        self._shown: dict[str, int] = {}  # How many rows of each run it has had.
        self._live: dict[str, Sequence[Row]] = {}  # The curves of unfinished runs.
        self._unwritten = False
        self._next_write = 0.0
        self._number: int | None = None  # In the manifest, once it has something to train.
        self._asked: dict[str, Run] = {}
        self._tabulated = time.monotonic()

    @classmethod
    @contextlib.contextmanager
    def open(
        cls,
        experiment: Experiment,
        store: Store,
        options: Options,
        command: str,
        rounds: bool = False,
        on_curves: Callable[[Tables], None] | None = None,
    ) -> Iterator[Self]:
        """Opens the sweep on every host. Process 0 locks the directory.

        Args:
            rounds: Whether to keep compiled programs from one `finish` to the next.
            on_curves: Gets the tables whenever curves.csv grows, with unfinished runs too.
        """
        runtime.prepare(options)
        if jax.process_count() > 1 and not files.is_bucket(store.directory):
            _logger.warning(  # On every host, since the user may be watching any.
                "The sweep is written to %s on %s, which is process 0. On a TPU slice that can be "
                "any worker, so give --out a bucket or a shared disk there.",
                store.directory,
                distributed.broadcast(socket.gethostname),
            )
        checkpoints = Checkpoints(store.directory / "checkpoints")
        with contextlib.ExitStack() as stack:

            def hold() -> None:
                stack.enter_context(store.writing(experiment))
                running = _running_jobs(store, options)
                checkpoints.open(shared=running)
                if not running:
                    progress.clear(store.directory)
                if store.manifest() is None:
                    store.add_commands(experiment.name, [])

            distributed.broadcast(hold)
            stack.enter_context(runtime.reporting_cache_damage())
            compiler = Compiler(options, keep=rounds)
            stack.callback(compiler.close)
            job = Job([], [], options, checkpoints, store.directory, compiler)
            if distributed.is_leader():
                job = stack.enter_context(showing_progress(job))
            yield cls(experiment, store, job, command, on_curves)

    def finish(self, runs: Sequence[Run]) -> None:
        """Trains or scores those of the runs that the directory lacks, and measures them all."""
        distributed.check_same(digest([run.id for run in runs]), "runs")
        earlier = distributed.broadcast(lambda: self._evaluated_so_far(runs))
        runs = [
            observing.with_earlier_steps(run, earlier[run.id]) if run.id in earlier else run
            for run in runs
        ]
        self._asked |= {run.id: run for run in runs}
        missing = set(distributed.broadcast(lambda: self._begin(runs)))
        pending = [run for run in runs if run.id in missing]
        while pending:  # Runs that only need another's weights wait for a second turn.
            pending = self._take_turn(pending)
        if measure := self.measure:
            distributed.broadcast(lambda: measure([run.id for run in runs]))

    def tables(self) -> Tables:
        return read_tables(self.store, self.experiment.settings)

    def _take_turn(self, pending: Sequence[Run]) -> list[Run]:
        """Returns the runs that have to wait."""
        trained, waiting = distributed.broadcast(lambda: self._work_for(pending))
        shorter = distributed.broadcast(
            lambda: extending.shorter_runs(self.experiment, self.store.records(), pending)
        )
        later, asked = set(waiting), list(self._asked.values())
        job = dataclasses.replace(self._job, runs=asked, trained=trained, shorter=shorter)
        self._execute(dataclasses.replace(job, pending=[r for r in pending if r.id not in later]))
        return [run for run in pending if run.id in later]

    def _work_for(self, pending: Sequence[Run]) -> Work:
        return work_for(self.experiment, self.store, pending, self._lacks)

    def _lacks(self, record: Record, run: Run) -> bool:
        return observing.lacks(record, run, self.options, self._job.checkpoints)

    def _missing(self, runs: Sequence[Run]) -> list[Run]:
        return observing.unfinished(runs, self.store.by_id(), self.options, self._job.checkpoints)

    def _evaluated_so_far(self, runs: Sequence[Run]) -> dict[str, list[int]]:
        """By id, the evaluated steps of the finished runs that must train again."""
        records = self.store.by_id()
        again = (records[run.id] for run in self._missing(runs) if run.id in records)
        return {one["run_id"]: [row["step"] for row in one["tables"]["curves"]] for one in again}

    def _begin(self, runs: Sequence[Run]) -> list[str]:
        finished = self.store.by_id()
        missing = self._missing(runs)
        to_score = sum(map(len, self._work_for(missing)))
        _logger.info(
            "Runs in %s: %d finished, %d to go%s.",
            self.store.directory,
            len(self._asked) - len(missing),
            len(missing),
            f", of which {to_score} are only scored" if to_score else "",
        )
        if again := sum(run.id in finished for run in missing):
            _logger.warning(
                "%d finished runs train again, since they lack steps that --evaluate_at, "
                "--keep_steps or --measure asks for. They keep their earlier steps too.",
                again,
            )
        measurements.drop(self.store.directory, {run.id for run in missing} - finished.keys())
        for run in runs:
            if run.id not in finished:
                self.store.drop_amendment(run.id)
            elif run.inputs:  # Its files may have moved.
                self.store.amend(run.id, finished[run.id]["settings"], run.inputs)
        self.store.save_amendments()
        self.store.note_provenance({run.id: run.provenance for run in runs})
        known = (fingerprint for run in runs for fingerprint in run.inputs.values())
        sources = {source for fingerprint in known for source in fingerprint["sources"].values()}
        user_code.save_sources(sources, self.store.directory)
        self._job.checkpoints.expect(entry_of(self.experiment, run) for run in missing)
        self._job.checkpoints.release(*finished.keys() - {run.id for run in missing})
        expect(self._job, missing)
        return [run.id for run in missing]

    def _execute(self, job: Job) -> None:
        if self._number is None:
            distributed.check_same(job.compiler.native, "--kernels, or one lacks a compiler")
            self._number = distributed.broadcast(lambda: self._log_command(job.pending))
        saved = job.checkpoints.latest({run.id for run in job.pending})
        self._shown |= {i: len(wave.curves[wave.run_ids.index(i)]) for i, wave in saved.items()}
        for result in self.experiment.execute(job):
            if distributed.is_leader():
                # An executor may have made its own Run, and left the provenance out.
                result = dataclasses.replace(result, run=self._asked.get(result.run.id, result.run))
                store_result(self.experiment, self.store, job, result, self._number)
                self._announce(result.run, result.tables.get("curves", ()))
                self._measure_some(result.run.id)
                self._refresh_tables()

    def _measure_some(self, run_id: str) -> None:
        """The first run is measured at once, so that a mistake in the function shows early."""
        if not self.measure or jax.process_count() > 1:  # There all hosts must run alike.
            return
        self._unmeasured.append(run_id)
        if time.monotonic() >= self._next_measuring:
            self.measure(self._unmeasured)
            self._unmeasured = []
            self._next_measuring = time.monotonic() + _SECONDS_BETWEEN_TABLES

    def _log_command(self, runs: Sequence[Run]) -> int:
        number = self.store.log_command(self.experiment.name, self._described(runs))
        if advice := runtime.advice_on_precision(_precisions(runs)):
            # An accelerator gains severalfold, and its hours cost money.
            on_cpu = jax.local_devices()[0].platform == "cpu"
            _logger.log(logging.INFO if on_cpu else logging.WARNING, advice)
        return number

    def _described(self, runs: Sequence[Run]) -> dict[str, Any]:
        """This command's entry in the manifest."""
        return {
            "command": self._command,
            # A cluster's job says for itself what it runs on.
            **runtime.describe(not self.options.cluster and self._job.compiler.native),
            "precision": ",".join(_precisions(runs)),
            "deterministic": self.options.deterministic,
        }

    def _refresh_tables(self) -> None:
        if time.monotonic() - self._tabulated > _SECONDS_BETWEEN_TABLES and self.store.records():
            self.tables().write(self.store.directory)
            self._tabulated = time.monotonic()
            self._next_write = 0
            self._watch(self._live)

    def _announce(self, run: Run, curve: Sequence[Row]) -> None:
        if not self.on_evaluation:
            return
        chosen = {name for origin in run.provenance for name in origin.chosen} | {"model", "seed"}
        cells = columns(type(run.settings), vars(run.settings))
        about = {"run_id": run.id} | {name: cells[name] for name in cells if name in chosen}
        for row in curve[self._shown.get(run.id, 0) :]:
            self.on_evaluation({**about, **run.settings.curve_row(row)})
        self._shown[run.id] = max(len(curve), self._shown.get(run.id, 0))

    def _watch(self, curves: Mapping[str, Sequence[Row]]) -> None:
        """Rewrites curves.csv, but spends only a small share of the time on that."""
        for name in (name for name in curves if name in self._asked):
            self._announce(self._asked[name], curves[name])
        self._live |= {name: rows for name, rows in curves.items() if name in self._asked}
        self._unwritten |= bool(curves)
        if not self._unwritten or (began := time.monotonic()) < self._next_write:
            return
        tables = planned_tables(self.store, self.experiment, list(self._asked.values()))
        finished = tables.details.get("curves", pd.DataFrame(columns=["run_id"]))
        for name in set(finished.run_id):  # One that trains again shows its old rows meanwhile.
            self._live.pop(name, None)
        rows = [
            {"run_id": name, **self._asked[name].settings.curve_row(row)}
            for name, curve in self._live.items()
            for row in curve
        ]
        table = pd.DataFrame([*finished.to_dict("records"), *rows])
        if len(table):
            write_csv(self.store.directory / "curves.csv", table)
            if self._on_curves:
                self._on_curves(dataclasses.replace(tables, details={"curves": table}))
        ended = time.monotonic()
        self._unwritten = False
        self._next_write = ended + (ended - began) / _SHARE_FOR_CURVES


@contextlib.contextmanager
def showing_progress(job: Job) -> Iterator[Job]:
    """Gives the job the files that `launch.status` reads."""
    is_slow = files.is_bucket(job.directory) or job.options.state_budget(job.directory) < math.inf
    writer = progress.Writer(job.directory, is_slow)
    with writer.running():
        yield dataclasses.replace(job, progress=writer)


def expect(job: Job, runs: Sequence[Run]) -> None:
    """Tells `launch.status` of runs that are to come."""

    def described(run: Run) -> dict[str, Any]:
        chosen = {name: value for origin in run.provenance for name, value in origin.chosen.items()}
        settings = {**chosen, "model": run.settings.model, "seed": run.settings.seed}
        return {"settings": settings, "steps": getattr(run.settings, "steps", None)}

    if job.progress:
        job.progress.expect({run.id: described(run) for run in runs})


def store_result(
    experiment: Experiment, store: Store, job: Job, result: Result, command: int
) -> None:
    """Saves a run's inputs, arrays and record. The record is last, as it marks the run finished."""
    run = result.run
    tables = dict(result.tables)
    for source in (source for source in experiment.inputs if source.kind in run.inputs):
        source.save(run.settings, run.inputs[source.kind], store.directory, run.id, tables)
    if result.arrays:
        store.save_arrays(run.id, result.arrays)
    store.commit(record_of(experiment, dataclasses.replace(result, tables=tables), command))
    job.checkpoints.release(run.id)
    if job.progress:
        job.progress.finish(run.id)


def _running_jobs(store: Store, options: Options) -> bool:
    """Whether a cluster's jobs still write to the directory. Only a submitter may join them."""
    known = submissions.read(store.directory)
    running = submissions.unfinished(known)
    if running and not options.cluster:
        raise UsageError(
            f"{len(running)} jobs of {running[0].folder.name} still train in {store.directory}. "
            f"Add --cluster={running[0].cluster} to wait for them, or cancel them."
        )
    for job in (job for job in known if job not in running):
        store.retire(job)
    return bool(running)


def _precisions(runs: Sequence[Run]) -> list[str]:
    return sorted({getattr(run.settings, "precision", None) or "" for run in runs} - {""})
