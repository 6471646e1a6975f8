"""Dropout with a traced rate, whose mask is a hash of a counter for each value."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.kernels import dispatch
from sgjax.prng import element_numbers, hash_bits

_HEAD_STRIDE = 2**16  # Above any key's place.


class Mask(NamedTuple):
    """One layer's dropout in one step. Operations take None instead when a model is evaluated.

    A value's counter is its index in the array or, given `token_seeds`, follows its token alone.

    Attributes:
        seed: uint32, of the step.
        stream: Of the layer.
        token_seeds: uint32 [R, C], the counter of each token's first value.
        key_places: [R, K], with `token_seeds` in an attention: each key's place in its example.
    """

    seed: jax.Array
    rate: jax.Array
    stream: np.uint32
    token_seeds: jax.Array | None = None
    key_places: jax.Array | None = None

    @property
    def gain(self) -> jax.Array:
        """Of the values that are kept."""
        return 1 / (1 - self.rate)

    def kept(self, shape: tuple[int, ...]) -> jax.Array:
        """For an array whose last axis has each token's values."""
        if self.token_seeds is None:
            return self._keeps(element_numbers(shape))
        return self._keeps(self.token_seeds.reshape(*shape[:-1], 1) + element_numbers(shape[-1:]))

    def kept_weights(self, shape: tuple[int, int, int, int]) -> jax.Array:
        """For attention weights [R, H, Q, K]."""
        if self.token_seeds is None or self.key_places is None:
            return self._keeps(element_numbers(shape))
        heads = _HEAD_STRIDE * element_numbers((1, shape[1], 1, 1))
        keys = self.key_places.astype(jnp.uint32)[:, None, None, :]
        return self._keeps(self.token_seeds[:, None, :, None] + heads + keys)

    def _keeps(self, counters: jax.Array) -> jax.Array:
        bits = hash_bits(hash_bits(self.seed, self.stream), counters)
        return bits >> 8 >= (self.rate * 2.0**24).astype(jnp.uint32)


def kernel_arguments(mask: Mask | None) -> tuple[list[jax.Array | None], float]:
    """A mask as a kernel's arguments and its option."""
    if mask is None:
        return [None, None, None], 0
    seed = jnp.asarray(mask.seed, jnp.uint32)
    rate = jnp.asarray(mask.rate, jnp.float32)
    token_seeds = None if mask.token_seeds is None else mask.token_seeds.ravel()
    return [seed, rate, dispatch.cast(token_seeds, jnp.uint32)], float(mask.stream)


def dropout(x: jax.Array, mask: Mask | None, residual: jax.Array | None = None) -> jax.Array:
    """Computes residual + dropout(x)."""
    addend = x if residual is None else residual
    if mask and addend.shape == x.shape and dispatch.use_native_kernel(x, addend):
        by_token = jax.tree.map(lambda array: array.reshape(-1, x.shape[-1]), (x, residual))
        return _native(*by_token, mask=mask).reshape(x.shape)
    if mask:
        x = jnp.where(mask.kept(x.shape), x * mask.gain, 0).astype(x.dtype)
    return x if residual is None else residual + x


def _native(x: jax.Array, residual: jax.Array | None, *, mask: Mask) -> jax.Array:
    """Its gradient needs neither x [N, D] nor the residual, so it keeps neither."""
    dropout_inputs, stream = kernel_arguments(mask)
    adds = residual is not None

    def run(x: jax.Array, residual: jax.Array | None, dropout_inputs: dispatch.Given) -> jax.Array:
        return dispatch.call("dropout", [x, residual, *dropout_inputs], [x.shape], [stream])[0]

    function = jax.custom_vjp(run)
    function.defvjp(
        lambda x, residual, dropout_inputs: (run(x, residual, dropout_inputs), dropout_inputs),
        lambda dropout_inputs, g: (run(g, None, dropout_inputs), g if adds else None, None),
    )
    return function(x, residual, dropout_inputs)
