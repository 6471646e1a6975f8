"""Catches a user's task that draws from Python or NumPy, whose numbers a trace freezes."""

import contextlib
import inspect
import logging
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from sgjax.arrays import PyTree
from sgjax.engine.cohort import Cohort
from sgjax.engine.task import Task
from sgjax.errors import UsageError
from sgjax.prng import reached_outputs

_REMEDY = "Draw with jax.random from the key that it is given, or in `prepare` from settings.seed."


_logger = logging.getLogger(__name__)


@contextlib.contextmanager
def checked(cohort: Cohort) -> Iterator[None]:
    """Surrounds the first tracing of a cohort's programs."""
    before = _state_of(cohort.task)
    _check_start(cohort)
    yield
    _check_step(cohort, _state_of(cohort.task) != before)


def _state_of(task: type[Task]) -> bytes:
    """Returns the state of the global random generators, and of those in the task's module."""
    kinds = (random.Random, np.random.Generator, np.random.RandomState)
    names = vars(sys.modules[task.__module__]) if task.__module__ in sys.modules else {}
    kept = [
        v for v in names.values() if isinstance(v, kinds) and not isinstance(v, random.SystemRandom)
    ]
    return pickle.dumps((random.getstate(), np.random.get_state(), kept))


def _check_start(cohort: Cohort) -> None:
    """Traces the data and the initial weights twice, to detect randomness from outside JAX."""
    starting = cohort.arguments_of()
    active = np.bool_(True)
    drawn = _same_twice("data", cohort.draw, starting, cohort.shared).jaxpr
    _same_twice("initial weights", cohort.start, starting, active, cohort.shared)
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(starting)]
    seeded = ["seed" in name or "prepared" in name for name in names]
    reached = reached_outputs(drawn, seeded + [True] * len(jax.tree.leaves(cohort.shared)))
    if reached and not any(reached):
        _logger.warning(
            "Every seed gets the same data, since %s does not use its key, so the intervals cover "
            "training alone. If that is not meant: %s If it is, give the data in `load_shared`.",
            cohort.task.__name__,
            _REMEDY,
        )


def _check_step(cohort: Cohort, moved: bool) -> None:
    """Checks a step for outside randomness.

    That is slow, so only if a generator has `moved` or the code makes one.
    """
    methods = (cohort.task.loss, cohort.task.evaluate)
    names = {name for method in methods for name in _names_in(method)}
    if moved or names & {"default_rng", "RandomState", "Random"}:
        _same_twice("batches or evaluations", cohort.try_out, cohort.arguments_of(), cohort.shared)
    if not moved:
        return
    _logger.warning(
        "%s draws from Python's or NumPy's generators as it is traced, so every seed gets "
        "the same numbers from them. %s",
        cohort.task.__name__,
        _REMEDY,
    )


def _names_in(method: Callable[..., Any]) -> tuple[str, ...]:
    return getattr(getattr(inspect.unwrap(method), "__code__", None), "co_names", ())


def _same_twice(what: str, function: Callable[..., Any], *arguments: PyTree) -> jax.stages.Traced:
    traces = [jax.jit(lambda *given: function(*given)).trace(*arguments) for _ in range(2)]
    first, second = (  # A callback's address changes from trace to trace.
        [line for line in trace.lower().as_text().splitlines() if "callback" not in line]
        for trace in traces
    )
    if first != second:
        raise UsageError(
            f"The {what} of this family or model come from Python's or NumPy's random numbers. "
            f"Those are drawn once, when the code is traced, so every seed would get the same. "
            f"{_REMEDY}"
        )
    return traces[0]
