"""Chooses between the gradients that our layers write out, and those that JAX derives.

Written-out ones are faster, but rule out forward-mode differentiation. So the trainer asks for them
around our own losses, and any other code gets layers that JAX can transform in every way.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

_written_out = contextvars.ContextVar("written_out", default=False)


@contextlib.contextmanager
def written_out(wanted: bool = True) -> Iterator[None]:
    token = _written_out.set(wanted)
    try:
        yield
    finally:
        _written_out.reset(token)


def chosen(custom_vjp: Any) -> Callable[..., Any]:
    """A `jax.custom_vjp` function, with or without its rule."""
    return custom_vjp if _written_out.get() else custom_vjp.fun
