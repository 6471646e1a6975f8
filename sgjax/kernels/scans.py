"""The recurrences of the LSTM and of Mamba, over arrays [R, T, ...]."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.kernels import dispatch
from sgjax.kernels.dense import SPREAD, Weights, linear, look_up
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


class Inputs(NamedTuple):
    """What a recurrence reads, and how it is projected to the gates.

    Attributes:
        x: [R, T, I], or with `ids` [R, T] a table [V, I] of embeddings.
        weights: None if x is projected already.
    """

    x: jax.Array
    weights: Weights | None = None
    ids: jax.Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """Its rows and steps."""
        return self.x.shape[:2] if self.ids is None else self.ids.shape

    def with_projected_table(self) -> "Inputs":
        """Projects each word's embedding once, if that is less work than each token's."""
        if self.ids is None or self.weights is None:
            return self
        words, width = self.x.shape
        # An accelerator looks a projection up by a matmul, whose depth is the vocabulary.
        if 2 * words <= self.ids.size and (words <= width or dispatch.is_native()):
            return Inputs(linear(self.x, *self.weights), None, self.ids)
        return self

    def projected(self) -> jax.Array:
        """[R, T, gates × D]"""
        x, weights, ids = self.with_projected_table()
        x = x if ids is None else look_up(x, ids)
        return x if weights is None else linear(x, *weights)


def lstm(
    kernel: jax.Array,
    bias: jax.Array,
    state: State,
    inputs: Inputs,
    starts: jax.Array | None = None,
) -> tuple[State, State]:
    """Scans the inputs. `kernel` [D, 4D] and `bias` project the output.

    Args:
        starts: [R, T], for packed rows: the columns before which the state is set to zero.

    Returns:
        The last state, and the outputs [R, T, D]. With `starts` the cells follow those, since an
        example may end at any column.
    """
    parts = 1 if starts is None else 2
    if dispatch.use_native_kernel(inputs.x) and dispatch.use_native_matmul(state[0], kernel):
        (rows, steps), width = inputs.shape, len(kernel)
        x, weights, ids = inputs.with_projected_table()
        input_kernel, input_bias = weights or (None, None)
        if ids is None:
            x, ids = x.reshape(rows * steps, -1), jnp.arange(rows * steps).reshape(rows, steps)
        of_cells = dispatch.NOTHING if starts is None else (rows, steps, width)
        outputs, cells, last_output, last_cell = dispatch.with_gradient(
            "lstm",
            inputs=[
                x,
                *state,
                input_kernel,
                kernel,
                bias if input_bias is None else bias + input_bias,
            ],
            constants=[dispatch.cast(ids, jnp.int32), dispatch.cast(starts, bool)],
            outputs=[(rows, steps, width), of_cells, (rows, width), (rows, width)],
            saved=[(rows * steps, 6 * width + SPREAD)],
            options=[dispatch.rounds()],
        )
        return (last_output, last_cell), (outputs, cells)[:parts]
    last, states = recurrence(lstm_cell, kernel, bias, state, inputs, starts)
    return last, states[:parts]


def recurrence(
    cell: Callable[[jax.Array, jax.Array, State], State],
    kernel: jax.Array,
    bias: jax.Array,
    state: State,
    inputs: Inputs,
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

    return scan_columns(step, state, (inputs.projected(), starts))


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
