"""The autoregressive decoding loop, and the ways to choose a token."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sgjax.arrays import Array, PyTree
from sgjax.data.examples import SIDE_OF, Examples, Tokens, lengths
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.kernels.argmax import argmax
from sgjax.kernels.losses import barring
from sgjax.models.base import CACHE, EncoderDecoder
from sgjax.prng import hash_bits

_ROWS_AT_ONCE = 64

# Maps logits [R, V] and the number of tokens written so far to a token for each row.
Choose = Callable[[jax.Array, jax.Array], jax.Array]


def greedy(logits: jax.Array, step: jax.Array) -> jax.Array:
    return argmax(logits)


def sampling(seeds: jax.Array, temperature: jax.Array | float) -> Choose:
    """Samples by the Gumbel-max trick. A row's draws follow its seed [R] alone, not its place."""

    def choose(logits: jax.Array, step: jax.Array) -> jax.Array:
        bits = hash_bits(hash_bits(seeds, step)[:, None], jnp.arange(logits.shape[-1]))
        uniform = ((bits >> 9) + 0.5) / 2**23
        return argmax(logits / temperature - jnp.log(-jnp.log(uniform)))

    return choose


class _DecodeState(NamedTuple):
    cache: PyTree
    written: jax.Array  # [R, 1 + most tokens], from BOS on.
    ended: jax.Array  # [R]
    step: jax.Array  # How many have been written.


def decode(
    model: EncoderDecoder,
    params: PyTree,
    examples: Examples,
    max_new_tokens: int,
    choose: Choose = greedy,
    allowed: jax.Array | None = None,
) -> jax.Array:
    """Writes outputs [R, max_new_tokens] for the examples' sources, with PAD after the end.

    A target is read only where its `loss_mask` leaves a token out: that one is given, and not
    chosen. Tokens past the target's end keep its last position id.

    Args:
        allowed: [V], the tokens that may be chosen, if not all.
    """
    examples = jax.tree.map(jnp.asarray, examples)
    source = examples.source_tokens()
    memory = model.apply({"params": params}, source, method="encode")
    rows = jnp.arange(examples.size)
    target_lengths = lengths(examples.target)

    def read(state: _DecodeState) -> tuple[PyTree, jax.Array]:
        newest = state.written[:, state.step, None]
        target = Tokens(newest, jnp.full_like(newest, state.step), jnp.ones_like(newest))
        if examples.target_positions is not None:
            place = jnp.minimum(state.step, target_lengths - 1)
            ids = jnp.asarray(examples.target_positions, jnp.int32)[rows, place, None]
            target = target._replace(given_positions=ids)
        logits, cache = model.apply(
            {"params": params, **state.cache},
            memory,
            source,
            target,
            cache_length=max_new_tokens,
            method="decode",
            mutable=[CACHE],
        )
        return cache, logits[:, 0]

    def write(state: _DecodeState) -> _DecodeState:
        cache, logits = read(state)
        token = choose(barring(logits, allowed), state.step)
        if examples.loss_mask is not None:
            is_given = (state.step < target_lengths) & ~examples.loss_mask[:, state.step]
            token = jnp.where(is_given, examples.target[:, state.step], token)
        token = jnp.where(state.ended, PAD, token)
        written = state.written.at[:, state.step + 1].set(token)
        return _DecodeState(cache, written, (token == EOS) | (token == PAD), state.step + 1)

    def unfinished(state: _DecodeState) -> jax.Array:
        return (state.step < max_new_tokens) & ~state.ended.all()

    written = jnp.full((examples.size, 1 + max_new_tokens), PAD, jnp.int32).at[:, 0].set(BOS)
    state = _DecodeState({}, written, source.ids[:, 0] == PAD, jnp.int32(0))  # A blank has ended.
    if model.prefills:
        state = write(state)
    else:  # With a blank cache the first step is like the others, and is not compiled apart.
        state = state._replace(cache=jax.tree.map(jnp.zeros_like, jax.eval_shape(read, state)[0]))
    return jax.lax.while_loop(unfinished, write, state).written[:, 1:]


def decode_strata(
    decode_batch: Callable[[Examples, jax.Array, int], jax.Array],
    examples: Examples,
    seeds: Array,
    sizes: Sequence[tuple[int, int]],
) -> jax.Array:
    """Decodes examples [stratum, member, token] into [stratum, member, most new tokens].

    Args:
        decode_batch: Takes some examples, their `seeds` and the most new tokens.
        sizes: Each stratum's source columns and most new tokens, to which a step's cost is
            proportional.
    """

    def decode_pair(new: int, batch: tuple[Examples, jax.Array]) -> jax.Array:
        return decode_batch(batch[0], batch[1], new)

    longest = max(new for _, new in sizes)
    parts = []
    for new, group in itertools.groupby(range(len(sizes)), lambda stratum: sizes[stratum][1]):
        strata = list(group)
        width = max(sizes[stratum][0] for stratum in strata)
        of_source = ["source", *(name for name in examples.arrays if SIDE_OF[name] == "source")]
        cut = examples._replace(**{n: getattr(examples, n)[:, :, :width] for n in of_source})
        in_batches = functools.partial(_in_batches, slice(strata[0], strata[-1] + 1))
        batches = jax.tree.map(in_batches, (cut, seeds))
        outputs = jax.lax.map(functools.partial(decode_pair, new), batches)
        outputs = outputs.reshape(-1, new)[: len(strata) * seeds.shape[1]]
        outputs = outputs.reshape(-1, len(strata), new).swapaxes(0, 1).astype(jnp.uint16)
        parts.append(jnp.pad(outputs, ((0, 0), (0, 0), (0, longest - new))))
    return jnp.concatenate(parts)


def _in_batches(strata: slice, array: jax.Array) -> jax.Array:
    """Turns some strata of [stratum, member, ...] into [batch, row, ...], filled up with zeros.

    It goes member by member, so that padding fills whole batches, which end at their first step.
    """
    rows = jax.lax.collapse(array[strata].swapaxes(0, 1), 0, 2)
    count = math.ceil(len(rows) / _ROWS_AT_ONCE)
    size = math.ceil(len(rows) / count)
    blanks = jnp.zeros((count * size - len(rows), *rows.shape[1:]), rows.dtype)
    return jnp.concatenate([rows, blanks]).reshape(count, size, *rows.shape[1:])
