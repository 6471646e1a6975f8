"""Takes long rows of queries a block at a time, so that memory grows linearly with the length."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree

_LONGEST_WHOLE = 192  # Up to here a loop would cost more time than its memory is worth.
_BLOCK = 64


def is_long(queries: int, keys: int) -> bool:
    return min(queries, keys) > _LONGEST_WHOLE


def by_blocks(function: Callable[[PyTree], PyTree], by_query: PyTree, keys: int) -> PyTree:
    """Returns function(by_query), where both are arrays [R, Q, ...] and queries do not interact.

    The function may hold a value for each query and each of so many `keys`. If the rows are long,
    its gradient computes those again. The last block is filled up with zeros.
    """
    queries = jax.tree.leaves(by_query)[0].shape[1]
    if not is_long(queries, keys):
        return function(by_query)
    count = math.ceil(queries / _BLOCK)
    size = math.ceil(queries / count)

    def split(array: jax.Array) -> jax.Array:
        """[R, Q, ...] to [block, R, size, ...]."""
        spare = [(0, 0)] * array.ndim
        spare[1] = (0, count * size - queries)
        return (
            jnp.pad(array, spare).reshape(len(array), count, size, *array.shape[2:]).swapaxes(0, 1)
        )

    def joined(blocks: jax.Array) -> jax.Array:
        return jax.lax.collapse(blocks.swapaxes(0, 1), 1, 3)[:, :queries]

    # A new function each time, since JAX would reuse the trace under other kernels.
    checkpointed = jax.checkpoint(lambda block: function(block), prevent_cse=False)
    return jax.tree.map(joined, jax.lax.map(checkpointed, jax.tree.map(split, by_query)))
