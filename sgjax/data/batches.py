"""The order in which examples are shown: epochs, each a new shuffle."""

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array
from sgjax.prng import hash_bits, shuffled_index


def epoch_order(
    key: jax.Array, place: jax.Array, size: Array | int, streams: int | None = None
) -> tuple[jax.Array, jax.Array]:
    """Returns the shuffle seed of each `place`'s epoch, and which of `size` rows comes there.

    Several `streams` each shuffle on their own, and give arrays [stream] for one place.
    """
    seeds = hash_bits(jax.random.bits(key, dtype=jnp.uint32), place // size)
    seeds = seeds if streams is None else hash_bits(seeds, np.arange(streams))
    return seeds, shuffled_index(seeds, place % size, size)


def batch_rows(key: jax.Array, step: jax.Array, size: int, batch_size: int) -> jax.Array:
    """Returns one step's rows, for examples of equal length, which need no strata."""
    count = min(batch_size, size)
    places = step.astype(jnp.uint32) * count + jnp.arange(count, dtype=jnp.uint32)
    return epoch_order(key, places, size)[1]
