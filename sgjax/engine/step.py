"""The training step of one run, and the scan over a chunk of steps. Nothing here is mapped."""

from collections.abc import Collection
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from sgjax import gradients
from sgjax.engine.fusing import fuse, fuse_like, unfuse
from sgjax.engine.task import Task, named_key
from sgjax.hashing import hash_bits
from sgjax.precision import held_if_narrow, narrow

_SHORTEST_CHUNK, _LONGEST_CHUNK = 8, 32


class Waiting(NamedTuple):
    lowest: jax.Array
    left: jax.Array  # Evaluations, before the run stops early.


class RunState(NamedTuple):
    params: Any  # Fused, as the optimiser's state is.
    optimizer: Any
    active: jax.Array  # False for padding, and from the step at which the run diverges.
    steps_taken: jax.Array
    loss_sum: jax.Array  # Of the steps since the last evaluation.
    loss_count: jax.Array
    batch_hash: jax.Array | None = None  # [2]: a hash of the batches so far, and their number.
    waiting: Waiting | None = None

    @property
    def running(self) -> jax.Array:
        """It has neither diverged nor stopped early."""
        return self.active if self.waiting is None else self.active & (self.waiting.left > 0)


def start(task: Task, active: jax.Array) -> RunState:
    optimizer = task.optimizer()
    params = fuse(task.init(named_key(task.settings.seed, "init")), optimizer)
    counters = jnp.int32(0), jnp.float32(0), jnp.int32(0)
    batch_hash = jnp.zeros(2, jnp.uint32) if task.hashes_batches else None
    rule = task.early_stopping
    waiting = Waiting(jnp.float32(jnp.inf), jnp.int32(rule.patience)) if rule else None
    return RunState(params, optimizer.init(params), active, *counters, batch_hash, waiting)


def train(task: Task, state: RunState, data: Any, steps: jax.Array, stop: jax.Array) -> RunState:
    """Takes those of `steps` [chunk] that come before `stop`."""
    chex.assert_rank([steps, stop], [1, 0])
    optimizer = task.optimizer()
    key = named_key(task.settings.seed, "steps")

    def loss_and_batch(*arguments: Any) -> tuple[jax.Array, Any]:
        if state.batch_hash is None:
            return task.loss(*arguments), None
        return task.loss_and_batch(*arguments)

    def take(state: RunState, given: tuple[jax.Array, jax.Array]) -> tuple[RunState, None]:
        step, step_key = given
        with gradients.written_out(type(task).loss.__module__.startswith("sgjax.")):
            differentiated = jax.value_and_grad(loss_and_batch, has_aux=True)
            (loss, batch), named = differentiated(unfuse(state.params), data, step, step_key)
        gradient = _gathered(state.params, named)
        due = step < stop if state.waiting is None else (step < stop) & state.running
        finite = jnp.isfinite(loss) & jnp.isfinite(optax.tree.norm(gradient))
        active = state.active & (finite | ~due)

        def move(state: RunState) -> RunState:
            updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.params)
            return state._replace(
                params=optax.apply_updates(state.params, updates),
                optimizer=optimizer_state,
                steps_taken=state.steps_taken + 1,
                loss_sum=state.loss_sum + loss,
                loss_count=state.loss_count + 1,
                batch_hash=None if state.batch_hash is None else _extended(state.batch_hash, batch),
            )

        # Under vmap this becomes a mask. For a lone run it spares a copy of the state.
        kept = jax.lax.cond(active & due, move, lambda state: state, state)
        return kept._replace(active=active), None

    step_keys = jax.vmap(jax.random.fold_in, (None, 0))(key, steps)
    return jax.lax.scan(take, state, (steps, step_keys))[0]


def _extended(batch_hash: jax.Array, batch: jax.Array) -> jax.Array:
    numbers = batch.ravel().astype(jnp.uint32)
    digest = hash_bits(hash_bits(batch_hash[0], numbers), jnp.arange(numbers.size)).sum()
    return jnp.stack([digest, batch_hash[1] + 1])


def _gathered(params: Any, gradient: Any) -> Any:
    """The gradient in the parameters' layout. It is copied there in the policy's precision."""
    narrowed = jax.tree.map(lambda g: narrow(g) if g.dtype == jnp.float32 else g, gradient)
    fused = fuse_like(params, narrowed)
    return jax.tree.map(lambda g, p: held_if_narrow(g).astype(p.dtype), fused, params)


def evaluate(task: Task, state: RunState, data: Any) -> tuple[RunState, dict[str, Any], Any]:
    """The state with its running loss cleared, one row of the curve, and its details."""
    if state.batch_hash is not None:
        task.batch_hash = state.batch_hash
    metrics, details = task.evaluate_in_detail(unfuse(state.params, alike=True), data)
    row = {"train_loss": state.loss_sum / state.loss_count, **metrics}
    if state.waiting is not None and (rule := task.early_stopping):
        lowest, left = state.waiting
        lower = (row[rule.metric] < lowest) & (left > 0)
        lowest = jnp.where(lower, row[rule.metric], lowest)
        waiting = Waiting(lowest, jnp.where(lower, rule.patience, left - 1))
        counts = state.steps_taken > rule.after
        state = state._replace(waiting=optax.tree.where(counts, waiting, state.waiting))
    return state._replace(loss_sum=jnp.float32(0), loss_count=jnp.int32(0)), row, details


def evaluation_steps(steps: int, evaluations: int) -> list[int]:
    count = min(steps, evaluations)
    return [steps * (index + 1) // count for index in range(count)]


def chunk_length(schedules: Collection[list[int]]) -> int:
    """Steps per scan, for runs with these evaluation steps.

    A chunk that overshoots an evaluation idles, so this picks the least wasteful length.
    """
    periods = [b - a for stops in schedules for a, b in zip([0, *stops], stops, strict=False)]
    lengths = range(min(_SHORTEST_CHUNK, max(periods)), _LONGEST_CHUNK + 1)
    return min(reversed(lengths), key=lambda length: sum(-period % length for period in periods))
