"""A cohort as functions of one run, whose traced settings are arguments."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from sgjax import precision
from sgjax.engine import step
from sgjax.engine.fusing import unfuse
from sgjax.engine.settings import specs, static_part, traced_values
from sgjax.engine.step import RunState
from sgjax.engine.task import Task, TrainingSettings, data_key

Traced = dict[str, Any]
# Static settings that change no shape in most tasks. Cohorts that differ only in these are kin.
LENGTHS = ("steps", "evaluations")
_STEPS = "(steps)"
_PREPARED = "(prepared)"  # No setting can have these names.

# Held while a family's Python runs, since it may seed NumPy or fill a cache, unaware of threads.
FAMILY_CODE = threading.RLock()


def kin_of(settings: TrainingSettings) -> Hashable:
    """Equal for the cohorts that differ only in their lengths, and so can share a program."""
    static = static_part(settings)
    return tuple(getattr(static, name) for name in specs(type(static)) if name not in LENGTHS)


class Cohort:
    """Each function takes a run's own arguments, and then those that a wave shares."""

    def __init__(
        self,
        task: type[Task],
        example: TrainingSettings,
        shared: Callable[[Any], Any] | None = None,
        chunk: int | None = None,
    ) -> None:
        """`example` is any of its runs."""
        self.task = task
        self.settings: Any = static_part(example)
        self.stops = step.evaluation_steps(example.steps, example.evaluations)
        self.chunk = chunk or step.chunk_length([self.stops])
        self.shared = (shared or task.load_shared)(self.settings)
        self.example = example
        self._prepared = task(example, self.shared).prepare()

    @functools.cached_property
    def shared_on_host(self) -> Any:
        return jax.device_get(self.shared)

    def traced(self, runs: Sequence[Any]) -> Traced:
        """The traced settings and the steps of several runs, as arrays [run]."""
        declared = specs(type(self.settings))
        rows = [
            traced_values(run) | {"data_seed": run.seed if run.data_seed is None else run.data_seed}
            for run in runs
        ]
        dtypes = {float: np.float32, int: np.uint32, bool: np.bool_}
        return {
            name: np.array([row[name] or 0 for row in rows], dtypes[declared[name].kind])
            for name in rows[0]
            if declared[name].kind in dtypes  # Text reaches the program through `prepare`.
        } | {_STEPS: np.array([run.steps for run in runs], np.int32)}

    def starting(self, runs: Sequence[Any]) -> Traced:
        """What `start` and `draw` take: `traced`, and what each run prepares on the host."""
        with FAMILY_CODE:
            prepared = [
                self._prepared if run == self.example else self.task(run, self.shared).prepare()
                for run in runs
            ]
        return {**self.traced(runs), _PREPARED: jax.tree.map(lambda *own: np.stack(own), *prepared)}

    def start(self, traced: Traced, active: jax.Array, shared: Any) -> RunState:
        return step.start(self._task(traced, shared), active)

    def draw(self, traced: Traced, shared: Any) -> Any:
        task = self._task(traced, shared)
        return task.data(data_key(task.settings))

    def train(
        self, traced: Traced, state: RunState, data: Any, shared: Any, span: jax.Array
    ) -> tuple[RunState, jax.Array]:
        """One chunk. `span` [2] holds its first step and the step at which to stop.

        Whether the run is active comes a second time, to be read after the state is donated.
        """
        steps = span[0] + np.arange(self.chunk, dtype=np.int32)
        state = step.train(self._task(traced, shared), state, data, steps, span[1])
        return state, state.active

    def evaluate(self, traced: Traced, state: RunState, data: Any, shared: Any) -> Any:
        return step.evaluate(self._task(traced, shared), state, data)

    def inspect(self, traced: Traced, params: Any, data: Any, details: Any, shared: Any) -> Any:
        """`params` come by name. Cutting them from a vector would be half of its compilation."""
        task = self._task(traced, shared)
        task.evaluation_details = details
        return task.inspect(params, data)

    def bytes_per_run(self) -> int:
        """An estimate, without compiling: the data, the state twice and the saved activations."""

        def held(traced: Traced, shared: Any) -> Any:
            state, data = self.start(traced, jax.numpy.bool_(1), shared), self.draw(traced, shared)
            task, key = self._task(traced, shared), jax.random.key(0, impl="threefry2x32")
            _, backward = jax.vjp(
                lambda p: task.loss(p, data, state.steps_taken, key), unfuse(state.params)
            )
            return data, state, state, backward

        traced = jax.tree.map(lambda values: values[0], self.starting([self.example]))
        with FAMILY_CODE, precision.policy(self.settings.precision):
            leaves = jax.tree.leaves(jax.eval_shape(held, without_lengths(traced), self.shared))
        return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)

    def _task(self, traced: Traced, shared: Any) -> Task:
        values = dict(traced)
        prepared, steps = values.pop(_PREPARED, None), values.pop(_STEPS, None)
        if steps is not None:
            values |= dict.fromkeys(LENGTHS, _Withheld())
        task = self.task(dataclasses.replace(self.settings, **values), shared, prepared)
        if steps is not None:
            task.steps_of_run = steps
        return task


def without_lengths(traced: Traced) -> Traced:
    """Given these, a cohort's functions can read its lengths, and serve no other cohort."""
    return {name: values for name, values in traced.items() if name != _STEPS}


class _Withheld:
    """Stands for a length in a trace that must hold for any. Whatever uses it fails."""

    def _refuse(self, *_: Any) -> Any:
        raise TypeError("This trace has no fixed length.")

    __bool__ = __eq__ = __format__ = __hash__ = __repr__ = _refuse
    __class__ = property(_refuse)  # For isinstance.
