"""Draws a wave's batches in Python, while the devices take the steps before them."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from sgjax.arrays import PyTree
from sgjax.engine.cohort import FAMILY_CODE, Cohort
from sgjax.engine.task import STREAM_STEPS

_SECONDS_TO_JUDGE = 3


class Feeder:
    def __init__(self, draws: Mapping[Any, Callable[[Sequence[int]], PyTree]], rows: Sequence[Any]):
        self._draws, self._rows = draws, rows
        self._began: float | None = None
        self._seconds = 0.0

    @classmethod
    def of(cls, cohort: Cohort, rows: Sequence[Any]) -> Self | None:
        """`rows` has the settings of each. None if the task has no `host_batches`."""
        with FAMILY_CODE:
            draws: Any = {run: cohort.task_on_host(run).host_batches() for run in {*rows}}
        return cls(draws, rows) if all(draws.values()) else None

    def batches(self, steps: range) -> PyTree:
        """Returns arrays [row, STREAM_STEPS, ...]."""
        self._began = self._began or time.monotonic()
        before = time.thread_time()
        with FAMILY_CODE:
            drawn = {run: draw(steps) for run, draw in self._draws.items()}
        order = ((np.arange(STREAM_STEPS) - steps.start) % STREAM_STEPS).clip(max=len(steps) - 1)
        stacked = jax.tree.map(lambda *rows: np.stack(rows)[:, order], *map(drawn.get, self._rows))
        self._seconds += time.thread_time() - before
        return stacked

    @property
    def is_slow(self) -> bool:
        """Whether drawing has taken over a third of the time."""
        elapsed = time.monotonic() - (self._began or 0)
        return self._seconds > max(_SECONDS_TO_JUDGE, elapsed / 3)
