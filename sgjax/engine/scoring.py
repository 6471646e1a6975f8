"""Scores runs from the weights that another run has trained. No step is taken."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax

from sgjax.arrays import PyTree
from sgjax.config.inputs import CODE
from sgjax.config.runs import Result, Row, Run
from sgjax.engine import distributed, padding, train_step
from sgjax.engine.cohort import FAMILY_CODE, Cohort, Traced
from sgjax.engine.compile import compiler_options
from sgjax.engine.job import Job
from sgjax.engine.results import curve_row, result_of
from sgjax.engine.task import Task
from sgjax.store.records import Record


def results(
    task: type[Task], shared: Callable[[Any], PyTree] | None, job: Job, runs: Sequence[Run]
) -> Iterator[Result]:
    """Scores the runs on process 0, which has the weights, and yields results on every host."""
    for members in padding.cohorts(task, runs, job.options):
        scorer = _Scorer(task, shared, job, members)
        for run in members.runs:
            yield Result(run, **distributed.broadcast(functools.partial(scorer.fields, run)))


class _Scorer:
    def __init__(
        self,
        task: type[Task],
        shared: Callable[[Any], PyTree] | None,
        job: Job,
        members: padding.Members,
    ) -> None:
        settings: list[Any] = [run.settings for run in members.runs]
        self._job = job
        self._cohort = Cohort(task, settings[0], shared, related=settings, shape=members.shape)
        options = compiler_options(jax.default_backend(), True, job.options.deterministic, "once")
        self._draw = jax.jit(self._cohort.draw, compiler_options=options)
        self._score = jax.jit(self._scores, compiler_options=options)

    def fields(self, run: Run) -> dict[str, Any]:
        """Scores one run, and returns the fields of its Result other than `run`."""
        record, cohort = self._job.trained[run.id], self._cohort
        notes = {"trained_as": record["run_id"], **record["notes"]}
        if record["status"] != "done":
            curves = _carried(record, run, ["step", "train_loss"])
            return {
                "metrics": {},
                "tables": {"curves": curves},
                "status": "diverged",
                "notes": notes,
            }
        remedy = "Restore them, or delete that folder to train again."
        params = self._job.checkpoints.load_run(notes, remedy)
        traced, platform = cohort.arguments_of(run.settings), jax.default_backend()
        with FAMILY_CODE:
            own: Any = run.settings
            params = cohort.task_on_host(own).with_padding(params)
            with self._job.compiler.tracing(cohort, "draw", platform, threaded=True):
                data = self._draw(traced, cohort.shared)
            with self._job.compiler.tracing(cohort, "evaluate", platform, threaded=True):
                row, findings = jax.device_get(self._score(traced, params, data, cohort.shared))
            if (about := cohort.describe(own)) is not None:
                notes["description"] = self._job.checkpoints.save_description(about)
        last = dict(curve_row(cohort.task, run.settings, row))
        numbers = [name for name, value in last.items() if not isinstance(value, list)]
        *earlier, trained = _carried(record, run, ["step", *sorted({*numbers, "train_loss"})])
        kept = {n: v for n, v in record["metrics"].items() if n in ("stream_hash", "steps_taken")}
        result = result_of(cohort.task, run, [*earlier, trained | last], findings, notes, kept)
        return {name: value for name, value in vars(result).items() if name != "run"}

    def _scores(
        self, traced: Traced, params: PyTree, data: PyTree, shared: PyTree
    ) -> tuple[Row, PyTree]:
        row, details = train_step.evaluated(self._cohort.task_for(traced, shared), params, data)
        return row, self._cohort.inspect(traced, params, data, details, shared)


def _carried(record: Record, run: Run, columns: Sequence[str]) -> list[dict[str, Any]]:
    """Copies the trained run's curve, keeping only the training loss and unchanged splits."""

    def splits(inputs: Mapping[str, Any]) -> set[tuple]:
        code = inputs.get(CODE, {}).get("version")  # Another model may score them otherwise.
        return {
            (*split, code) for known in inputs.values() for split in known.get("splits", {}).items()
        }

    same = [
        f"{re.escape(name)}_(accuracy|loss)"
        for name, *_ in splits(record["inputs"]) & splits(run.inputs)
    ]
    known = re.compile("|".join(["step$", "train_loss$", *same]))
    return [
        {
            name: row[name] if known.match(name) and row.get(name) is not None else math.nan
            for name in columns
        }
        for row in record["tables"]["curves"]
    ]
