"""The recurrences of the LSTM and of Mamba, over arrays [R, T, ...]."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.kernels import twins
from sgjax.precision import to_compute_dtype

State = tuple[jax.Array, ...]  # The output, and for an LSTM its cell. Each is [R, D].


def scan_columns(
    step: Callable[[PyTree, PyTree], tuple[PyTree, jax.Array]], state: PyTree, columns: PyTree
) -> tuple[PyTree, jax.Array]:
    """Returns the last state, and the outputs [R, T, ...]."""
    columns = jax.tree.map(lambda array: array.swapaxes(0, 1), columns)
    state, outputs = jax.lax.scan(step, state, columns)
    return state, outputs.swapaxes(0, 1)


def lstm_cell(x: jax.Array, h: jax.Array, state: State) -> State:
    """The next state, from the input's and the output's projections [R, 4D]."""
    write, keep, new, show = jnp.split(x + h, 4, -1)
    cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(new)
    return jax.nn.sigmoid(show) * jnp.tanh(cell), cell


def lstm(
    kernel: jax.Array, bias: jax.Array, state: State, projected: jax.Array
) -> tuple[State, jax.Array]:
    """Scans the inputs' projections [R, T, 4D]. `kernel` [D, 4D] and `bias` project the output."""
    if twins.use_native_matmul(state[0], kernel) and twins.use_native_kernel(projected):
        rows, steps, _ = projected.shape
        width = len(kernel)
        shapes = [(rows, steps, width), (rows, width), (rows, width)]
        inputs = [projected, kernel, bias, *state]
        saved = [(steps, rows, 6 * width)]
        outputs, *last = twins.with_gradient("lstm", inputs, [], shapes, saved)
        return tuple(last), outputs

    def step(state: State, x: jax.Array) -> tuple[State, jax.Array]:
        h = (to_compute_dtype(state[0]) @ to_compute_dtype(kernel)).astype(state[0].dtype) + bias
        state = lstm_cell(x, h, state)
        return state, state[0]

    return scan_columns(step, state, projected)


def selective_scan(
    rates: jax.Array, state: jax.Array, columns: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    """Mamba's recurrence (Gu and Dao, 2023), of a state [R, N, D] that decays at rates [N, D].

    `columns` are the inputs and the step sizes [R, T, D], and the weights [R, T, N] with which
    the state is written and read.
    """
    if twins.use_native_kernel(*columns):
        inputs = [*columns, rates, state]
        shapes = [columns[0].shape, state.shape]
        outputs, state = twins.with_gradient("selective_scan", inputs, [], shapes)
        return state, outputs

    @jax.checkpoint  # Or else each column's decay is kept for the gradient too.
    def step(state: jax.Array, column: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        u, delta, write, read = column
        state = jnp.exp(-delta[:, None] * rates) * state + write[..., None] * (delta * u)[:, None]
        return state, (state * read[..., None]).sum(1)

    return scan_columns(step, state, columns)
