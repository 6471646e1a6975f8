"""What `--precision` means, for the programs that are traced under it.

In bfloat16, matmuls and the activations between layers have 16 bits. Weights, sums, norms,
softmax, recurrent states and losses keep 32.
"""

import contextlib

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

# Left alone, JAX multiplies float32 as TF32 on GPUs and as bfloat16 on TPUs.
_MATMUL_PRECISIONS = {
    "float32": "highest",
    "tensorfloat32": "tensorfloat32",
    "bfloat16": "bfloat16",
}
PRECISIONS = tuple(_MATMUL_PRECISIONS)


def policy(precision: str) -> contextlib.AbstractContextManager:
    """Sets the precision through JAX's own setting, on which its caches of traces depend."""
    return jax.default_matmul_precision(_MATMUL_PRECISIONS[precision])


def activation_type() -> DTypeLike:
    halved = jax.config.values["jax_default_matmul_precision"] == "bfloat16"
    return jnp.bfloat16 if halved else jnp.float32


def to_compute_dtype(x: ArrayLike) -> jax.Array:
    """Casts an array to the activation type, as it passes between layers or enters a matmul."""
    return jnp.asarray(x).astype(activation_type())


def to_float32(x: jax.Array) -> jax.Array:
    """Casts an array to float32, to be summed, exponentiated or scored."""
    return x.astype(jnp.float32)


def force_rounding(x: jax.Array) -> jax.Array:
    """Makes XLA store a bfloat16 array as such. It would rather skip the rounding."""
    return jax.lax.optimization_barrier(x) if x.dtype == jnp.bfloat16 else x
