"""Picks entries of an array by index, by a matmul where a gather or its gradient would be slow."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import jax.numpy as jnp

from sgjax.arrays import Array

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


def columns_at(x: jax.Array, columns: Array) -> jax.Array:
    """Returns [R, A, V], the vectors of x [R, C, V] at each row's `columns` [R, A]."""
    if not avoids_scatters():
        return jnp.take_along_axis(x, columns[..., None], 1)
    chosen = jax.nn.one_hot(columns, x.shape[1], dtype=x.dtype)
    return jnp.einsum("rac,rcv->rav", chosen, x, precision="highest")
