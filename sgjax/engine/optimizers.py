"""`--schedule` and `--optimizer`: the usual ones by name, or a user's function."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from sgjax.arrays import PyTree
from sgjax.config import user_code
from sgjax.errors import UsageError, did_you_mean, shown

MakeOptimizer = Callable[..., optax.GradientTransformation]

# Each maps the progress since the warm-up, and the step in warm-ups, to a share of the peak.
SCHEDULES: dict[str, Callable[[jax.Array, jax.Array], ArrayLike]] = {
    "constant": lambda progress, warmups: 1,
    "cosine": lambda progress, warmups: 0.5 * (1 + jnp.cos(jnp.pi * progress)),
    "linear": lambda progress, warmups: 1 - progress,
    "inverse_sqrt": lambda progress, warmups: jnp.maximum(warmups, 1) ** -0.5,
}


def _with_l2(make: MakeOptimizer) -> MakeOptimizer:
    """Adds weight decay to the gradient before the optimiser, as PyTorch does."""
    return lambda rate, weight_decay: optax.chain(
        optax.add_decayed_weights(weight_decay), make(rate)
    )


# Each takes a schedule and `weight_decay`, and treats all values alike.
OPTIMIZERS: dict[str, MakeOptimizer] = {
    "adamw": optax.adamw,
    "adam": _with_l2(optax.adam),
    "sgd": _with_l2(optax.sgd),
    "momentum": _with_l2(functools.partial(optax.sgd, momentum=0.9)),
    "rmsprop": _with_l2(optax.rmsprop),
    "adagrad": _with_l2(optax.adagrad),
    "lion": optax.lion,
}


def is_users(name: str | None) -> bool:
    return name is not None and ":" in name


def check(flag: str, name: str | None, known: Collection[str]) -> None:
    if name is None or name in known:
        return
    if not is_users(name):
        raise UsageError(
            f"--{flag}={shown(name)} is unknown.{did_you_mean(name, known)} Choose from: "
            f"{', '.join(known)}, or give module:function."
        )
    user_code.load(flag, name)


def users_schedule(name: str, **offered: Any) -> optax.Schedule:
    schedule = _call("schedule", name, offered)
    if not callable(schedule):
        raise UsageError(
            f"--schedule={name} returns a {type(schedule).__name__}. Return a function from the "
            "step to the rate, such as optax.linear_schedule(learning_rate, 0, steps)."
        )
    return schedule


def users_optimizer(name: str, **offered: Any) -> optax.GradientTransformationExtraArgs:
    optimizer = _call("optimizer", name, offered)
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise UsageError(
            f"--optimizer={name} returns a {type(optimizer).__name__}. Return an optax "
            "optimiser, such as optax.sgd(learning_rate)."
        )

    def init(params: PyTree) -> optax.OptState:
        state = optimizer.init(params)
        if any(map(_has_two_sets, jax.tree.leaves(state, is_leaf=_has_two_sets))):
            raise UsageError(
                f"--optimizer={name} trains one set of weights and is evaluated on another, as "
                "lookahead and schedule_free are. A run has one set, so use another optimiser."
            )
        return state

    update = optax.with_extra_args_support(optimizer).update
    return optax.GradientTransformationExtraArgs(init, update)


def _has_two_sets(state: optax.OptState) -> bool:
    return isinstance(state, optax.LookaheadState | optax.contrib.ScheduleFreeState)


def inside(
    entry: str, optimizer: optax.GradientTransformation
) -> optax.GradientTransformationExtraArgs:
    """Wraps an optimiser for parameters {entry: tree}, so that it sees only the tree."""

    def update(
        gradient: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        if loss_of := extra.get("value_fn"):
            extra |= {"grad": extra["grad"][entry], "value_fn": lambda tree: loss_of({entry: tree})}
        updates, state = optimizer.update(gradient[entry], state, params[entry], **extra)
        return {entry: updates}, state

    return optax.GradientTransformationExtraArgs(lambda tree: optimizer.init(tree[entry]), update)


def _call(flag: str, name: str, offered: dict[str, Any]) -> Any:
    """Calls a user's function with the arguments it names. An unknown first one gets the rate."""
    function = user_code.load(flag, name)
    with user_code.wrap_user_errors(flag, name, f"is offered {', '.join(offered)}, and fails"):
        names = list(inspect.signature(function).parameters)
        if names and names[0] not in offered and "learning_rate" not in names:
            offered = {**offered, names[0]: offered["learning_rate"]}
        return function(**{key: value for key, value in offered.items() if key in names})
