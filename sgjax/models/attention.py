"""Multi-head attention that stays inside each packed example."""

import math

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.data.examples import Tokens
from sgjax.models.dropout import Dropout, Noise
from sgjax.models.layers import Dense, contract, small_init, uniform

_HIDDEN_SCORE = -1e30


def visibility(queries: Tokens, keys: Tokens, causal: bool = False) -> jax.Array:
    """[R, Q, K]: whether a query may read a key. What padding reads is never used."""
    visible = queries.segments[:, :, None] == keys.segments[:, None, :]
    if causal:
        visible &= queries.positions[:, :, None] >= keys.positions[:, None, :]
    return visible


class Attention(nn.Module):
    heads: int

    @nn.compact
    def __call__(
        self, x: jax.Array, context: jax.Array, visible: jax.Array, noise: Noise | None
    ) -> jax.Array:
        """x [R × Q, D] reads context [R × K, D] where visible [R, Q, K]."""
        (rows, queries, keys), width = visible.shape, x.shape[-1]
        chex.assert_shape(x, (rows * queries, width))
        chex.assert_shape(context, (rows * keys, width))
        init, bias = small_init(width), uniform(1 / math.sqrt(width))

        def by_head(y: jax.Array) -> jax.Array:
            return y.reshape(rows, -1, self.heads, width // self.heads)

        query = by_head(Dense(width, init, name="query")(x))
        key = by_head(Dense(width, init, bias, name="key")(context))
        value = by_head(Dense(width, init, bias, name="value")(context))
        scores = contract("rqhd,rkhd->rhqk", query, key) / math.sqrt(width // self.heads)
        weights = jax.nn.softmax(jnp.where(visible[:, None], scores, _HIDDEN_SCORE))
        read = contract("rhqk,rkhd->rqhd", Dropout()(weights, noise), value)
        return Dense(width, init, name="output")(read.reshape(x.shape))
