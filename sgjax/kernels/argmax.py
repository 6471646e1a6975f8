"""The most likely token."""

import jax
import jax.numpy as jnp


def argmax(logits: jax.Array) -> jax.Array:
    """As `logits.argmax(-1)`, which a CPU takes one value at a time, and so ten times as slowly."""
    words = logits.shape[-1]
    is_top = (logits == logits.max(-1, keepdims=True)) | jnp.isnan(logits)
    return jnp.where(is_top, jnp.arange(words), words).min(-1)
