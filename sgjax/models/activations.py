"""What each layer of a module returns, by its path."""

from typing import Any

import flax.linen as nn
import jax

INTERMEDIATES = "intermediates"


def captured(module: nn.Module, params: Any, *inputs: Any) -> tuple[Any, dict[str, jax.Array]]:
    """The module's result, and each layer's array under a name such as "decoder/layer_0"."""
    result, state = module.apply({"params": params}, *inputs, capture_intermediates=True)
    found = {}
    for path, array in jax.tree.leaves_with_path(state[INTERMEDIATES]):
        steps = jax.tree_util.keystr(path, simple=True, separator="/")
        name = f"/{steps}/".replace("/__call__/0/", "/").replace("/__call__/", "/").strip("/")
        if name and jax.numpy.issubdtype(array.dtype, jax.numpy.floating):
            found[name] = array
    return result, found


def by_token(activations: dict[str, Any], rows: int, columns: int) -> dict[str, Any]:
    """A Transformer works on [R × C, D]. This gives those arrays as [R, C, D]."""
    return {
        name: array.reshape(rows, columns, -1) if array.shape[:-1] == (rows * columns,) else array
        for name, array in activations.items()
    }
