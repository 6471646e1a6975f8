"""A cohort as functions of one run, whose traced settings are arguments."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sgjax import precision
from sgjax.arrays import PyTree, take
from sgjax.config.inputs import digest
from sgjax.config.settings import Settings, specs, static_part, traced_values
from sgjax.engine import train_step
from sgjax.engine.flat_params import unflatten
from sgjax.engine.stand_ins import Unreadable
from sgjax.engine.task import (
    STREAM_STEPS,
    Task,
    TrainingSettings,
    data_key,
    seed_of_data,
    with_extra,
)
from sgjax.engine.train_step import RunState
from sgjax.kernels import dispatch

Traced = dict[str, Any]
# Static settings that change no shape in most tasks.
LENGTHS = ("steps", "evaluations", "evaluate_at")
_STEPS = "(steps)"
_PREPARED = "(prepared)"  # No setting can have these names.

# Held while a family's Python runs, since it may seed NumPy or fill a cache, unaware of threads.
FAMILY_CODE = threading.RLock()


def program_key(settings: Settings) -> Hashable:
    """Returns a key shared by cohorts that differ only in LENGTHS, and so can share a program."""
    static = static_part(settings)
    return tuple(getattr(static, name) for name in specs(type(static)) if name not in LENGTHS)


def own_shape(task: type[Task], settings: TrainingSettings) -> Hashable:
    sizes = task.sizes_to_pad(settings)
    return None if sizes is None else sizes.shape


class ProgramKey(NamedTuple):
    """Equal for the cohorts that can share a program."""

    task: type[Task]
    settings: Hashable  # Their `program_key`.
    shape: Hashable


class StoredWeights(NamedTuple):
    """Parameters [row, ...] of the runs in these `rows` of a wave, and what `describe` gave."""

    rows: list[int]
    params: PyTree
    about: Any


class Cohort:
    """Each function takes a run's own arguments, and then those that a wave shares."""

    def __init__(
        self,
        task: type[Task],
        example: TrainingSettings,
        shared: Callable[[Any], PyTree] | None = None,
        related: Sequence[TrainingSettings] = (),
        chunk: int | None = None,
        shape: Hashable = None,
        on_cpu: bool = False,
    ) -> None:
        """`example` is any of its runs, and `related` are all that may share its program.

        `shape` is what they are padded to, by default the example's own.
        """
        self.task = task
        self.settings: Any = static_part(example)
        self.shape = own_shape(task, example) if shape is None else shape
        self.key = ProgramKey(task, program_key(example), self.shape)
        self.stops = example.evaluation_steps()
        # A CPU's loop ends at its stop. It then has one program wherever the evaluations lie, and
        # so the same bits. An accelerator would wait for the host at each test of that condition.
        self.ends_at_stop = on_cpu
        lengths = {tuple(getattr(run, n) for n in LENGTHS): run for run in (example, *related)}
        schedules = [run.evaluation_steps() for run in lengths.values()]
        self.chunk = chunk or (STREAM_STEPS if on_cpu else train_step.chunk_length(schedules))
        # Where a run has another value than the default, reading the default would be wrong.
        varied: dict[str, Any] = {
            name: Unreadable(name, isinstance(value, int | float))
            for run in (example, *related)
            for name, value in traced_values(run).items()
            if value != getattr(self.settings, name)
        }
        numbers = traced_arrays([example])
        self.unreadable = {name: varied[name] for name in sorted(varied.keys() - numbers.keys())}
        self.shared = (shared or task.load_shared)(dataclasses.replace(self.settings, **varied))
        self.example = example
        self._prepared = self.task_on_host(example).prepare()

    @functools.cached_property
    def shared_on_host(self) -> PyTree:
        return jax.device_get(self.shared)

    def traced(self, runs: Sequence[TrainingSettings]) -> Traced:
        """The traced settings and the steps of several runs, as arrays [run]."""
        return traced_arrays(runs) | {_STEPS: np.array([run.steps for run in runs], np.int32)}

    def starting(self, runs: Sequence[TrainingSettings]) -> Traced:
        """Returns the arguments of `start` and `draw`: `traced`, and each run's `Task.prepare`."""
        with FAMILY_CODE:
            known = {self.example: self._prepared}
            known |= {run: self.task_on_host(run).prepare() for run in {*runs} - known.keys()}
        prepared = jax.tree.map(lambda *leaves: np.stack(leaves), *(known[run] for run in runs))
        return {**self.traced(runs), _PREPARED: prepared}

    def arguments_of(self, run: Any = None) -> Traced:
        """`starting` for one run, by default the example, without the axis of runs."""
        return jax.tree.map(lambda rows: rows[0], self.starting([run or self.example]))

    def start(self, traced: Traced, active: jax.Array, shared: PyTree) -> RunState:
        return train_step.start(self.task_for(traced, shared), active)

    def draw(self, traced: Traced, shared: PyTree) -> PyTree:
        task = self.task_for(traced, shared)
        return task.data(data_key(task.settings))

    def train(
        self, traced: Traced, state: RunState, data: PyTree, shared: PyTree, span: jax.Array
    ) -> tuple[RunState, jax.Array]:
        """Trains one chunk, and returns `state.running` too, to be read after the state is donated.

        `span` [3] holds its first step, the step at which to stop, and that of the last evaluation.
        """
        # The running loss is cleared only now, so a longer run can go on without that evaluation.
        follows_evaluation = span[0] == span[2]
        state = state._replace(
            loss_sum=jax.numpy.where(follows_evaluation, 0, state.loss_sum),
            loss_count=jax.numpy.where(follows_evaluation, 0, state.loss_count),
        )
        steps = span[0] + np.arange(self.chunk, dtype=np.int32)
        task = self.task_for(traced, shared)
        state = train_step.train(task, state, data, steps, span[1], self.ends_at_stop)
        return state, state.running

    def evaluate(self, traced: Traced, state: RunState, data: PyTree, shared: PyTree) -> PyTree:
        return train_step.evaluate(self.task_for(traced, shared), state, data)

    def inspect(
        self, traced: Traced, params: PyTree, data: PyTree, details: PyTree, shared: PyTree
    ) -> PyTree:
        """Runs `Task.inspect`.

        `params` are a tree, as unflattening would double the compile time.
        """
        with dispatch.optimized(not self.task.needs_higher_derivatives):
            return self.task_for(traced, shared).inspect(params, data, details)

    def try_out(self, traced: Traced, shared: PyTree) -> PyTree:
        """Computes the first loss and evaluation, without the rest of a step."""
        state, data = self.start(traced, jax.numpy.bool_(1), shared), self.draw(traced, shared)
        task, key = self.task_for(traced, shared), jax.random.key(0, impl="threefry2x32")
        loss = task.loss(unflatten(state.params), data, state.steps_taken, key)
        return loss, train_step.evaluate(task, state, data)[1]

    def bytes_per_run(self) -> int:
        """Estimates a run's memory without compiling: data, the state twice, saved activations."""

        def held(traced: Traced, shared: PyTree) -> PyTree:
            state, data = self.start(traced, jax.numpy.bool_(1), shared), self.draw(traced, shared)
            task, key = self.task_for(traced, shared), jax.random.key(0, impl="threefry2x32")
            _, backward = jax.vjp(
                lambda p: with_extra(task.loss(p, data, state.steps_taken, key))[0],
                unflatten(state.params),
            )
            return data, state, state, backward

        traced = self.arguments_of()
        with FAMILY_CODE, precision.policy(self.settings.precision):
            leaves = jax.tree.leaves(jax.eval_shape(held, traced, self.shared))
        return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)

    def task_for(self, traced: Traced, shared: PyTree) -> Task:
        values = {**traced, **self.unreadable}
        prepared, steps = values.pop(_PREPARED, None), values.pop(_STEPS)
        task = self.task(dataclasses.replace(self.settings, **values), shared, prepared, steps)
        task.padded_shape = self.shape
        return task

    def task_on_host(self, run: TrainingSettings) -> Task:
        task = self.task(run, self.shared)
        task.padded_shape = self.shape
        return task

    def describe(self, run: TrainingSettings) -> Any:
        """Without padding, one description serves all the runs."""
        return self.task.describe(self.settings if self.shape is None else run)

    def to_store(self, runs: Sequence[TrainingSettings], params: PyTree) -> list[StoredWeights]:
        """Takes the padding off parameters [run, ...], and groups the runs by description."""
        with FAMILY_CODE:
            if self.shape is None:
                rows = list(range(len(runs)))
                return [StoredWeights(rows, params, self.describe(runs[0]))]
            described = [self.describe(run) for run in runs]
            groups: dict[str, list[int]] = {}
            for row, about in enumerate(described):
                groups.setdefault(digest(about), []).append(row)
            found = []
            for rows in groups.values():
                own = [self.task_on_host(runs[r]).without_padding(take(params, r)) for r in rows]
                stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *own)
                found.append(StoredWeights(rows, stacked, described[rows[0]]))
            return found


def traced_arrays(runs: Sequence[TrainingSettings]) -> Traced:
    """Each traced number of several runs, as an array [run]. None becomes 0."""
    rows = [traced_values(run) | {"data_seed": seed_of_data(run)} for run in runs]
    arrays = {}
    for name, spec in specs(type(runs[0])).items():
        integer = np.uint32 if spec.unsigned else np.int32
        if spec.traced and (dtype := {float: np.float32, int: integer, bool: bool}.get(spec.kind)):
            arrays[name] = np.array([row[name] or 0 for row in rows], dtype)
    return arrays
