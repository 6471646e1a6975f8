"""Dropout as a layer."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.kernels.dropout import Mask, dropout
from sgjax.prng import stream_id


class DropoutRng(NamedTuple):
    """The dropout of one training step. Models take None instead when they are evaluated."""

    rate: jax.Array
    seed: jax.Array  # uint32

    @classmethod
    def draw(cls, rate: jax.Array | float, key: jax.Array) -> "DropoutRng":
        return cls(jnp.asarray(rate, jnp.float32), jax.random.bits(key, dtype=jnp.uint32))


class Dropout(nn.Module):
    """Each instance has its own mask, named by its path in the model."""

    def __call__(self, x: jax.Array, noise: DropoutRng | None) -> jax.Array:
        return dropout(x, self.mask(noise))

    def added(self, residual: jax.Array, x: jax.Array, noise: DropoutRng | None) -> jax.Array:
        return dropout(x, self.mask(noise), residual) if noise else residual + self(x, None)

    def mask(self, noise: DropoutRng | None) -> Mask | None:
        return noise and Mask(noise.seed, noise.rate, stream_id("/".join(self.path)))
