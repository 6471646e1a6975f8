"""Cheap counter-based randomness, for the places where threefry would dominate a step."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from sgjax.arrays import Array

_SHUFFLE_ROUNDS = 16


def stream_id(name: str) -> np.uint32:
    """A number that stands for a name, the same in every process."""
    return np.uint32(zlib.crc32(name.encode()))


def reached_outputs(traced: Any, seeded: Sequence[bool]) -> list[bool]:
    """Whether each output of a jaxpr is computed from one of the inputs that are `seeded`."""
    jaxpr = traced if hasattr(traced, "invars") else traced.jaxpr  # Older versions wrap it.
    reached = {id(v) for v, is_seeded in zip(jaxpr.invars, seeded, strict=False) if is_seeded}
    for equation in jaxpr.eqns:
        if reached.intersection(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return [id(variable) in reached for variable in jaxpr.outvars]


def hash_bits(seed: jax.Array, counter: jax.Array | np.ndarray | np.uint32) -> jax.Array:
    """32 well-mixed bits for each counter, broadcast against the uint32 seed."""
    # A Weyl sequence through MurmurHash3's finaliser.
    bits = jnp.asarray(counter, jnp.uint32) * np.uint32(0x9E3779B9) + seed
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def element_numbers(shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def shuffled_index(seed: jax.Array, index: jax.Array, size: Array | int) -> jax.Array:
    """Element `index` of the permutation of range(size) that `seed` names, without building it.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012). Each round pairs the
    indices up and swaps some pairs, so the result is a permutation for any size.
    """

    size = jnp.asarray(size, jnp.uint32)  # A signed size would make the seeds signed too.

    def swap_some(position: jax.Array, round_number: jax.Array) -> tuple[jax.Array, None]:
        round_seed = hash_bits(seed, round_number)
        partner = (round_seed % size + size - position) % size
        swap = hash_bits(round_seed, jnp.maximum(position, partner)) >> 31
        return jnp.where(swap == 1, partner, position), None

    start = jnp.broadcast_to(index, jnp.broadcast_shapes(seed.shape, index.shape))
    rounds = jnp.arange(_SHUFFLE_ROUNDS)
    return jax.lax.scan(swap_some, start.astype(jnp.uint32), rounds, unroll=4)[0].astype(jnp.int32)


def cheap_key(key: jax.Array) -> jax.Array:
    """A key for `jax.random` that draws by hashing. Like threefry, it is exact under vmap.

    Initialising a model from a threefry key compiles a dozen kernels for each parameter array,
    which takes longer than compiling its training step.
    """
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=_HASHED)


def _fold_in(key: jax.Array, data: Any) -> jax.Array:
    return hash_bits(key[::-1], hash_bits(key, data))


def _split(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _fold_in(~key, element_numbers(shape)[..., None])


def _random_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    if width > 32:
        raise NotImplementedError(
            "sgjax draws initial weights in 32 bits. Turn jax_enable_x64 off."
        )
    return hash_bits(key[1], hash_bits(key[0], element_numbers(shape))).astype(f"uint{width}")


_HASHED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: hash_bits(seed.astype(jnp.uint32), np.arange(2)),
    split=_split,
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="sgjax_hash",
    tag="hash",
)
