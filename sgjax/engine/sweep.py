"""Runs whatever a grid still lacks, and stores each result as it arrives."""

import contextlib
import functools
import logging
import socket
import time
from collections.abc import Callable, Sequence

import jax

from sgjax import files, stamps
from sgjax.engine import hosts, runtime
from sgjax.engine.checkpoints import Checkpoints
from sgjax.engine.experiment import Experiment, Job, Result, Run
from sgjax.engine.options import Options
from sgjax.engine.store import Store
from sgjax.engine.tabulate import read_tables

_SECONDS_BETWEEN_TABLES = 30

_logger = logging.getLogger(__name__)


def run_sweep(
    experiment: Experiment,
    runs: Sequence[Run],
    store: Store,
    options: Options,
    command: str,
    conclude: Callable[[], None],
) -> None:
    """Finishes every run, then calls `conclude` on process 0 while the directory is still held."""
    runtime.prepare(options)
    if jax.process_count() > 1 and not files.is_bucket(store.directory):
        _logger.warning(  # On every host, since the user may be watching any.
            "The sweep is written to %s on %s, which is process 0. On a TPU slice that can be any "
            "worker, so give --out a bucket or a shared disk there.",
            *(store.directory, hosts.decide(socket.gethostname)),
        )
    checkpoints = Checkpoints(store.directory / "checkpoints")
    with contextlib.ExitStack() as stack:

        def open_directory() -> tuple[list[str], int]:
            stack.enter_context(store.writing(experiment.name))
            finished = store.finished_ids()
            missing = [run for run in runs if run.id not in finished]
            _logger.info(
                "Runs in %s: %d finished, %d to go.",
                *(store.directory, len(runs) - len(missing), len(missing)),
            )
            number = -1
            if missing:
                number = store.log_command(experiment.name, _describe(command, missing, options))
                _warn_of_surprises(store, missing)
            checkpoints.open(finished)
            return sorted(finished), number

        finished_ids, command_number = hosts.decide(open_directory)
        finished = set(finished_ids)
        pending = [run for run in runs if run.id not in finished]
        tabulated = time.monotonic()

        def commit(result: Result) -> None:
            nonlocal tabulated
            store.commit(experiment, result, command_number)
            checkpoints.release(result.run.id)
            if time.monotonic() - tabulated > _SECONDS_BETWEEN_TABLES:
                read_tables(store, experiment.settings).write(store.directory)
                tabulated = time.monotonic()

        if pending:
            for result in experiment.execute(
                Job(runs, pending, options, checkpoints, store.directory)
            ):
                hosts.decide(functools.partial(commit, result))
        hosts.decide(conclude)


def _warn_of_surprises(store: Store, missing: Sequence[Run]) -> None:
    settings = [vars(run.settings) for run in missing]
    if coming := {(name, True) for own in settings for name in stamps.of(own)}:
        for warning in stamps.warnings(coming | stamps.tally(store.records())):
            _logger.warning(warning)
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
