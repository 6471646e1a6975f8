"""Makes a finished run's result from its curve and from what its task found."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sgjax.arrays import PyTree
from sgjax.config.runs import Result, Row, Run
from sgjax.engine.cohort import FAMILY_CODE
from sgjax.engine.task import FOR_HOST, Task, scalars


def curve_row(task: type[Task], settings: Any, evaluated: Mapping[str, PyTree]) -> Row:
    """Turns the NumPy arrays of one run's evaluation into plain numbers."""
    row = {name: plain(value) for name, value in evaluated.items() if name != FOR_HOST}
    if FOR_HOST not in evaluated:
        return row
    with FAMILY_CODE:
        return task.score_on_host(settings, row, evaluated[FOR_HOST])


def result_of(
    task: type[Task], run: Run, curve: Sequence[Row], findings: PyTree, notes: Row, trained: Row
) -> Result:
    """Builds a run's Result with `Task.summarize`. `trained` has the metrics from training."""
    with FAMILY_CODE:
        metrics, tables = task.summarize(run.settings, curve, findings)
    curves = {"curves": list(map(scalars, curve))}
    return Result(run, {**metrics, **trained}, {**curves, **tables}, "done", notes, _arrays(curve))


def diverged(run: Run, curve: Sequence[Row], notes: Row) -> Result:
    return Result(run, {}, {"curves": list(map(scalars, curve))}, "diverged", notes, _arrays(curve))


def _arrays(curve: Sequence[Row]) -> Row:
    """Stacks the curve's non-scalar values as [evaluation, ...], with the `step` of each."""
    rows = [row for row in curve if len(scalars(row)) < len(row)]
    names = ["step", *sorted(rows[0].keys() - scalars(rows[0]).keys())] if rows else []
    return {name: [row[name] for row in rows] for name in names}


def plain(value: np.ndarray) -> Any:
    """Converts each float32 to its shortest decimal: 0.1, not 0.10000000149."""
    return list(map(plain, value)) if value.ndim else float(str(np.float32(value)))
