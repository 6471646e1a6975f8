"""What each layer of a module returns, by its path, and users' interceptors of those layers."""

import contextlib
from collections.abc import Iterator

import flax.linen as nn
import jax
from flax.linen.module import _global_interceptor_stack as _interceptors  # It has no public name.

from sgjax.arrays import PyTree

INTERMEDIATES = "intermediates"
Captured = tuple[jax.Array, dict[str, jax.Array]]  # Logits, and each layer's output by name.


def captured(
    module: nn.Module, params: PyTree, *inputs: PyTree, method: str | None = None
) -> tuple[PyTree, dict[str, jax.Array]]:
    """Applies the module, and also returns each layer's output, by names like "decoder/layer_0"."""
    result, state = module.apply(
        {"params": params}, *inputs, method=method, capture_intermediates=True
    )
    found = {}
    for path, array in jax.tree.leaves_with_path(state[INTERMEDIATES]):
        steps = jax.tree_util.keystr(path, simple=True, separator="/")
        name = f"/{steps}/".replace("/__call__/0/", "/").replace("/__call__/", "/").strip("/")
        if name and jax.numpy.issubdtype(array.dtype, jax.numpy.floating):
            found[name] = array
    return result, found


def eager_if_intercepted() -> contextlib.AbstractContextManager:
    """Turns `jit` off inside `nn.intercept_methods`.

    An interceptor acts while a function is traced. It would miss a program that is already
    compiled, and stay in one that is compiled now. Without `jit`, NumPy arguments stay NumPy.
    """
    return jax.disable_jit() if len(_interceptors) else contextlib.nullcontext()


@contextlib.contextmanager
def without_interceptors() -> Iterator[None]:
    """For a result that is kept beyond the call that first needs it."""
    suspended = [_interceptors.pop() for _ in range(len(_interceptors))]
    try:
        yield
    finally:
        for interceptor in reversed(suspended):
            _interceptors.push(interceptor)


def by_token(activations: dict[str, jax.Array], rows: int, columns: int) -> dict[str, jax.Array]:
    """Reshapes a Transformer's activations [R × C, D] to [R, C, D]."""
    return {
        name: array.reshape(rows, columns, -1) if array.shape[:-1] == (rows * columns,) else array
        for name, array in activations.items()
    }
