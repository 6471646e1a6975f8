"""The trainer's contract: one run, described by pure functions."""

import abc
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import optax

from sgjax.config.runs import Row
from sgjax.config.settings import MAX_SEED, Settings, setting
from sgjax.engine.fusing import Elementwise
from sgjax.errors import UsageError
from sgjax.hashing import salt
from sgjax.precision import PRECISIONS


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
        1, "Evenly spaced evaluations, the last at the final step.", minimum=1, maximum=10_000
    )
    precision: str = setting(
        "float32",
        "tensorfloat32 rounds the inputs of products on an accelerator. bfloat16 holds products "
        "and activations in 16 bits.",
        choices=PRECISIONS,
    )

    def patch(self) -> int:
        return int(self.precision == "bfloat16")  # It holds activations in 16 bits too.


S = TypeVar("S", bound=TrainingSettings)


def named_key(seed: jax.Array | int, purpose: str) -> jax.Array:
    """The key of one purpose under one seed. Threefry is exact under vmap on every device."""
    root = jax.random.key(jax.numpy.asarray(seed, "uint32"), impl="threefry2x32")
    return jax.random.fold_in(root, salt(purpose))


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


class Task(abc.ABC, Generic[S]):
    """One run. The trainer builds it inside `vmap`, so traced settings are JAX scalars here."""

    # The host's CPU draws the data, which spares an accelerator a slow compilation.
    draws_on_host = True
    details: Any = None  # In `inspect`: those of the last step.
    # Whether to hash what `loss_and_batch` consumes. An evaluation then finds in `batch_hash`
    # that hash and the number of steps in it.
    hashes_batches = False
    batch_hash: Any = None

    def __init__(self, settings: S, shared: Any = None, prepared: Any = None) -> None:
        self.settings = settings
        self.shared = shared
        self.prepared = prepared

    @functools.cached_property
    def steps_of_run(self) -> Any:
        """`settings.steps` as a JAX scalar. A task that reads only this compiles once for all."""
        return self.settings.steps

    @property
    def early_stopping(self) -> EarlyStop | None:
        return None

    @classmethod
    def check(cls, settings: S) -> None:
        """May refuse a cohort with a UsageError. Every cohort is asked before the first trains."""

    @classmethod
    def has_users_code(cls, settings: S) -> bool:
        """Whether any of its code is not ours, and so needs its randomness checked."""
        return not cls.__module__.startswith("sgjax.")

    @classmethod
    def real_batch_size(cls, settings: S) -> int:
        """If the data cannot be cut into batches of `batch_size`, the user is told of this."""
        return settings.batch_size

    @classmethod
    def describe(cls, settings: S) -> Any:
        """Plain JSON to keep beside the weights, if they mean nothing without it."""
        return None

    @classmethod
    def load_shared(cls, settings: S) -> Any:
        """Arrays that a whole cohort reads, such as a frozen model. They are held once a device."""
        return None

    def prepare(self) -> Any:
        """Work that cannot be traced. Runs on the host, with plain values, before the run starts.

        Returns arrays whose shapes follow from the static settings. `data` and `init` find them
        in `self.prepared`.
        """
        return None

    @abc.abstractmethod
    def data(self, key: jax.Array) -> Any:
        """The run's data, as arrays whose shapes follow from its static settings."""

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Any:
        """The initial parameters, as nested dictionaries."""

    def optimizer(self) -> optax.GradientTransformation:
        settings = self.settings
        return Elementwise(*optax.adamw(settings.learning_rate, weight_decay=settings.weight_decay))

    @abc.abstractmethod
    def loss(self, params: Any, data: Any, step: jax.Array, key: jax.Array) -> jax.Array:
        """The loss of step `step`, counted from 0, on a batch of its choosing. `key` is fresh."""

    def loss_and_batch(
        self, params: Any, data: Any, step: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, Any]:
        """For a task that hashes its batches: `loss`, and the integers that it was computed on."""
        raise NotImplementedError

    @abc.abstractmethod
    def evaluate(self, params: Any, data: Any) -> Mapping[str, jax.Array]:
        """Scalar metrics: one row of curves.csv. Small arrays are saved in arrays/."""

    def evaluate_in_detail(self, params: Any, data: Any) -> tuple[Mapping[str, jax.Array], Any]:
        """`evaluate`'s row, and details of the same forward pass that spare `inspect` its own."""
        return self.evaluate(params, data), None

    def inspect(self, params: Any, data: Any) -> Any:
        """Any arrays that `conclude` needs. Computed once, after the last step."""
        return {}

    def dataset(self, data: Any) -> Any:
        """What `sgjax.load` gives as the run's data."""
        return data

    def apply_trained(self, params: Any, data: Any, *inputs: Any) -> tuple[Any, Any]:
        """For `sgjax.load`: the network's outputs, and a tree of its activations."""
        raise UsageError(f"{type(self).__name__} has no apply_trained. Apply its params yourself.")

    @classmethod
    def conclude(
        cls, settings: S, curve: Sequence[Row], findings: Any
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        """The run's numeric metrics and further tables. Runs on the host, with plain values."""
        return {name: value for name, value in scalars(curve[-1]).items() if name != "step"}, {}
