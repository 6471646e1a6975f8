"""Loss and exact match, both from one teacher-forced pass."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from sgjax.data.packing import Packing
from sgjax.data.vocabulary import EOS, PAD, UNKNOWN
from sgjax.kernels.argmax import argmax
from sgjax.kernels.losses import cross_entropy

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


def squared_errors(predicted: jax.Array, values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns each token's sum [R, T] over the values [R, T, K] that count, and their number."""
    counts = ~jnp.isnan(values)
    errors = jnp.where(counts, predicted - jnp.nan_to_num(values), 0)
    return (errors**2).sum(-1), counts.sum(-1)


def score(logits: jax.Array, labels: jax.Array, packing: Packing, closed: bool = False) -> Scores:
    """Scores exact match: greedy decoding is right iff every teacher-forced argmax is.

    Unless the vocabulary is `closed`, the token for unknown words is never right.
    """
    real = labels != PAD
    chosen = argmax(logits)
    chosen = jnp.where(chosen == PAD, EOS, chosen)  # Decoding ends at either.
    wrong = chosen != labels
    if not closed:
        wrong |= labels == UNKNOWN
    return Scores(
        correct=packing.sum_by_slot(real & wrong) == 0,
        loss=packing.sum_by_slot(token_losses(logits, labels)),
        tokens=packing.sum_by_slot(real),
    )


def score_values(predicted: jax.Array, values: jax.Array, packing: Packing) -> Scores:
    errors, counts = map(packing.sum_by_slot, squared_errors(predicted, values))
    return Scores(jnp.zeros(len(errors), bool), errors, counts)
