"""Types and helpers for arrays, and the reserved names among parameters."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
PyTree: TypeAlias = Any  # Nested containers of arrays. Python's types cannot describe them.
T = TypeVar("T")

MODEL_STATE = "model_state"  # The entry of a run's parameters that no optimiser sees.
CONSTRUCTOR_SEED = "constructor_seed"  # An entry of that state. See `models.frameworks.Rebuilt`.


def resized(array: Array, shape: Sequence[int], fill: float = 0) -> np.ndarray:
    """Cuts or pads each axis at its end, on the host."""
    array = np.asarray(array)
    shared = tuple(slice(min(sizes)) for sizes in zip(array.shape, shape, strict=True))
    result = np.full(shape, fill, array.dtype)
    result[shared] = array[shared]
    return result


def take(tree: T, index: Array | slice | int) -> T:
    """Indexes the first axis of every array in a pytree."""
    return jax.tree.map(lambda array: array[index], tree)
