"""The training step of one run, and the scan over a chunk of steps. Nothing here is mapped."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax.custom_derivatives import SymbolicZero

from sgjax.arrays import MODEL_STATE, PyTree
from sgjax.engine.flat_params import (
    Elementwise,
    ElementwiseInParts,
    flatten,
    flatten_like,
    native_adamw,
    split_state,
    unflatten,
)
from sgjax.engine.task import STREAM_STEPS, Metrics, Task, named_key, with_extra
from sgjax.errors import UsageError
from sgjax.kernels import adamw, dispatch
from sgjax.precision import force_rounding, to_compute_dtype
from sgjax.prng import hash_bits

_SHORTEST_CHUNK, _LONGEST_CHUNK = 8, STREAM_STEPS


class EarlyStopState(NamedTuple):
    lowest: jax.Array
    left: jax.Array  # Evaluations, before the run stops early.


class RunState(NamedTuple):
    params: PyTree  # Flattened, as the optimiser's state is.
    optimizer: optax.OptState
    active: jax.Array  # False for padding, and from the step at which the run diverges.
    steps_taken: jax.Array
    loss_sum: jax.Array  # Of the steps that the next evaluation, or one just made, reports.
    loss_count: jax.Array
    batch_hash: jax.Array  # [2]: a hash of the batches that `loss` has returned, and their number.
    early_stop: EarlyStopState | None

    @property
    def running(self) -> jax.Array:
        """Whether the run has neither diverged nor stopped early."""
        return self.active if self.early_stop is None else self.active & (self.early_stop.left > 0)

    def training_metrics(self) -> dict[str, int]:
        """The columns that only training can give, for a run that stops early or hashes batches."""
        (digest, hashed), taken = self.batch_hash.tolist(), int(self.steps_taken)
        found = {"stream_hash": digest} if hashed == taken else {}
        return found if self.early_stop is None else {**found, "steps_taken": taken}


class Differentiated(NamedTuple):
    """One step before its update.

    Attributes:
        fixed: For each trained array, whether it stays as it is, since no gradient can reach it.
        model_state: As `split_state` gives it, after the step.
        loss_of: The step's loss as a function of the trained parameters.
    """

    loss: jax.Array
    batch: jax.Array | None
    gradient: PyTree
    fixed: PyTree
    model_state: dict[str, PyTree]
    loss_of: Callable[[PyTree], jax.Array]


def start(task: Task, active: jax.Array) -> RunState:
    optimizer = task.optimizer()
    params = flatten(task.init(named_key(task.settings.seed, "init")), optimizer)
    counters = jnp.int32(0), jnp.float32(0), jnp.int32(0), jnp.zeros(2, jnp.uint32)
    rule = task.early_stopping()
    early_stop = EarlyStopState(jnp.float32(jnp.inf), jnp.int32(rule.patience)) if rule else None
    return RunState(params, optimizer.init(split_state(params)[0]), active, *counters, early_stop)


def train(
    task: Task,
    state: RunState,
    data: PyTree,
    steps: jax.Array,
    stop: jax.Array,
    ends_at_stop: bool = False,
) -> RunState:
    """Takes those of `steps` [chunk] that come before `stop`, and may idle through the rest."""
    chex.assert_rank([steps, stop], [1, 0])
    optimizer = task.optimizer()
    key = named_key(task.settings.seed, "steps")

    def take(state: RunState, given: tuple[jax.Array, jax.Array]) -> tuple[RunState, None]:
        step, step_key = given
        with dispatch.optimized(not task.needs_higher_derivatives):
            found = differentiate(task, unflatten(state.params), data, step, step_key)
        loss, trained = found.loss, split_state(state.params)[0]
        gradient = _flattened(trained, found.gradient)
        due = step < stop if state.early_stop is None else (step < stop) & state.running
        norm = adamw.global_norm(gradient)
        active = state.active & ((jnp.isfinite(loss) & jnp.isfinite(norm)) | ~due)
        due &= active

        def update(params: PyTree, moments: optax.OptState) -> tuple[PyTree, optax.OptState]:
            step = found._replace(gradient=gradient)
            updates, moments = updates_of(optimizer, step, moments, params)
            return optax.apply_updates(params, _zeroed(updates, found)), moments

        if (usual := native_adamw(optimizer, trained)) and not any(jax.tree.leaves(found.fixed)):
            params, moments = usual.native_step(trained, state.optimizer, gradient, norm, due)
        else:  # Under vmap this becomes a mask. For a lone run it spares a copy of the state.
            params, moments = jax.lax.cond(due, update, lambda *old: old, trained, state.optimizer)
        if found.model_state:
            params |= optax.tree.where(due, found.model_state, split_state(state.params)[1])
        return state._replace(
            params=params,
            optimizer=moments,
            active=active,
            steps_taken=state.steps_taken + due,
            loss_sum=state.loss_sum + jnp.where(due, loss, 0),
            loss_count=state.loss_count + due,
            batch_hash=jnp.where(due, _extended(state.batch_hash, found.batch), state.batch_hash),
        ), None

    step_keys = jax.vmap(jax.random.fold_in, (None, 0))(key, steps)
    if ends_at_stop:
        count = (steps < stop).sum()
        return jax.lax.fori_loop(
            0, count, lambda at, state: take(state, (steps[at], step_keys[at]))[0], state
        )
    return jax.lax.scan(take, state, (steps, step_keys))[0]


def differentiate(
    task: Task, params: PyTree, data: PyTree, step: jax.Array, key: jax.Array
) -> Differentiated:
    trained, model_state = split_state(params)
    watches = not task.has_own_optimizer
    fixed = jax.tree.map(lambda _: False, trained)

    def loss_and_batch(trained: PyTree) -> tuple[jax.Array, jax.Array | None]:
        merged = trained | model_state if model_state else trained
        return with_extra(task.loss(merged, data, step, key))

    def note_zeros(_: None, gradient: PyTree) -> tuple[PyTree]:
        nonlocal fixed
        fixed = jax.tree.map(lambda leaf: isinstance(leaf, SymbolicZero), gradient)
        return (gradient,)

    # The identity, whose backward pass is told which gradients are zero whatever the values.
    watched = jax.custom_vjp(lambda tree: tree)
    watched.defvjp(
        lambda tree: (jax.tree.map(lambda leaf: leaf.value, tree), None),
        note_zeros,
        symbolic_zeros=True,
    )
    (loss, batch), gradient = jax.value_and_grad(
        lambda tree: loss_and_batch(watched(tree) if watches else tree), has_aux=True
    )(trained)
    updated = {MODEL_STATE: task.next_model_state(params, data, step, key)} if model_state else {}
    return Differentiated(loss, batch, gradient, fixed, updated, lambda p: loss_and_batch(p)[0])


def updates_of(
    optimizer: optax.GradientTransformation,
    step: Differentiated,
    state: optax.OptState,
    params: PyTree,
) -> tuple[PyTree, optax.OptState]:
    """Offers a user's optimiser what optax's line searches and plateau schedules ask for."""
    if isinstance(optimizer, Elementwise | ElementwiseInParts):
        return optimizer.update(step.gradient, state, params)
    return optax.with_extra_args_support(optimizer).update(
        step.gradient, state, params, value=step.loss, grad=step.gradient, value_fn=step.loss_of
    )


def _zeroed(updates: PyTree, step: Differentiated) -> PyTree:
    """Zeroes the updates of fixed arrays, which weight decay would otherwise shrink."""
    if not any(jax.tree.leaves(step.fixed)):
        return updates
    named = jax.tree.map(
        lambda update, fixed: jnp.zeros_like(update) if fixed else update,
        unflatten(updates),
        step.fixed,
    )
    return flatten_like(updates, named)


def _extended(batch_hash: jax.Array, batch: jax.Array | None) -> jax.Array:
    if batch is None:
        return batch_hash
    if not jnp.issubdtype(getattr(batch, "dtype", float), jnp.integer):
        raise UsageError(
            "`loss` returns a second value that is no array of integers. Return the loss alone, "
            "and report other metrics from `evaluate`."
        )
    numbers = batch.ravel().astype(jnp.uint32)
    digest = hash_bits(hash_bits(batch_hash[0], numbers), jnp.arange(numbers.size)).sum()
    return jnp.stack([digest, batch_hash[1] + 1])


def _flattened(params: PyTree, gradient: PyTree) -> PyTree:
    """Flattens the gradient like the parameters, copying it in the policy's precision."""
    narrowed = jax.tree.map(
        lambda g: to_compute_dtype(g) if g.dtype == jnp.float32 else g, gradient
    )
    flat = flatten_like(params, narrowed)
    return jax.tree.map(lambda g, p: force_rounding(g).astype(p.dtype), flat, params)


def evaluate(task: Task, state: RunState, data: PyTree) -> tuple[RunState, Metrics, PyTree]:
    """Returns the state, one row of the curve, and its details."""
    metrics, details = evaluated(task, unflatten(state.params, alike=True), data)
    row = {"train_loss": state.loss_sum / state.loss_count, **metrics}
    if state.early_stop is not None and (rule := task.early_stopping()):
        lowest, left = state.early_stop
        lower = (row[rule.metric] < lowest) & (left > 0)
        lowest = jnp.where(lower, row[rule.metric], lowest)
        updated = EarlyStopState(lowest, jnp.where(lower, rule.patience, left - 1))
        counts = state.steps_taken > rule.after
        state = state._replace(early_stop=optax.tree.where(counts, updated, state.early_stop))
    return state, row, details


def evaluated(task: Task, params: PyTree, data: PyTree) -> tuple[Metrics, PyTree]:
    with dispatch.optimized(not task.needs_higher_derivatives):
        return with_extra(task.evaluate(params, data))


def chunk_length(schedules: Collection[Sequence[int]]) -> int:
    """Steps per scan, for runs with these evaluation steps.

    A chunk that overshoots an evaluation idles, so this picks the least wasteful length.
    """
    periods = [b - a for stops in schedules for a, b in zip([0, *stops], stops, strict=False)]
    lengths = range(min(_SHORTEST_CHUNK, max(periods)), _LONGEST_CHUNK + 1)
    return min(reversed(lengths), key=lambda length: sum(-period % length for period in periods))
