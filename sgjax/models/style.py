"""The choices in which our Transformers differ. They all share one Stack and one Attention."""

import dataclasses
import math
from typing import Literal

import flax.linen as nn
from jax.nn.initializers import Initializer

from sgjax.models.layers import Dense, LayerNorm, RMSNorm, uniform

Positions = Literal["sinusoid", "learned", "rope", "rope_published", "relative", "buckets"]


@dataclasses.dataclass(frozen=True)
class Style:
    """The Transformer of Wold, Charpentier and Simon (2025)."""

    positions: Positions = "sinusoid"

    gated = True  # GELU-gated feed-forward layers, or else ReLU.
    feed_forward_ratio = 4
    drops_embeddings = False
    drops_hidden_units = False
    drops_output = False
    tied = False  # One table for both sides and the logits.

    def embedding_scale(self, width: int) -> float:
        # The authors' code adds the embedding a second time along with an absolute position.
        return 2 if self.positions in ("sinusoid", "learned") else 1

    def embedding_init(self) -> Initializer:
        return uniform(0.1)

    def score_scale(self, head_width: int) -> float:
        return 1 / math.sqrt(head_width)

    def norm(self, name: str) -> nn.Module:
        return LayerNorm(name=name)

    def dense(self, name: str, features: int, width: int, heads: int | None = None) -> Dense:
        """The layer `name` of a block. `heads` is given for those of an attention."""
        # SmallInit (Nguyen and Salazar, 2019), cut off at two standard deviations.
        kernel = nn.initializers.truncated_normal(math.sqrt(2 / (5 * width)))
        if heads and name in ("key", "value"):  # These keep PyTorch's default bias.
            return Dense(features, kernel, uniform(1 / math.sqrt(width)), name=name)
        return Dense(features, kernel, name=name)


@dataclasses.dataclass(frozen=True)
class CogsStyle(Style):
    """The Transformer of Kim and Linzen (2020)."""

    gated = False
    feed_forward_ratio = 1
    drops_embeddings = drops_hidden_units = True

    def embedding_scale(self, width: int) -> float:
        return math.sqrt(width)

    def embedding_init(self) -> Initializer:
        return nn.initializers.xavier_uniform()

    def dense(self, name: str, features: int, width: int, heads: int | None = None) -> Dense:
        return Dense(features, nn.initializers.xavier_uniform(), name=name)


@dataclasses.dataclass(frozen=True)
class T5Style(Style):
    """The original T5 (Raffel et al., 2020)."""

    positions: Positions = "buckets"

    gated = False
    drops_embeddings = drops_hidden_units = drops_output = tied = True

    def embedding_init(self) -> Initializer:
        return nn.initializers.normal(1.0)

    def score_scale(self, head_width: int) -> float:
        return 1  # The queries start that much smaller instead.

    def norm(self, name: str) -> nn.Module:
        return RMSNorm(name=name)

    def dense(self, name: str, features: int, width: int, heads: int | None = None) -> Dense:
        variance = heads / width if heads and name == "query" else 1
        kernel = nn.initializers.variance_scaling(variance, "fan_in", "normal")
        return Dense(features, kernel, bias_init=None, name=name)
