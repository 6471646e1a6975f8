"""The autoregressive decoding loop, and its use for an encoder-decoder."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.models.base import CACHE, EncoderDecoder
from sgjax.models.losses import barring

_ROWS_AT_ONCE = 64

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
            memory,
            source,
            Tokens(newest, column * ones, ones),
            horizon=horizon,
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


def among(allowed: jax.Array | None, sources: jax.Array) -> Choose:
    """Chooses greedily among the `allowed` tokens [V], and ends at once for a blank source."""

    def choose(logits: jax.Array, rows: jax.Array, column: jax.Array) -> jax.Array:
        return jnp.where(sources[:, 0] == PAD, EOS, barring(logits, allowed).argmax(-1))

    return choose


def decode_strata(
    model: EncoderDecoder,
    params: PyTree,
    sources: jax.Array,
    sizes: Sequence[tuple[int, int]],
    allowed: jax.Array | None = None,
) -> jax.Array:
    """Decodes sources [stratum, member, S] greedily, into [stratum, member, longest horizon].

    A step costs in proportion to the horizon, so `sizes` gives each stratum its source columns
    and a horizon of its own.
    """
    longest = max(horizon for _, horizon in sizes)

    def decode_batch(horizon: int, rows: jax.Array) -> jax.Array:
        return decode(model, params, rows, horizon, among(allowed, rows))

    parts = []
    for horizon, group in itertools.groupby(range(len(sizes)), lambda stratum: sizes[stratum][1]):
        strata = list(group)
        width = max(sizes[stratum][0] for stratum in strata)
        # Member by member, so that padding fills whole batches, which end at their first step.
        own = sources[strata[0] : strata[-1] + 1, :, :width].swapaxes(0, 1)
        rows = own.reshape(-1, width).astype(jnp.int32)
        count = math.ceil(len(rows) / _ROWS_AT_ONCE)
        batch_size = math.ceil(len(rows) / count)
        filled = jnp.pad(rows, ((0, count * batch_size - len(rows)), (0, 0)))
        batches = filled.reshape(count, batch_size, width)
        outputs = jax.lax.map(functools.partial(decode_batch, horizon), batches)
        outputs = outputs.reshape(-1, horizon)[: len(rows)].reshape(-1, len(strata), horizon)
        outputs = outputs.swapaxes(0, 1).astype(jnp.uint16)
        parts.append(jnp.pad(outputs, ((0, 0), (0, 0), (0, longest - horizon))))
    return jnp.concatenate(parts)
