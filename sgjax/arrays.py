"""Type aliases for arrays."""

from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
PyTree: TypeAlias = Any  # Nested containers of arrays. Python's types cannot describe them.
