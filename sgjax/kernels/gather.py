"""Picks entries of an array by index, by a matmul where a gather or its gradient would be slow."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import jax.numpy as jnp

from sgjax.arrays import Array
from sgjax.blocks import by_blocks

Columns = Array | slice  # Each row's own [R, A], or the same of every row.

_avoided = contextvars.ContextVar("scatters_avoided", default=False)


@contextlib.contextmanager
def avoiding_scatters(enabled: bool = True) -> Iterator[None]:
    """For a GPU's deterministic mode, in which XLA runs a gather's gradient as a serial loop."""
    token = _avoided.set(enabled)
    try:
        yield
    finally:
        _avoided.reset(token)


def avoids_scatters() -> bool:
    return _avoided.get()


def rows_at(table: jax.Array, index: Array) -> jax.Array:
    """Returns table[index] for a table [N, ...]."""
    if not avoids_scatters():
        return table[index]
    chosen = jax.nn.one_hot(index, len(table), dtype=table.dtype)
    return jnp.tensordot(chosen, table, 1, precision="highest")


def columns_at(x: jax.Array, columns: Columns) -> jax.Array:
    """Returns [R, A, ...], the entries of x [R, C, ...] at each row's `columns`."""
    if isinstance(columns, slice):
        return x[:, columns]
    if not (avoids_scatters() and jnp.issubdtype(x.dtype, jnp.floating)):
        return jnp.take_along_axis(x, jnp.expand_dims(columns, range(2, x.ndim)), 1)

    def selected(columns: jax.Array) -> jax.Array:
        chosen = jax.nn.one_hot(columns, x.shape[1], dtype=x.dtype)
        return jnp.einsum("rac,rc...->ra...", chosen, x, precision="highest")

    return by_blocks(selected, columns, x.shape[1])
