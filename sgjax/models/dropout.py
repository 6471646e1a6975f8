"""Dropout as a layer."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from sgjax.data.examples import Tokens
from sgjax.kernels.dropout import Mask, dropout
from sgjax.prng import hash_bits, stream_id


class DropoutRng(struct.PyTreeNode):
    """The dropout of one training step. Models take None instead when they are evaluated.

    Attributes:
        by_token: Whether a mask follows each token's slot and its place in its example, and so
            ignores padding. Otherwise it follows the index in the array.
        token_seeds: [R, C], for the tokens that the present layers work on.
    """

    rate: jax.Array
    seed: jax.Array  # uint32
    by_token: bool = struct.field(pytree_node=False, default=False)
    token_seeds: jax.Array | None = None

    @classmethod
    def draw(cls, rate: jax.Array | float, key: jax.Array, by_token: bool = False) -> "DropoutRng":
        return cls(jnp.asarray(rate, jnp.float32), jax.random.bits(key, dtype=jnp.uint32), by_token)


def for_tokens(rng: DropoutRng | None, tokens: Tokens | None) -> DropoutRng | None:
    """The dropout of arrays that have a vector for each of these tokens or, given None, do not."""
    if rng is None or not rng.by_token:
        return rng
    if tokens is None:
        return rng.replace(token_seeds=None)
    of_slot = hash_bits(rng.seed, tokens.segments)
    return rng.replace(token_seeds=hash_bits(of_slot, tokens.positions))


class Dropout(nn.Module):
    """Each instance has its own mask, named by its path in the model."""

    def __call__(self, x: jax.Array, rng: DropoutRng | None) -> jax.Array:
        return dropout(x, self.mask(rng))

    def added(self, residual: jax.Array, x: jax.Array, rng: DropoutRng | None) -> jax.Array:
        return dropout(x, self.mask(rng), residual) if rng else residual + self(x, None)

    def mask(self, rng: DropoutRng | None) -> Mask | None:
        if rng is None:
            return None
        return Mask(rng.seed, rng.rate, stream_id("/".join(self.path)), rng.token_seeds)
