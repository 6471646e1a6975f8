"""Greedy decoding from a cache, for every encoder-decoder."""

from typing import Any

import jax
import jax.numpy as jnp

from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.models.base import CACHE, EncoderDecoder


def greedy(
    model: EncoderDecoder, params: Any, sources: jax.Array, horizon: int
) -> tuple[jax.Array, jax.Array]:
    """The tokens [R, horizon] for sources [R, S], PAD after the end, and their logits [.., V]."""
    source = Tokens.one_per_row(sources)
    memory = model.apply({"params": params}, source, method="encode")

    def step(carry: tuple[Any, jax.Array], position: jax.Array) -> tuple[Any, Any]:
        cache, previous = carry
        column = jnp.ones((len(sources), 1), jnp.int32)
        target = Tokens(previous[:, None], position * column, column)
        logits, cache = model.apply(
            {"params": params, **cache},
            *(memory, source, target, None, horizon),
            method="decode",
            mutable=[CACHE],
        )
        ended = (previous == EOS) | (previous == PAD)
        token = jnp.where(ended, PAD, logits[:, 0].argmax(-1))
        return (cache, token), (token, logits[:, 0])

    start, positions = jnp.full(len(sources), BOS, jnp.int32), jnp.arange(horizon)
    if model.prefills:
        carry, first = step(({}, start), positions[0])
        _, rest = jax.lax.scan(step, carry, positions[1:])
        columns = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, rest)
    else:  # With a blank cache the first step is like the others, and is not compiled apart.
        (cache, _), _ = jax.eval_shape(step, ({}, start), positions[0])
        _, columns = jax.lax.scan(step, (jax.tree.map(jnp.zeros_like, cache), start), positions)
    return jax.tree.map(lambda array: array.swapaxes(0, 1), columns)
