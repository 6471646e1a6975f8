"""The one cross-entropy."""

import jax
import jax.numpy as jnp

from sgjax.precision import to_float32


def cross_entropy(logits: jax.Array, labels: jax.Array, smoothing: float = 0) -> jax.Array:
    """Returns losses [...] for logits [..., V] and labels that broadcast, without a gather."""
    logits = to_float32(logits)
    chosen = labels[..., None] == jnp.arange(logits.shape[-1])
    wanted = (1 - smoothing) * chosen + smoothing / logits.shape[-1]
    return jax.nn.logsumexp(logits, -1) - (wanted * logits).sum(-1)
