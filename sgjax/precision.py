"""What `--precision` means, for the programs that are traced under it.

In bfloat16 an accelerator holds the inputs of matmuls and the activations between layers in 16
bits. A CPU computes nothing but products in 16 bits, so there only the inputs of linear layers are
rounded. Weights, sums, norms, softmax, recurrent states and losses always keep 32.
"""

import contextlib
from collections.abc import Iterator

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

# JAX's caches of traces depend on such a context, as they do on its own settings.
_rounds_only_matmuls = jax.make_user_context(False)


@contextlib.contextmanager
def policy(precision: str, platform: str | None = None) -> Iterator[None]:
    """Without a `platform`, it is an accelerator's. Such a trace is the same on every machine."""
    with (
        jax.default_matmul_precision(_MATMUL_PRECISIONS[precision]),
        _rounds_only_matmuls(precision == "bfloat16" and platform == "cpu"),
    ):
        yield


def local_policy(precision: str) -> contextlib.AbstractContextManager:
    """The policy under which this machine trains."""
    return policy(precision, jax.default_backend())


def matmul_type() -> DTypeLike:
    """Of the inputs of a linear layer's matmuls."""
    halved = jax.config.values["jax_default_matmul_precision"] == "bfloat16"
    return jnp.bfloat16 if halved else jnp.float32


def activation_type() -> DTypeLike:
    return jnp.float32 if _rounds_only_matmuls.value else matmul_type()


def to_compute_dtype(x: ArrayLike) -> jax.Array:
    """Casts an array to the activation type, as it passes between layers."""
    return jnp.asarray(x).astype(activation_type())


def to_float32(x: jax.Array) -> jax.Array:
    """Casts an array to float32, to be summed, exponentiated or scored."""
    return x.astype(jnp.float32)


def force_rounding(x: jax.Array) -> jax.Array:
    """Makes XLA store a bfloat16 array as such. It would rather skip the rounding."""
    return jax.lax.optimization_barrier(x) if x.dtype == jnp.bfloat16 else x
