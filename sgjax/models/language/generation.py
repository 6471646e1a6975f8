"""Continues a batch of prompts from a model's cache, greedily or by sampling."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import EOS
from sgjax.models.base import CACHE
from sgjax.models.decoding import Choose, decode_loop, greedy
from sgjax.models.language.base import LanguageModel


def sampling(key: jax.Array) -> Choose:
    """Draws at temperature 1."""
    return lambda logits, _, column: jax.random.categorical(jax.random.fold_in(key, column), logits)


def nucleus(
    key: jax.Array, logits: jax.Array, temperature: float, top_p: float, top_k: int
) -> jax.Array:
    """Samples one token from logits [V] with top-k and top-p, as Transformers does."""
    scores, tokens = jax.lax.top_k(logits / temperature, min(top_k, len(logits)))
    shares = jax.nn.softmax(scores)
    scores = jnp.where(shares.cumsum() - shares < top_p, scores, -jnp.inf)
    return tokens[jax.random.categorical(key, scores)]


def generate(
    model: LanguageModel,
    params: PyTree,
    prompts: jax.Array,
    new_tokens: int,
    choose: Choose = greedy,
    ends: Sequence[int] = (EOS,),
    segments: jax.Array | None = None,
) -> jax.Array:
    """Generates tokens [R, new_tokens] after prompts [R, P], with PAD after one of `ends`.

    Args:
        segments: Of the prompts, [R, P] or [R, 1]. A Transformer skips leading tokens with 0.
    """
    prompts = prompts.astype(jnp.int32)
    known = prompts.shape[1]
    horizon = known + new_tokens - 1
    owners = jnp.broadcast_to(1 if segments is None else segments, prompts.shape).astype(jnp.int32)
    positions = jnp.maximum((owners > 0).cumsum(1) - 1, 0)

    def read(cache: PyTree, tokens: Tokens) -> tuple[PyTree, jax.Array]:
        logits, cache = model.apply(
            {"params": params, **cache}, tokens, None, horizon, mutable=[CACHE]
        )
        return cache, logits[:, -1]

    def read_newest(
        cache: PyTree, newest: jax.Array, column: jax.Array
    ) -> tuple[PyTree, jax.Array]:
        return read(cache, Tokens(newest, positions[:, -1:] + column + 1 - known, owners[:, -1:]))

    cache, logits = read({}, Tokens(prompts, positions, owners))
    return decode_loop(read_newest, cache, logits, prompts, new_tokens, choose, ends)
