"""The trainer's contract: one run, described by pure functions."""

import abc
import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import jax
import optax

from sgjax.arrays import MODEL_STATE, PyTree
from sgjax.config.built_in import built_in
from sgjax.config.evaluations import MOST_EVALUATIONS, evaluation_steps
from sgjax.config.inputs import Input
from sgjax.config.runs import Row
from sgjax.config.settings import MAX_SEED, Settings, setting
from sgjax.engine.flat_params import Elementwise
from sgjax.errors import UsageError
from sgjax.precision import PRECISIONS
from sgjax.prng import stream_id


@built_in
@dataclasses.dataclass(frozen=True)
class TrainingSettings(Settings):
    """What every trained run has."""

    data_seed: int | None = setting(
        None,
        "Seed of the data. By default each run draws its own, from its seed.",
        traced=True,
        minimum=0,
        maximum=MAX_SEED,
    )
    steps: int = setting(1000, "Optimiser steps.", minimum=1, maximum=10**9, hyperparameter=True)
    batch_size: int = setting(
        32,
        "Examples per step, at most: an epoch's steps share them evenly.",
        minimum=1,
        maximum=8192,
        hyperparameter=True,
    )
    learning_rate: float = setting(
        1e-3, "Peak learning rate.", traced=True, above=0, hyperparameter=True
    )
    weight_decay: float = setting(
        0.01, "AdamW's weight decay.", traced=True, minimum=0, hyperparameter=True
    )
    evaluations: int = setting(
        1,
        "Evenly spaced evaluations, the last at the final step.",
        minimum=1,
        maximum=MOST_EVALUATIONS,
    )
    evaluate_at: tuple[str, ...] = setting(
        (),
        "In place of those: log:40, every:100 or a list of steps. It makes no new run.",
        incidental=True,
    )
    precision: str = setting(
        "float32",
        "tensorfloat32 rounds the inputs of matmuls on an accelerator. bfloat16 holds them "
        "in 16 bits on any device, and on an accelerator the activations too.",
        choices=PRECISIONS,
    )

    def resolved(self) -> Self:
        self.evaluation_steps()  # It refuses what names none.
        return self

    def evaluation_steps(self) -> tuple[int, ...]:
        return evaluation_steps(self.steps, self.evaluations, self.evaluate_at)

    def can_be_extended(self) -> bool:
        """Whether its last state is kept, for a run with more steps to go on from."""
        return False

    def patch(self) -> int:
        return int(self.precision == "bfloat16")  # It holds activations in 16 bits too.


S = TypeVar("S", bound=TrainingSettings)
Metrics = Mapping[str, jax.Array]
FOR_HOST = "(for the host)"  # The entry of an evaluation that goes to `Task.score_on_host`.
STREAM_STEPS = 32  # No chunk of steps is longer.


def named_key(seed: jax.Array | int, purpose: str) -> jax.Array:
    """The key of one purpose under one seed. Threefry is exact under vmap on every device."""
    root = jax.random.key(jax.numpy.asarray(seed, "uint32"), impl="threefry2x32")
    return jax.random.fold_in(root, stream_id(purpose))


def seed_of_data(settings: TrainingSettings) -> int:
    return settings.seed if settings.data_seed is None else settings.data_seed


def data_key(settings: TrainingSettings) -> jax.Array:
    return named_key(seed_of_data(settings), "data")


def scalars(row: Row) -> dict[str, Any]:
    return {name: value for name, value in row.items() if not isinstance(value, list)}


class EarlyStop(NamedTuple):
    """A run ends after `patience` evaluations in which `metric` reached no new low."""

    metric: str
    patience: int
    after: int = 0  # Evaluations up to this step do not count.


class Sizes(Protocol):
    """The room that some runs need, of a task whose results do not depend on the room they get."""

    @property
    def kind(self) -> Hashable:
        """Equal for the sizes that can be merged."""

    @property
    def shape(self) -> Hashable:
        """What a program for them is compiled for. The task gets it as `padded_shape`."""

    @property
    def fits(self) -> bool:
        """Whether one run's padded data stay within the task's limit."""

    def merged(self, other: Self) -> Self:
        """The smallest sizes that hold both."""

    def seconds(self, steps: int, evaluations: int) -> float:
        """Estimates an accelerator's time for so many of them."""


@built_in
class Task(abc.ABC, Generic[S]):
    """One run. The trainer builds it inside `vmap`, so traced settings are JAX scalars here.

    Attributes:
        shared: What `load_shared` returned.
        prepared: In `data` and `init`, what `prepare` returned.
        steps_of_run: `settings.steps` as a JAX scalar. A task that reads only this compiles once
            for all values of --steps.
        padded_shape: The shape that the planner has chosen, if the task has `sizes_to_pad`.
    """

    # The host's CPU draws the data, which spares an accelerator a slow compilation.
    draws_on_host = True
    # Our layers then go without their own gradient rules and native kernels, which are faster but
    # allow neither forward mode nor a second derivative.
    needs_higher_derivatives = False
    padded_shape: Any = None

    def __init__(
        self,
        settings: S,
        shared: PyTree = None,
        prepared: PyTree = None,
        steps_of_run: jax.Array | None = None,
    ) -> None:
        self.settings, self.shared, self.prepared = settings, shared, prepared
        self.steps_of_run = settings.steps if steps_of_run is None else steps_of_run

    @abc.abstractmethod
    def data(self, key: jax.Array) -> PyTree:
        """Draws the run's data, as arrays whose shapes follow from its static settings."""

    @abc.abstractmethod
    def init(self, key: jax.Array) -> PyTree:
        """Returns the initial parameters, as nested dictionaries.

        An entry "model_state" is not trained. It changes only by `next_model_state`.
        """

    @abc.abstractmethod
    def loss(
        self, params: PyTree, data: PyTree, step: jax.Array, key: jax.Array
    ) -> jax.Array | tuple[jax.Array, jax.Array]:
        """Returns the loss of `step`, counted from 0, on a batch of its choosing. `key` is fresh.

        It may return (loss, batch). Those integers are hashed into the column `stream_hash`.
        """

    @abc.abstractmethod
    def evaluate(self, params: PyTree, data: PyTree) -> Metrics | tuple[Metrics, PyTree]:
        """Returns one row of curves.csv. Values that are no scalars are saved in arrays/.

        It may return (row, details). `inspect` gets the last details, and so repeats no pass.
        """

    def optimizer(self) -> optax.GradientTransformation:
        settings = self.settings
        return Elementwise(*optax.adamw(settings.learning_rate, weight_decay=settings.weight_decay))

    @property
    def has_own_optimizer(self) -> bool:
        """Whether its optimiser may mean to move an array that no gradient reaches.

        Otherwise such an array stays as it is, which weight decay would shrink.
        """
        return type(self).optimizer is not Task.optimizer

    def next_model_state(
        self, params: PyTree, data: PyTree, step: jax.Array, key: jax.Array
    ) -> PyTree:
        """Returns the entry "model_state" after the step for which `loss` gets these arguments."""
        return params[MODEL_STATE]

    def early_stopping(self) -> EarlyStop | None:
        return None

    def inspect(self, params: PyTree, data: PyTree, details: PyTree) -> PyTree:
        """Computes the arrays that `summarize` needs, once, after the last step."""
        return {}

    # The rest runs on the host, with plain values.

    @classmethod
    def check(cls, settings: S) -> list[str]:
        """Returns warnings about a cohort, or raises a UsageError, before any cohort trains."""
        return []

    @classmethod
    def inputs(cls) -> Sequence[Input]:
        """What its runs are computed from, beyond their settings and their family's inputs."""
        return []

    @classmethod
    def sizes_to_pad(cls, settings: S) -> Sizes | None:
        """Returns the room that a run needs, or None if its static settings fix every shape.

        Parameters are padded with zeros at the end of an axis, and must stay zero in training.
        """
        return None

    def without_padding(self, params: PyTree) -> PyTree:
        """Cuts a run's parameters to its own sizes, in which they are stored."""
        return params

    def with_padding(self, params: PyTree) -> PyTree:
        """Undoes `without_padding`."""
        return params

    @classmethod
    def load_shared(cls, settings: S) -> PyTree:
        """Loads arrays that a whole cohort reads, such as a frozen model."""
        return None

    def prepare(self) -> PyTree:
        """Does work that cannot be traced. Its arrays' shapes must follow from static settings."""
        return None

    def host_batches(self) -> Callable[[Sequence[int]], PyTree] | None:
        """Returns a function from steps to their batches [step, ...], if Python draws those.

        `data` is then a named tuple, whose `stream[step % STREAM_STEPS]` has a step's batch.
        """
        return None

    @classmethod
    def score_on_host(cls, settings: S, row: Row, arrays: PyTree) -> Row:
        """Completes a row of curves.csv in Python, from the entry FOR_HOST that `evaluate` gave."""
        raise NotImplementedError

    @classmethod
    def summarize(
        cls, settings: S, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        """Returns the run's columns of results.csv, and its rows of further tables by name."""
        return {name: value for name, value in scalars(curve[-1]).items() if name != "step"}, {}

    @classmethod
    def describe(cls, settings: S) -> Any:
        """Returns JSON to keep beside the weights, if they mean nothing without it."""
        return None

    def dataset(self, data: PyTree) -> PyTree:
        """Returns what `sgjax.load` gives as the run's data."""
        return data

    def apply_trained(self, params: PyTree, data: PyTree, *inputs: PyTree) -> tuple[PyTree, PyTree]:
        """Returns the network's outputs and its activations, for `sgjax.load`."""
        raise UsageError(f"{type(self).__name__} has no apply_trained. Apply its params yourself.")


def with_extra(returned: Any) -> tuple[Any, PyTree]:
    """Unpacks what `loss` or `evaluate` returned into (value, extra or None)."""
    return returned if isinstance(returned, tuple) else (returned, None)


def batch_size_warnings(asked: int, real: int) -> list[str]:
    """Returns a warning if the data gives another batch size than was asked for."""
    if asked == real:
        return []
    return [f"--batch_size={asked} gives steps of {real} examples with these data."]
