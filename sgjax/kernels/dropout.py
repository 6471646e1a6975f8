"""Dropout with a traced rate, whose mask is a hash of the element's index."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.kernels import twins
from sgjax.prng import element_numbers, hash_bits


class Mask(NamedTuple):
    """One layer's dropout in one step. Operations take None instead when a model is evaluated."""

    seed: jax.Array  # uint32, of the step.
    rate: jax.Array
    stream: np.uint32  # Of the layer.

    @property
    def gain(self) -> jax.Array:
        """Of the values that are kept."""
        return 1 / (1 - self.rate)

    def kept(self, shape: tuple[int, ...]) -> jax.Array:
        bits = hash_bits(hash_bits(self.seed, self.stream), element_numbers(shape))
        return bits >> 8 >= (self.rate * 2.0**24).astype(jnp.uint32)


def for_twin(mask: Mask | None) -> tuple[list[jax.Array | None], float]:
    """A mask as a kernel's arguments and its option."""
    if mask is None:
        return [None, None], 0
    seed = jnp.asarray(mask.seed, jnp.uint32)
    rate = jnp.asarray(mask.rate, jnp.float32)
    return [seed, rate], float(mask.stream)


def dropout(x: jax.Array, mask: Mask | None, residual: jax.Array | None = None) -> jax.Array:
    """Computes residual + dropout(x)."""
    addend = x if residual is None else residual
    if mask and addend.shape == x.shape and twins.use_native_kernel(x, addend):
        return _twin(x, residual, mask)
    if mask:
        x = jnp.where(mask.kept(x.shape), x * mask.gain, 0).astype(x.dtype)
    return x if residual is None else residual + x


def _twin(x: jax.Array, residual: jax.Array | None, mask: Mask) -> jax.Array:
    """Its gradient needs neither x nor the residual, so it keeps neither."""
    noise, stream = for_twin(mask)
    adds = residual is not None

    def run(x: jax.Array, residual: jax.Array | None, noise: twins.Given) -> jax.Array:
        return twins.call("dropout", [x, residual, *noise], [x.shape], [stream])[0]

    function = jax.custom_vjp(run)
    function.defvjp(
        lambda x, residual, noise: (run(x, residual, noise), noise),
        lambda noise, g: (run(g, None, noise), g if adds else None, None),
    )
    return function(x, residual, noise)
