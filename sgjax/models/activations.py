"""What each layer of a module returns, by its path."""

import flax.linen as nn
import jax

from sgjax.arrays import PyTree

INTERMEDIATES = "intermediates"
Captured = tuple[jax.Array, dict[str, jax.Array]]  # Logits, and each layer's output by name.


def captured(
    module: nn.Module, params: PyTree, *inputs: PyTree
) -> tuple[PyTree, dict[str, jax.Array]]:
    """Applies the module, and also returns each layer's output, by names like "decoder/layer_0"."""
    result, state = module.apply({"params": params}, *inputs, capture_intermediates=True)
    found = {}
    for path, array in jax.tree.leaves_with_path(state[INTERMEDIATES]):
        steps = jax.tree_util.keystr(path, simple=True, separator="/")
        name = f"/{steps}/".replace("/__call__/0/", "/").replace("/__call__/", "/").strip("/")
        if name and jax.numpy.issubdtype(array.dtype, jax.numpy.floating):
            found[name] = array
    return result, found


def by_token(activations: dict[str, jax.Array], rows: int, columns: int) -> dict[str, jax.Array]:
    """Reshapes a Transformer's activations [R × C, D] to [R, C, D]."""
    return {
        name: array.reshape(rows, columns, -1) if array.shape[:-1] == (rows * columns,) else array
        for name, array in activations.items()
    }
