"""Dropout with a traced rate, whose mask is a hash of the element's index."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.prng import element_numbers, hash_bits, stream_id


class Noise(NamedTuple):
    """The dropout of one training step. Models take None instead when they are evaluated."""

    rate: jax.Array
    seed: jax.Array  # uint32

    @property
    def gain(self) -> jax.Array:
        """Of the values that are kept."""
        return 1 / (1 - self.rate)

    @classmethod
    def draw(cls, rate: jax.Array | float, key: jax.Array) -> "Noise":
        return cls(jnp.asarray(rate, jnp.float32), jax.random.bits(key, dtype=jnp.uint32))


class Dropout(nn.Module):
    """Each instance has its own mask, named by its path in the model."""

    def __call__(self, x: jax.Array, noise: Noise | None) -> jax.Array:
        if noise is None:
            return x
        return jnp.where(self.kept(x.shape, noise), x * noise.gain, 0).astype(x.dtype)

    def kept(self, shape: tuple[int, ...], noise: Noise) -> jax.Array:
        seed = hash_bits(noise.seed, stream_id("/".join(self.path)))
        bits = hash_bits(seed, element_numbers(shape))
        return bits >> 8 >= (noise.rate * 2.0**24).astype(jnp.uint32)
