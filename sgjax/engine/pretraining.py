"""A run whose weights other runs build on. It trains once in a sweep's directory."""

import dataclasses
import logging
from typing import Any, NamedTuple

import jax

from sgjax import files
from sgjax.engine import hosts
from sgjax.engine.experiment import Job, Row, Run
from sgjax.engine.task import Task, named_key
from sgjax.engine.trainer import Trainer
from sgjax.errors import UsageError

_logger = logging.getLogger(__name__)


class Pretrained(NamedTuple):
    params: Any
    metrics: Row


def pretrained(task: type[Task], run: Run, job: Job) -> Pretrained:
    """Its record is kept among the checkpoints, since it is no row of the results."""
    path = job.directory / "checkpoints" / "pretraining" / f"{run.id}.json"
    if job.costs is not None:  # Any weights will do for timing the runs that build on them.
        pending = [] if path.exists() else [run]
        list(Trainer(task)(dataclasses.replace(job, runs=[run], pending=pending)))
        return Pretrained(jax.jit(task(run.settings).init)(named_key(0, "init")), {})
    if not hosts.decide(path.exists):
        _logger.info("Pretraining %s, which the runs then share.", run.id)
        (result,) = Trainer(task)(dataclasses.replace(job, runs=[run], pending=[run]))
        if result.status != "done":
            raise UsageError(f"The pretraining run {run.id} diverged. Choose a smaller model.")
        record = {"settings": dataclasses.asdict(run.settings), "metrics": result.metrics}
        hosts.decide(lambda: files.write_json(path, {**record, **result.notes}))
    hosts.decide(lambda: job.checkpoints.release(run.id))

    def load() -> tuple[Any, Row]:
        remedy = f"Delete {path}, and it trains again."
        record = files.read_json(path, remedy, _checked)
        return job.checkpoints.load_run(record, remedy), record["metrics"]

    return Pretrained(*hosts.decide(load))


def _checked(record: Any) -> dict[str, Any]:
    if not {"metrics", "weights", "row"} <= dict(record).keys():
        raise ValueError("it names no weights")
    return record
