"""Chooses between our layers' custom VJPs and JAX's autodiff.

Custom VJPs are faster, but rule out forward-mode differentiation. So the trainer asks for them
around our own losses, and any other code gets layers that JAX can transform in every way.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import jax

_enabled = contextvars.ContextVar("custom_gradients", default=False)


@contextlib.contextmanager
def custom_gradients(enabled: bool = True) -> Iterator[None]:
    token = _enabled.set(enabled)
    try:
        yield
    finally:
        _enabled.reset(token)


def maybe_custom(custom_vjp: jax.custom_vjp[jax.Array]) -> Callable[..., jax.Array]:
    """Returns a `jax.custom_vjp` function, without its rule unless custom gradients are on."""
    return custom_vjp if _enabled.get() else custom_vjp.fun
