"""Type aliases for arrays, and the one reserved name among parameters."""

from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
PyTree: TypeAlias = Any  # Nested containers of arrays. Python's types cannot describe them.

MODEL_STATE = "model_state"  # The entry of a run's parameters that no optimiser sees.
