"""Recurrent encoder-decoders with attention: Elman, GRU, LSTM, and the equivariant LSTM.

A scan runs along the columns of a packed row, and starts afresh at each example.
"""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sgjax.blocks import by_blocks, is_long
from sgjax.data.examples import Tokens
from sgjax.kernels import scans
from sgjax.kernels.dense import linear, look_up
from sgjax.kernels.gather import rows_at
from sgjax.kernels.scans import State
from sgjax.models.attention import masked_softmax, visibility
from sgjax.models.base import CACHE, EncoderDecoder
from sgjax.models.dropout import Dropout, DropoutRng, for_tokens
from sgjax.models.group import GroupAffine, GroupTable, Symmetry, affine
from sgjax.models.layers import contract, uniform, with_vectors
from sgjax.precision import to_float32


class Cell(NamedTuple):
    """`update` maps the input's and the output's projections [R, gates × D] to the next state."""

    gates: int
    parts: int
    update: Callable[[jax.Array, jax.Array, State], State]


def _elman(x: jax.Array, h: jax.Array, state: State) -> State:
    return (jnp.tanh(x + h),)


def _gru(x: jax.Array, h: jax.Array, state: State) -> State:
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = jnp.split(x, 3, -1), jnp.split(h, 3, -1)
    new = jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
    return (new + nn.sigmoid(x_keep + h_keep) * (state[0] - new),)


CELLS = {"rnn": Cell(1, 1, _elman), "gru": Cell(3, 1, _gru), "lstm": Cell(4, 2, scans.lstm_cell)}


class Memory(NamedTuple):
    outputs: jax.Array  # [R, S, 2D]
    finals: State  # [R, S, 2D]: zero but where a direction ends, so an example's sum is its state.


class Direction(nn.Module):
    """One direction of one encoder layer. Returns each part of the state as [C, R, D]."""

    cell: Cell
    channels: int
    order: int

    @nn.compact
    def __call__(
        self, x: jax.Array, starts: jax.Array, reverse: bool, ids: jax.Array | None = None
    ) -> State:
        """Scans x [C, R, inputs] or, given ids [C, R], their rows of a table x [V, inputs].

        starts [C, R] marks where the state is reset.
        """

        def in_order(columns: jax.Array) -> jax.Array:
            return columns.swapaxes(0, 1)[:, :: -1 if reverse else 1]

        starts = in_order(starts)
        x, ids = (in_order(x), None) if ids is None else (x, in_order(ids))
        gates = self.cell.gates * self.channels
        from_input = GroupAffine(x.shape[-1] // self.order, gates, self.order, name="input")()
        from_state = GroupAffine(self.channels, gates, self.order, name="state")()
        zeros = (jnp.zeros((len(starts), self.channels * self.order)),) * self.cell.parts
        inputs = scans.Inputs(x, from_input, ids)
        if self.cell.update is scans.lstm_cell:  # It has a native kernel.
            _, states = scans.lstm(*from_state, zeros, inputs, starts)
        else:
            _, states = scans.recurrence(self.cell.update, *from_state, zeros, inputs, starts)
        return tuple(part.swapaxes(0, 1)[:: -1 if reverse else 1] for part in states)


class RecurrentSeq2Seq(EncoderDecoder):
    """A bidirectional encoder of `width` a direction, and a one-layer decoder of twice that.

    Given a `symmetry` with more than the identity, this is the equivariant model: `width` counts
    channels for each group element, the directions share their weights, and tanh replaces ReLU.
    """

    cell: Cell
    symmetry: Symmetry

    @property
    def order(self) -> int:
        return len(self.symmetry)

    @nn.compact
    def encode(self, source: Tokens, rng: DropoutRng | None = None) -> Memory:
        x, ids = self._table("source_embedding", self.width), None
        if source.vectors is None:
            ids = source.ids.T
        else:
            x = with_vectors(look_up(x, source.ids), source).swapaxes(0, 1)
        segments = jnp.pad(source.segments.T, ((1, 1), (0, 0)), constant_values=-1)
        firsts, lasts = segments[1:-1] != segments[:-2], segments[1:-1] != segments[2:]
        for layer in range(self.layers):
            forward = Direction(self.cell, self.width, self.order, name=f"forward_{layer}")
            backward = forward
            if self.order == 1:
                backward = Direction(self.cell, self.width, self.order, name=f"backward_{layer}")
            both = forward(x, firsts, False, ids), backward(x, lasts, True, ids)
            states = list(zip(*both, strict=True))
            x, ids = jnp.concatenate(states[0], -1), None
        firsts, lasts = firsts[..., None], lasts[..., None]
        finals = (jnp.concatenate([ahead * lasts, back * firsts], -1) for ahead, back in states)
        return Memory(x.swapaxes(0, 1), tuple(part.swapaxes(0, 1) for part in finals))

    @nn.compact
    def decode(
        self,
        memory: Memory,
        source: Tokens,
        target: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
    ) -> jax.Array:
        channels, order = 2 * self.width, self.order
        combine, combine_bias = GroupAffine(2 * channels, channels, order, name="combine")()
        from_input = GroupAffine(channels, self.cell.gates * channels, order, name="input")()
        from_state = GroupAffine(channels, self.cell.gates * channels, order, name="state")()
        activation = nn.relu if order == 1 else jnp.tanh
        # Both halves of dense([embedding, context]) are linear, so they leave the loop.
        for_word, for_context = jnp.split(combine, 2)
        by_column = jax.tree.map(jnp.transpose, target)
        words = look_up(self._table("target_embedding", channels), by_column.ids)
        words = Dropout()(words, for_tokens(rng, by_column))
        values = contract("rsi,io->rso", memory.outputs, for_context)

        def first_states(target: Tokens) -> State:
            own = 1.0 * visibility(target, source)
            return tuple(jnp.einsum("rts,rsd->rtd", own, part) for part in memory.finals)

        by_row = by_blocks(first_states, target, source.ids.shape[1])
        initial = tuple(part.swapaxes(0, 1) for part in by_row)

        def step(
            state: State, column: tuple[jax.Array, jax.Array, jax.Array, State]
        ) -> tuple[State, jax.Array]:
            word, segment, start, first_state = column
            sees = source.segments == segment[:, None]
            state = jax.tree.map(lambda new, old: jnp.where(start, new, old), first_state, state)
            weights = masked_softmax((state[0][:, None] * memory.outputs).sum(-1), sees)
            x = activation(word + (weights[..., None] * values).sum(1))
            state = self.cell.update(affine(x, from_input), affine(state[0], from_state), state)
            return state, state[0]

        state = tuple(part[0] for part in initial)
        cache = self.variable(CACHE, "recent", lambda: state) if cache_length else None
        starts = (target.positions.T == 0)[..., None]
        columns = (affine(words, (for_word, combine_bias)), by_column.segments, starts, initial)
        # In long rows, the gradient computes each column's attention again.
        is_kept = not is_long(target.ids.shape[1], source.ids.shape[1])
        scanned = step if is_kept else jax.checkpoint(step, prevent_cse=False)
        state, outputs = jax.lax.scan(scanned, cache.value if cache else state, columns)
        if cache:
            cache.value = state
        return self.unembed(outputs).swapaxes(0, 1)

    @nn.compact
    def source_states(self, source: Tokens, rng: DropoutRng | None = None) -> jax.Array:
        return Dropout()(self.encode(source).outputs, for_tokens(rng, source))

    def _table(self, name: str, channels: int) -> jax.Array:
        return GroupTable(self.symmetry, channels, nn.initializers.normal(1.0), name=name)()

    @nn.compact
    def unembed(self, states: jax.Array) -> jax.Array:
        init = uniform(states.shape[-1] ** -0.5)
        table = GroupTable(self.symmetry, 2 * self.width, init, name="logits")()
        # Words that the group exchanges share a bias. Without that, equivariance is not exact.
        bias = self.param("logit_bias", init, (self.vocabulary,))
        bias = rows_at(bias, np.min(self.symmetry, axis=0))
        return to_float32(linear(states, table.T)) + bias
