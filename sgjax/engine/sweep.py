"""Holds a directory, finishes whatever runs it is asked for, and stores each as it arrives."""

import contextlib
import dataclasses
import functools
import logging
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import pandas as pd

from sgjax import files
from sgjax.config import user_code
from sgjax.config.inputs import digest
from sgjax.config.options import Options
from sgjax.config.runs import Result, Row, Run
from sgjax.engine import hosts, runtime
from sgjax.engine.experiment import Experiment, Job
from sgjax.errors import UsageError
from sgjax.store.catalog import work_for
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.records import Record, entry_of, record_of
from sgjax.store.tabulate import planned_tables, read_tables
from sgjax.tables import Tables, write_csv

_SECONDS_BETWEEN_TABLES, _SHARE_FOR_CURVES = 30, 0.02

_logger = logging.getLogger(__name__)


@contextlib.contextmanager
def open_sweep(
    experiment: Experiment,
    store: Store,
    options: Options,
    command: str,
    rounds: bool = False,
    on_curves: Callable[[Tables], None] | None = None,
) -> Iterator["Sweep"]:
    """Every host enters, and process 0 holds the directory.

    Args:
        rounds: Whether to keep compiled programs from one `finish` to the next.
        on_curves: Gets the tables whenever curves.csv grows, with rows for unfinished runs too.
    """
    runtime.prepare(options)
    if jax.process_count() > 1 and not files.is_bucket(store.directory):
        _logger.warning(  # On every host, since the user may be watching any.
            "The sweep is written to %s on %s, which is process 0. On a TPU slice that can be any "
            "worker, so give --out a bucket or a shared disk there.",
            *(store.directory, hosts.decide(socket.gethostname)),
        )
    checkpoints = Checkpoints(store.directory / "checkpoints")
    with contextlib.ExitStack() as stack:

        def hold() -> None:
            stack.enter_context(store.writing(experiment))
            checkpoints.open([record["run_id"] for record in store.records()])
            if store.manifest() is None:
                store.add_commands(experiment.name, [])

        hosts.decide(hold)
        stack.enter_context(runtime.reporting_cache_damage())
        kept: dict[Any, Any] = {}
        stack.callback(lambda: [thing.close() for thing in kept.values()])
        job = Job([], [], options, checkpoints, store.directory, kept if rounds else None)
        yield Sweep(experiment, store, job, command, on_curves)


class Sweep:
    """Every host calls `finish` alike. Only process 0 may read the tables."""

    def __init__(
        self,
        experiment: Experiment,
        store: Store,
        job: Job,
        command: str,
        on_curves: Callable[[Tables], None] | None = None,
    ) -> None:
        self.experiment, self.store, self.options = experiment, store, job.options
        self._job, self._command = dataclasses.replace(job, watch=self._watch), command
        self._on_curves = on_curves
        self._live: dict[str, Sequence[Row]] = {}  # The curves of unfinished runs.
        self._unwritten, self._next_write = False, 0.0
        self._number: int | None = None  # In the manifest, once it has something to train.
        self._asked: dict[str, Run] = {}
        self._tabulated = time.monotonic()

    def finish(self, runs: Sequence[Run]) -> None:
        self._asked |= {run.id: run for run in runs}
        asked = hosts.collect(digest([run.id for run in runs]))
        missing = set(hosts.decide(lambda: self._begin(runs, asked)))
        pending = [run for run in runs if run.id in missing]
        trained, waiting = self._work_for(pending)
        self._execute([run for run in pending if run.id not in waiting], trained)
        pending = [run for run in pending if run.id in waiting]
        self._execute(pending, self._work_for(pending)[0])

    def tables(self) -> Tables:
        return read_tables(self.store, self.experiment.settings)

    def _work_for(self, pending: Sequence[Run]) -> tuple[dict[str, Record], set[str]]:
        trained, waiting = hosts.decide(lambda: work_for(self.experiment, self.store, pending))
        return trained, set(waiting)

    def _execute(self, pending: Sequence[Run], trained: Mapping[str, Record]) -> None:
        if pending:
            runs = list(self._asked.values())
            job = dataclasses.replace(self._job, runs=runs, pending=pending, trained=trained)
            for result in self.experiment.execute(job):
                hosts.decide(functools.partial(self._commit, result))

    def _begin(self, runs: Sequence[Run], asked_by_hosts: Sequence[str]) -> list[str]:
        if len(set(asked_by_hosts)) > 1:
            raise UsageError(
                "The hosts were given different runs. Give each the same flags, files and code, "
                "and the same PYTHONHASHSEED if your code walks a set of strings."
            )
        finished = {record["run_id"]: record for record in self.store.records()}
        missing = [run for run in runs if run.id not in finished]
        to_score = sum(map(len, work_for(self.experiment, self.store, missing)))
        _logger.info(
            "Runs in %s: %d finished, %d to go%s.",
            *(self.store.directory, len(self._asked) - len(missing), len(missing)),
            f", of which {to_score} are only scored" * bool(to_score),
        )
        for run in runs:
            if run.inputs and run.id in finished:  # Its files may have moved.
                self.store.amend(run.id, finished[run.id]["settings"], run.inputs)
        self.store.save_amendments()
        self.store.note_origins({run.id: run.origins for run in runs})
        sources = {
            s for run in runs for one in run.inputs.values() for s in one["sources"].values()
        }
        user_code.save_sources(sources, self.store.directory)
        self._job.checkpoints.expect(entry_of(self.experiment, run) for run in missing)
        if missing and self._number is None:
            described = _describe(self._command, missing, self.options)
            self._number = self.store.log_command(self.experiment.name, described)
            _warn_of_float32(missing)
        return [run.id for run in missing]

    def _commit(self, result: Result) -> None:
        # An executor may have made its own Run, and left the origins out.
        run, tables = self._asked.get(result.run.id, result.run), dict(result.tables)
        for one in (one for one in self.experiment.inputs if one.kind in run.inputs):
            one.save(run.settings, run.inputs[one.kind], self.store.directory, run.id, tables)
        if result.arrays:
            self.store.save_arrays(run.id, result.arrays)
        result = dataclasses.replace(result, run=run, tables=tables)
        self.store.commit(record_of(self.experiment, result, self._number or 0))
        self._job.checkpoints.release(run.id)
        if time.monotonic() - self._tabulated > _SECONDS_BETWEEN_TABLES:
            self.tables().write(self.store.directory)
            self._tabulated, self._next_write = time.monotonic(), 0
            self._watch(self._live)

    def _watch(self, curves: Mapping[str, Sequence[Row]]) -> None:
        """Rewrites curves.csv, but spends only a small share of the time on that."""
        self._live |= {name: rows for name, rows in curves.items() if name in self._asked}
        self._unwritten |= bool(curves)
        if not self._unwritten or (began := time.monotonic()) < self._next_write:
            return
        tables = planned_tables(self.store, self.experiment, list(self._asked.values()))
        finished = tables.details.get("curves", pd.DataFrame(columns=["run_id"]))
        for name in set(finished.run_id):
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
        self._unwritten, self._next_write = False, ended + (ended - began) / _SHARE_FOR_CURVES


def _warn_of_float32(missing: Sequence[Run]) -> None:
    settings = [vars(run.settings) for run in missing]
    if runtime.has_faster_precisions() and any(s.get("precision") == "float32" for s in settings):
        _logger.warning(
            "The %s is running in float32, its slowest precision: try --precision=bfloat16 or "
            "tensorfloat32.",
            runtime.machine().platform.upper(),
        )


def _describe(command: str, runs: Sequence[Run], options: Options) -> dict[str, object]:
    precisions = {getattr(run.settings, "precision", None) for run in runs}
    return {
        "command": command,
        **runtime.describe(),
        "precision": ",".join(sorted(filter(None, precisions))),
        "deterministic": options.deterministic,
    }
