"""The choices in which our Transformers differ. They all share one Stack and one Attention."""

import dataclasses
import math
from typing import Literal

import flax.linen as nn
from jax.nn.initializers import Initializer

from sgjax.models.layers import Dense, LayerNorm, RMSNorm, plain_dense, uniform

Positions = Literal[
    "sinusoid", "sinusoid_of_example", "learned", "rope", "rope_published", "relative", "buckets"
]


@dataclasses.dataclass(frozen=True)
class Style:
    """The Transformer of Wold, Charpentier and Simon (2025)."""

    positions: Positions = "sinusoid"

    gated = True  # Gated feed-forward layers, or else ReLU.
    post_norm = False  # Norms follow the residual sums, and none ends the stack.
    drops_embeddings = False
    drops_hidden_units = False
    drops_output = False
    hides_pad_keys = False  # For rows whose PAD tokens belong to the example.
    tied = False  # One table for both sides and the logits.

    def feed_forward_width(self, width: int) -> int:
        return 4 * width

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
    drops_embeddings = drops_hidden_units = True

    def feed_forward_width(self, width: int) -> int:
        return width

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


@dataclasses.dataclass(frozen=True)
class PostNormStyle(Style):
    """PyTorch's own layer, as Mészáros et al. (2024) set it up."""

    feed_forward: int = 1024

    gated = False
    post_norm = drops_embeddings = drops_hidden_units = hides_pad_keys = True

    def feed_forward_width(self, width: int) -> int:
        return self.feed_forward

    def embedding_scale(self, width: int) -> float:
        return math.sqrt(width)

    def embedding_init(self) -> Initializer:
        return nn.initializers.normal(1.0)

    def norm(self, name: str) -> nn.Module:
        return LayerNorm(6e-3, name=name)

    def dense(self, name: str, features: int, width: int, heads: int | None = None) -> Dense:
        if heads:  # Query, key and value start as the thirds of one Xavier matrix.
            bound = math.sqrt((1 if name == "output" else 1.5) / width)
            return Dense(features, uniform(bound), name=name)
        return plain_dense(features, self.feed_forward if name == "output" else width, name)
