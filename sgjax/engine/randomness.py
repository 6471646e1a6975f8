"""Catches a user's task that draws from Python or NumPy, whose numbers a trace freezes."""

import logging
import pickle
import random
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sgjax.engine.cohort import Cohort
from sgjax.errors import UsageError

_REMEDY = "Draw with jax.random from the key that it is given, or in `prepare` from settings.seed."

_logger = logging.getLogger(__name__)


def global_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def check_start(cohort: Cohort) -> None:
    """Traces the data and the initial weights twice. Any generator then gives itself away."""
    starting, active = _one_run(cohort), np.bool_(True)
    drawn = _same_twice("data", cohort.draw, starting, cohort.shared).jaxpr.jaxpr
    _same_twice("initial weights", cohort.start, starting, active, cohort.shared)
    reached = set(map(id, drawn.invars))
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(starting)]
    for name, variable in zip(names, drawn.invars, strict=False):
        if not ("seed" in name or "prepared" in name):
            reached.remove(id(variable))
    for equation in drawn.eqns:
        if reached.intersection(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    if drawn.outvars and not reached.intersection(map(id, drawn.outvars)):
        _logger.warning(
            "Every seed gets the same data, since %s does not use its key, so the intervals cover "
            "training alone. If that is not meant: %s If it is, give the data in `load_shared`.",
            *(cohort.task.__name__, _REMEDY),
        )


def check_step(cohort: Cohort) -> None:
    """For a cohort whose tracing has moved a global generator."""
    _same_twice("batches or evaluations", cohort.try_out, _one_run(cohort), cohort.shared)
    _logger.warning(
        "%s draws from Python's or NumPy's global generator as it is traced, so every seed gets "
        "the same numbers from it. %s",
        *(cohort.task.__name__, _REMEDY),
    )


def _one_run(cohort: Cohort) -> Any:
    return jax.tree.map(lambda values: values[0], cohort.starting([cohort.example], lengths=False))


def _same_twice(what: str, function: Callable[..., Any], *arguments: Any) -> Any:
    traces = [jax.jit(lambda *given: function(*given)).trace(*arguments) for _ in range(2)]
    first, second = (trace.lower().as_text() for trace in traces)
    if first != second and "callback" not in first:  # A callback's address changes.
        raise UsageError(
            f"The {what} of this family or model come from Python's or NumPy's random numbers. "
            f"Those are drawn once, when the code is traced, so every seed would get the same. "
            f"{_REMEDY}"
        )
    return traces[0]
