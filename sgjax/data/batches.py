"""The order in which equally long examples are shown."""

import jax
import jax.numpy as jnp

from sgjax.hashing import hash_bits, shuffled_index


def batch_rows(key: jax.Array, step: jax.Array, size: int, batch_size: int) -> jax.Array:
    """The rows of one step, from a stream of epochs that each show all `size` in a new order."""
    count = min(batch_size, size)
    place = step.astype(jnp.uint32) * count + jnp.arange(count, dtype=jnp.uint32)
    epoch_seed = hash_bits(jax.random.bits(key, dtype=jnp.uint32), place // size)
    return shuffled_index(epoch_seed, place % size, size)
