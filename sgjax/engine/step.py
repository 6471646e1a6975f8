"""The training step of one run, and the scan over a chunk of steps. Nothing here is mapped."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from sgjax.engine.task import Task, data_key, named_key

_SHORTEST_CHUNK, _LONGEST_CHUNK = 8, 32


class RunState(NamedTuple):
    params: Any
    optimizer: Any
    active: jax.Array  # False for padding, and from the step at which the run diverges.
    steps_taken: jax.Array
    loss_sum: jax.Array  # Of the steps since the last evaluation.
    loss_count: jax.Array


def start(task: Task, active: jax.Array) -> tuple[RunState, Any]:
    """The state at step 0, and the run's data."""
    params = task.init(named_key(task.settings.seed, "init"))
    state = RunState(
        params, task.optimizer().init(params), active, jnp.int32(0), jnp.float32(0), jnp.int32(0)
    )
    return state, task.data(data_key(task.settings))


def train(task: Task, state: RunState, data: Any, steps: jax.Array, stop: jax.Array) -> RunState:
    """Takes those of `steps` [chunk] that come before `stop`."""
    chex.assert_rank([steps, stop], [1, 0])
    optimizer = task.optimizer()
    key = named_key(task.settings.seed, "steps")

    def take(state: RunState, step: jax.Array) -> tuple[RunState, None]:
        loss, gradients = jax.value_and_grad(task.loss)(
            state.params, data, step, jax.random.fold_in(key, step)
        )
        due = step < stop
        finite = jnp.isfinite(loss) & jnp.isfinite(optax.tree.norm(gradients))
        active = state.active & (finite | ~due)

        def move(state: RunState) -> RunState:
            updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
            return state._replace(
                params=optax.apply_updates(state.params, updates),
                optimizer=optimizer_state,
                steps_taken=state.steps_taken + 1,
                loss_sum=state.loss_sum + loss,
                loss_count=state.loss_count + 1,
            )

        # Under vmap this becomes a mask. For a lone run it spares a copy of the state.
        kept = jax.lax.cond(active & due, move, lambda state: state, state)
        return kept._replace(active=active), None

    return jax.lax.scan(take, state, steps)[0]


def evaluate(task: Task, state: RunState, data: Any) -> tuple[RunState, dict[str, jax.Array]]:
    """One row of the curve, and the state with its running loss cleared."""
    row = {"train_loss": state.loss_sum / state.loss_count, **task.evaluate(state.params, data)}
    return state._replace(loss_sum=jnp.float32(0), loss_count=jnp.int32(0)), row


def evaluation_steps(steps: int, evaluations: int) -> list[int]:
    count = min(steps, evaluations)
    return [steps * (index + 1) // count for index in range(count)]


def chunk_length(stops: list[int]) -> int:
    """Steps per scan. A chunk that overshoots an evaluation idles, so pick the least wasteful."""
    periods = [stop - before for before, stop in zip([0, *stops], stops, strict=False)]
    lengths = range(min(_SHORTEST_CHUNK, max(periods)), _LONGEST_CHUNK + 1)
    return min(reversed(lengths), key=lambda length: sum(-period % length for period in periods))
