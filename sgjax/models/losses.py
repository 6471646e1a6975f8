"""The one cross-entropy."""

import jax
import jax.numpy as jnp

from sgjax.precision import to_float32

BARRED = -1e9  # The logit of a token that cannot be written.


def barring(logits: jax.Array, allowed: jax.Array | None) -> jax.Array:
    """Takes the tokens that are not `allowed` [V] out of logits [..., V]."""
    return logits if allowed is None else jnp.where(allowed, logits, BARRED)


def cross_entropy(
    logits: jax.Array, labels: jax.Array, smoothing: float = 0, allowed: jax.Array | None = None
) -> jax.Array:
    """Returns losses [...] for logits [..., V] and labels that broadcast, without a gather.

    `smoothing` is spread over the tokens that are `allowed` [V], by default over all.
    """
    logits = to_float32(logits)
    chosen = labels[..., None] == jnp.arange(logits.shape[-1])
    if allowed is None:
        spread: jax.Array | float = smoothing / logits.shape[-1]
    else:
        spread = smoothing * allowed / allowed.sum()
    wanted = (1 - smoothing) * chosen + spread
    return jax.nn.logsumexp(logits, -1) - (wanted * logits).sum(-1)
