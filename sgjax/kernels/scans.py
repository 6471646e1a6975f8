"""The recurrences of the LSTM and of Mamba, over arrays [R, T, ...]."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.kernels import dispatch
from sgjax.precision import to_compute_dtype

State = tuple[jax.Array, ...]  # The output, and for an LSTM its cell. Each is [R, D].


def scan_columns(
    step: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]], state: PyTree, columns: PyTree
) -> tuple[PyTree, PyTree]:
    """Returns the last state, and the outputs [R, T, ...]."""
    columns = jax.tree.map(lambda array: array.swapaxes(0, 1), columns)
    state, outputs = jax.lax.scan(step, state, columns)
    return state, jax.tree.map(lambda array: array.swapaxes(0, 1), outputs)


def lstm_cell(x: jax.Array, h: jax.Array, state: State) -> State:
    """The next state, from the input's and the output's projections [R, 4D]."""
    write, keep, new, show = jnp.split(x + h, 4, -1)
    cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(new)
    return jax.nn.sigmoid(show) * jnp.tanh(cell), cell


def lstm(
    kernel: jax.Array,
    bias: jax.Array,
    state: State,
    projected: jax.Array,
    starts: jax.Array | None = None,
) -> tuple[State, State]:
    """Scans the inputs' projections [R, T, 4D]. `kernel` [D, 4D] and `bias` project the output.

    Args:
        starts: [R, T], for packed rows: the columns before which the state is set to zero.

    Returns:
        The last state, and the outputs [R, T, D]. With `starts` the cells follow those, since an
        example may end at any column.
    """
    parts = 1 if starts is None else 2
    if dispatch.use_native_matmul(state[0], kernel) and dispatch.use_native_kernel(projected):
        rows, steps, _ = projected.shape
        width = len(kernel)
        of_cells = dispatch.NOTHING if starts is None else (rows, steps, width)
        outputs, cells, last_output, last_cell = dispatch.with_gradient(
            "lstm",
            inputs=[projected, kernel, bias, *state],
            constants=[dispatch.cast(starts, bool)],
            outputs=[(rows, steps, width), of_cells, (rows, width), (rows, width)],
            saved=[(steps, rows, 6 * width)],
        )
        return (last_output, last_cell), (outputs, cells)[:parts]
    last, states = recurrence(lstm_cell, kernel, bias, state, projected, starts)
    return last, states[:parts]


def recurrence(
    cell: Callable[[jax.Array, jax.Array, State], State],
    kernel: jax.Array,
    bias: jax.Array,
    state: State,
    projected: jax.Array,
    starts: jax.Array | None = None,
) -> tuple[State, State]:
    """As `lstm`, for any cell. It returns every part of the state at each column."""

    def step(state: State, column: tuple[jax.Array, jax.Array | None]) -> tuple[State, State]:
        x, start = column
        if start is not None:
            state = tuple(jnp.where(start[:, None], 0, part) for part in state)
        h = (to_compute_dtype(state[0]) @ to_compute_dtype(kernel)).astype(state[0].dtype) + bias
        state = cell(x, h, state)
        return state, state

    return scan_columns(step, state, (projected, starts))


def selective_scan(
    rates: jax.Array, state: jax.Array, columns: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    """Mamba's recurrence (Gu and Dao, 2023), of a state [R, N, D] that decays at rates [N, D].

    `columns` are the inputs and the step sizes [R, T, D], and the weights [R, T, N] with which
    the state is written and read.
    """
    if dispatch.use_native_kernel(*columns):
        inputs = [*columns, rates, state]
        shapes = [columns[0].shape, state.shape]
        outputs, state = dispatch.with_gradient("selective_scan", inputs, [], shapes)
        return state, outputs

    @jax.checkpoint  # Or else each column's decay is kept for the gradient too.
    def step(state: jax.Array, column: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        u, delta, write, read = column
        state = jnp.exp(-delta[:, None] * rates) * state + write[..., None] * (delta * u)[:, None]
        return state, (state * read[..., None]).sum(1)

    return scan_columns(step, state, columns)
