"""The autoregressive decoding loop, and its use for an encoder-decoder."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.models.base import CACHE, EncoderDecoder

_SHORTEST_HORIZON, _ROWS_AT_ONCE = 64, 64

# Maps logits [R, V], the rows so far [R, T] and the column to fill to a token for each row.
Choose = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
# Maps a cache, the newest tokens [R, 1] and their column to the next cache and logits [R, V].
Read = Callable[[PyTree, jax.Array, jax.Array], tuple[PyTree, jax.Array]]


def greedy(logits: jax.Array, rows: jax.Array, column: jax.Array) -> jax.Array:
    return logits.argmax(-1)


class _DecodeState(NamedTuple):
    cache: PyTree
    rows: jax.Array  # [R, T]
    ended: jax.Array  # [R]
    column: jax.Array  # The next to fill.


def decode_loop(
    read: Read,
    cache: PyTree,
    logits: jax.Array | None,
    prompts: jax.Array,
    new_tokens: int,
    choose: Choose,
    ends: Sequence[int],
) -> jax.Array:
    """Generates tokens [R, new_tokens] after prompts [R, P], with PAD after one of `ends`.

    `logits` are those of the first new token, or None if the cache lacks the last column.
    """

    def append(state: _DecodeState, logits: jax.Array) -> _DecodeState:
        cache, rows, ended, column = state
        token = jnp.where(ended, PAD, choose(logits, rows, column))
        ended |= jnp.isin(token, jnp.array(ends))
        return _DecodeState(cache, rows.at[:, column].set(token), ended, column + 1)

    def step(state: _DecodeState) -> _DecodeState:
        cache, logits = read(state.cache, state.rows[:, state.column - 1, None], state.column - 1)
        return append(state._replace(cache=cache), logits)

    def unfinished(state: _DecodeState) -> jax.Array:
        return (state.column < state.rows.shape[1]) & ~state.ended.all()

    count, known = prompts.shape
    rows = jnp.pad(prompts, ((0, 0), (0, new_tokens)), constant_values=PAD)
    state = _DecodeState(cache, rows, jnp.zeros(count, bool), jnp.int32(known))
    state = state if logits is None else append(state, logits)
    return jax.lax.while_loop(unfinished, step, state).rows[:, known:]


def decode(
    model: EncoderDecoder, params: PyTree, sources: jax.Array, horizon: int, choose: Choose = greedy
) -> jax.Array:
    """Decodes sources [R, S] into tokens [R, horizon], with PAD after the end."""
    source, start = Tokens.one_per_row(sources), jnp.full((len(sources), 1), BOS, jnp.int32)
    memory = model.apply({"params": params}, source, method="encode")

    def read(cache: PyTree, newest: jax.Array, column: jax.Array) -> tuple[PyTree, jax.Array]:
        ones = jnp.ones_like(newest)
        logits, cache = model.apply(
            {"params": params, **cache},
            *(memory, source, Tokens(newest, column * ones, ones), None, horizon),
            method="decode",
            mutable=[CACHE],
        )
        return cache, logits[:, 0]

    logits: jax.Array | None = None
    if model.prefills:
        cache, logits = read({}, start, jnp.int32(0))
    else:  # With a blank cache the first step is like the others, and is not compiled apart.
        cache = jax.tree.map(jnp.zeros_like, jax.eval_shape(read, {}, start, jnp.int32(0))[0])
    return decode_loop(read, cache, logits, start, horizon, choose, (EOS, PAD))


def decode_strata(
    model: EncoderDecoder,
    params: PyTree,
    sources: jax.Array,
    slot_lengths: Sequence[tuple[int, int]],
    longest: int,
) -> jax.Array:
    """Decodes sources [stratum, member, S], longest first, into [stratum, member, longest].

    A step costs in proportion to the horizon, so short strata get a short one. It is still twice
    their targets' length, unless that passes `longest`.
    """

    def horizon(stratum: int) -> int:
        wanted = max(_SHORTEST_HORIZON, 2 * slot_lengths[stratum][1])
        return min(longest, 1 << (wanted - 1).bit_length())

    parts = []
    for length, group in itertools.groupby(range(len(slot_lengths)), horizon):
        strata = list(group)
        width = max(slot_lengths[stratum][0] for stratum in strata)
        rows = sources[strata[0] : strata[-1] + 1, :, :width].reshape(-1, width).astype(jnp.int32)
        count = -(-len(rows) // _ROWS_AT_ONCE)
        batches = jnp.resize(rows, (count, -(-len(rows) // count), width))
        outputs = jax.lax.map(functools.partial(decode, model, params, horizon=length), batches)
        outputs = outputs.reshape(-1, length)[: len(rows)].reshape(len(strata), -1, length)
        parts.append(jnp.pad(outputs.astype(jnp.uint16), ((0, 0), (0, 0), (0, longest - length))))
    return jnp.concatenate(parts)
