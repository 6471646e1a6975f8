"""The one cross-entropy."""

import jax
import jax.numpy as jnp

from sgjax.kernels import dispatch
from sgjax.precision import to_float32

BARRED = -1e9  # The logit of a token that cannot be written.


def barring(logits: jax.Array, allowed: jax.Array | None) -> jax.Array:
    """Takes the tokens that are not `allowed` [V] out of logits [..., V]."""
    return logits if allowed is None else jnp.where(allowed, logits, BARRED)


def cross_entropy(
    logits: jax.Array, labels: jax.Array, smoothing: float = 0, allowed: jax.Array | None = None
) -> jax.Array:
    """Returns losses [...] for logits [..., V] and labels that broadcast, without a gather.

    Tokens that are not `allowed` [V] are barred, and `smoothing` is spread over the others.
    """
    logits = to_float32(logits)
    words = logits.shape[-1]
    if allowed is None:
        spread: jax.Array | float = smoothing / words
    else:
        spread = smoothing * allowed / allowed.sum()
    if dispatch.use_native_kernel(logits):
        shape = jnp.broadcast_shapes(logits.shape[:-1], labels.shape)
        rows = jnp.broadcast_to(logits, (*shape, words)).reshape(-1, words)
        constants = [
            jnp.broadcast_to(labels, shape).ravel().astype(jnp.int32),
            jnp.full(words, True if allowed is None else allowed, jnp.int32),
            jnp.full(words, spread, jnp.float32),
            jnp.float32(1 - smoothing),
        ]
        outputs, saved = [(len(rows),)], [(len(rows), 2)]
        (losses,) = dispatch.with_gradient("cross_entropy", [rows], constants, outputs, saved)
        return losses.reshape(shape)
    logits = barring(logits, allowed)
    wanted = (1 - smoothing) * (labels[..., None] == jnp.arange(words)) + spread
    return jax.nn.logsumexp(logits, -1) - (wanted * logits).sum(-1)
