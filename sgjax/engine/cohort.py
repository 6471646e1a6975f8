"""A cohort as functions of one run, whose traced settings are arguments."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from sgjax import precision
from sgjax.config.settings import specs, static_part, traced_values
from sgjax.engine import step
from sgjax.engine.fusing import unfuse
from sgjax.engine.stand_ins import Unreadable
from sgjax.engine.step import RunState
from sgjax.engine.task import Task, TrainingSettings, data_key, seed_of_data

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
        relatives: Sequence[TrainingSettings] = (),
    ) -> None:
        """`example` is any of its runs, and `relatives` are all that may share its program."""
        self.task = task
        self.settings: Any = static_part(example)
        self.stops = step.evaluation_steps(example.steps, example.evaluations)
        self.chunk = chunk or step.chunk_length([self.stops])
        # Where a run has another value than the default, reading the default would be wrong.
        varied: dict[str, Any] = {
            name: Unreadable(name, isinstance(value, int | float))
            for run in (example, *relatives)
            for name, value in traced_values(run).items()
            if value != getattr(self.settings, name)
        }
        numbers = traced_arrays([example])
        self.unreadable = {name: varied[name] for name in sorted(varied.keys() - numbers.keys())}
        self.shared = (shared or task.load_shared)(dataclasses.replace(self.settings, **varied))
        self.example = example
        self._prepared = task(example, self.shared).prepare()

    @functools.cached_property
    def shared_on_host(self) -> Any:
        return jax.device_get(self.shared)

    def traced(self, runs: Sequence[Any]) -> Traced:
        """The traced settings and the steps of several runs, as arrays [run]."""
        return traced_arrays(runs) | {_STEPS: np.array([run.steps for run in runs], np.int32)}

    def starting(self, runs: Sequence[Any]) -> Traced:
        """What `start` and `draw` take: `traced`, and what each run prepares on the host."""
        with FAMILY_CODE:
            prepared = [
                self._prepared if run == self.example else self.task(run, self.shared).prepare()
                for run in runs
            ]
        traced = self.traced(runs)
        return {**traced, _PREPARED: jax.tree.map(lambda *leaves: np.stack(leaves), *prepared)}

    def start(self, traced: Traced, active: jax.Array, shared: Any) -> RunState:
        return step.start(self.task_for(traced, shared), active)

    def draw(self, traced: Traced, shared: Any) -> Any:
        task = self.task_for(traced, shared)
        return task.data(data_key(task.settings))

    def train(
        self, traced: Traced, state: RunState, data: Any, shared: Any, span: jax.Array
    ) -> tuple[RunState, jax.Array]:
        """One chunk. `span` [2] holds its first step and the step at which to stop.

        Whether the run goes on comes a second time, to be read after the state is donated.
        """
        steps = span[0] + np.arange(self.chunk, dtype=np.int32)
        state = step.train(self.task_for(traced, shared), state, data, steps, span[1])
        return state, state.running

    def evaluate(self, traced: Traced, state: RunState, data: Any, shared: Any) -> Any:
        return step.evaluate(self.task_for(traced, shared), state, data)

    def inspect(self, traced: Traced, params: Any, data: Any, details: Any, shared: Any) -> Any:
        """`params` come by name. Cutting them from a vector would be half of its compilation."""
        task = self.task_for(traced, shared)
        task.details = details
        return task.inspect(params, data)

    def try_out(self, traced: Traced, shared: Any) -> Any:
        """The first loss and evaluation, without the rest of a step."""
        state, data = self.start(traced, jax.numpy.bool_(1), shared), self.draw(traced, shared)
        task, key = self.task_for(traced, shared), jax.random.key(0, impl="threefry2x32")
        loss = task.loss(unfuse(state.params), data, state.steps_taken, key)
        return loss, step.evaluate(task, state, data)[1]

    def bytes_per_run(self) -> int:
        """An estimate, without compiling: the data, the state twice and the saved activations."""

        def held(traced: Traced, shared: Any) -> Any:
            state, data = self.start(traced, jax.numpy.bool_(1), shared), self.draw(traced, shared)
            task, key = self.task_for(traced, shared), jax.random.key(0, impl="threefry2x32")
            _, backward = jax.vjp(
                lambda p: task.loss(p, data, state.steps_taken, key), unfuse(state.params)
            )
            return data, state, state, backward

        traced = jax.tree.map(lambda values: values[0], self.starting([self.example]))
        with FAMILY_CODE, precision.policy(self.settings.precision):
            leaves = jax.tree.leaves(jax.eval_shape(held, traced, self.shared))
        return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)

    def task_for(self, traced: Traced, shared: Any) -> Task:
        values = {**traced, **self.unreadable}
        prepared, steps = values.pop(_PREPARED, None), values.pop(_STEPS)
        task = self.task(dataclasses.replace(self.settings, **values), shared, prepared)
        task.steps_of_run = steps
        return task


def traced_arrays(runs: Sequence[TrainingSettings]) -> Traced:
    """Each traced number of several runs, as an array [run]. None becomes 0."""
    rows = [traced_values(run) | {"data_seed": seed_of_data(run)} for run in runs]
    arrays = {}
    for name, spec in specs(type(runs[0])).items():
        whole = np.uint32 if spec.unsigned else np.int32
        if spec.traced and (dtype := {float: np.float32, int: whole, bool: bool}.get(spec.kind)):
            arrays[name] = np.array([row[name] or 0 for row in rows], dtype)
    return arrays
