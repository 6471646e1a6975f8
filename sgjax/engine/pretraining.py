"""Runs whose weights other runs build on. Each trains once in a sweep's directory."""

import dataclasses
import functools
import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
from etils import epath

from sgjax import files
from sgjax.engine import hosts
from sgjax.engine.checkpoints import Checkpoints
from sgjax.engine.experiment import Job, Row, Run
from sgjax.engine.settings import static_part
from sgjax.engine.task import Task, named_key
from sgjax.engine.trainer import Trainer
from sgjax.errors import UsageError

_logger = logging.getLogger(__name__)


class Pretrained(NamedTuple):
    params: Any
    metrics: Row


def pretrained(task: type[Task], runs: Iterable[Run], job: Job) -> dict[Run, Pretrained]:
    """Their records are kept among the checkpoints, since they are no rows of the results."""
    paths = {run: _record(job.directory, run) for run in runs}
    missing = hosts.decide(lambda: [run.id for run, path in paths.items() if not path.exists()])
    pending = [run for run in paths if run.id in missing]
    if pending and job.costs is None:
        _logger.info("Pretraining what the runs build on: %d to go.", len(pending))
    options = dataclasses.replace(job.options, keep_steps=())
    quiet = dataclasses.replace(job, runs=list(paths), pending=pending, options=options, watch=None)
    for result in Trainer(task)(quiet):
        run = result.run
        if result.status != "done":
            raise UsageError(f"The pretraining run {run.id} diverged. Choose a smaller model.")
        record = {"settings": dataclasses.asdict(run.settings), "metrics": result.metrics}
        hosts.decide(functools.partial(files.write_json, paths[run], {**record, **result.notes}))
    if job.costs is not None:
        return untrained(task, paths)

    def load(run: Run) -> tuple[Any, ...]:
        job.checkpoints.release(run.id)
        return tuple(stored(job.directory, run, job.checkpoints))

    return {run: Pretrained(*hosts.decide(functools.partial(load, run))) for run in paths}


def stored(directory: epath.Path, run: Run, checkpoints: Checkpoints) -> Pretrained:
    remedy = f"Delete {_record(directory, run)}, and it trains again."
    record = files.read_json(_record(directory, run), remedy, _checked)
    return Pretrained(checkpoints.load_run(record, remedy), record["metrics"])


def untrained(task: type[Task], runs: Iterable[Run]) -> dict[Run, Pretrained]:
    """Any weights will do for timing or compiling the runs that build on them."""
    initial = functools.cache(lambda static: jax.jit(task(static).init)(named_key(0, "init")))
    return {run: Pretrained(initial(static_part(run.settings)), {}) for run in runs}


def _record(directory: epath.Path, run: Run) -> epath.Path:
    return directory / "checkpoints" / "pretraining" / f"{run.id}.json"


def _checked(record: Any) -> dict[str, Any]:
    if not {"metrics", "weights", "row"} <= dict(record).keys():
        raise ValueError("it names no weights")
    return record
