"""Loss and exact match, both from one teacher-forced pass."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from sgjax.arrays import Array
from sgjax.data.packing import Packing
from sgjax.data.vocabulary import EOS, PAD, UNKNOWN
from sgjax.models.losses import cross_entropy

NOT_RECREATED = "ood_accuracy_not_recreated"


class Scores(NamedTuple):
    """One value for each example."""

    correct: jax.Array
    loss: jax.Array  # Summed over its tokens.
    tokens: jax.Array


def token_losses(
    logits: jax.Array, labels: jax.Array, smoothing: float = 0, allowed: jax.Array | None = None
) -> jax.Array:
    """Returns the cross-entropy [R, T] of each label, and 0 at padding."""
    chex.assert_shape(logits, (*labels.shape, None))
    return jnp.where(labels != PAD, cross_entropy(logits, labels, smoothing, allowed), 0)


def mean_token_loss(
    logits: jax.Array,
    labels: jax.Array,
    smoothing: float = 0,
    weights: jax.Array | None = None,
    counted: jax.Array | None = None,
    allowed: jax.Array | None = None,
) -> jax.Array:
    """Averages the loss. A label that is not `counted` has none, but counts in the denominator."""
    losses = token_losses(logits, labels, smoothing, allowed)
    real = labels != PAD
    losses = losses if counted is None else jnp.where(counted, losses, 0)
    if weights is None:
        return losses.sum() / jnp.maximum(real.sum(), 1)
    return (weights * losses).sum() / jnp.maximum((weights * real).sum(), 1e-30)


def score(logits: jax.Array, labels: jax.Array, packing: Packing) -> Scores:
    """Scores exact match: greedy decoding is right iff every teacher-forced argmax is."""
    real = labels != PAD
    chosen = logits.argmax(-1)
    chosen = jnp.where(chosen == PAD, EOS, chosen)  # Decoding ends at either.
    wrong = (chosen != labels) | (labels == UNKNOWN)
    return Scores(
        correct=packing.sum_by_slot(real & wrong) == 0,
        loss=packing.sum_by_slot(token_losses(logits, labels)),
        tokens=packing.sum_by_slot(real),
    )


def split_metrics(
    name: str, scores: Scores, counted: jax.Array, recreated: Array | None = None
) -> dict[str, jax.Array]:
    """One split's columns of a curve. Its accuracy is over the examples that are `counted`.

    Logits that are not finite choose no token, so a split that has any gets no accuracy.
    """
    loss = scores.loss.sum() / scores.tokens.sum()

    def accuracy(among: jax.Array) -> jax.Array:
        return jnp.where(jnp.isfinite(loss), (scores.correct & among).sum() / among.sum(), jnp.nan)

    metrics = {f"{name}_accuracy": accuracy(counted), f"{name}_loss": loss}
    if name == "ood" and recreated is not None:
        metrics[NOT_RECREATED] = accuracy(counted & ~recreated)
    return metrics
