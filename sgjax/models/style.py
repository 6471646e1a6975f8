"""The choices in which our Transformers differ. They all share one Stack and one Attention."""

import dataclasses
import math
from typing import Literal

import flax.linen as nn
import numpy as np
from jax.nn.initializers import Initializer

from sgjax.models.layers import Dense, LayerNorm, RMSNorm, plain_dense, uniform

Positions = Literal[
    "none",
    "alibi",
    "randomized",
    "sinusoid",
    "learned",
    "rope",
    "rope_published",
    "relative",
    "buckets",
    "transformer_xl",
]
EMBEDDING_SCALES = ("down", "none", "up")


@dataclasses.dataclass(frozen=True)
class Style:
    """A pre-norm Transformer with gated feed-forward layers.

    Attributes:
        shared_layers: Whether all layers of a stack have the weights of its first.
        copies: Whether the decoder may also point at a token of the source.
        translations: Source tokens, and what pointing at each writes in its place.
        output_ratio: The most target tokens for each of the source's. Randomized positions leave
            room for so many, since a decoder must not learn its target's length.
    """

    positions: Positions = "sinusoid"
    shared_layers: bool = dataclasses.field(default=False, kw_only=True)
    copies: bool = dataclasses.field(default=False, kw_only=True)
    translations: tuple[tuple[int, int], ...] = dataclasses.field(default=(), kw_only=True)
    output_ratio: int = dataclasses.field(default=1, kw_only=True)

    activation = "gelu"  # Of the feed-forward layers. All but "relu" are gates.
    post_norm = False  # Norms follow the residual sums, and none ends the stack.
    drops_embeddings = False
    drops_hidden_units = False
    drops_output = False
    clones_layers = False  # All layers of a language model start as copies of its first.
    stack_name = "stack"  # Of a language model's parameters.
    has_tables = False  # A language model's embeddings and logits are tables outside its stack.
    tied = False  # One table for both sides and the logits.
    ties_target = False  # One table for the decoder's inputs and the logits.
    rope_base = 10_000.0

    def feed_forward_width(self, width: int) -> int:
        return 4 * width

    def key_heads(self, heads: int) -> int:
        return heads

    def frequencies(self, channels: int) -> np.ndarray:
        """Returns the RoPE frequency of each pair of a head's channels."""
        return self.rope_base ** (-2 * np.arange(channels // 2) / channels)

    def embedding_scale(self, width: int) -> float:
        return 1

    def position_scale(self, width: int) -> float:
        return 1

    def embedding_init(self) -> Initializer:
        return nn.initializers.normal(1.0)

    def score_scale(self, head_width: int) -> float:
        return 1 / math.sqrt(head_width)

    def norm(self, name: str) -> nn.Module:
        return LayerNorm(name=name)

    def dense(self, name: str, features: int, width: int, heads: int | None = None) -> Dense:
        """Builds the layer `name` of a block. `heads` is given for those of an attention."""
        raise NotImplementedError

    def logits(self, vocabulary: int, width: int) -> Dense:
        return Dense(vocabulary, self.embedding_init(), name="logits")


@dataclasses.dataclass(frozen=True)
class SmallInitStyle(Style):
    """The Transformer of Wold, Charpentier and Simon (2025)."""

    rope_base = 1000.0
    stack_name = "decoder"

    def embedding_scale(self, width: int) -> float:
        # The authors' code adds the embedding a second time along with an absolute position.
        return 2 if self.positions in ("sinusoid", "learned", "randomized") else 1

    def embedding_init(self) -> Initializer:
        return uniform(0.1)

    def dense(self, name: str, features: int, width: int, heads: int | None = None) -> Dense:
        # SmallInit (Nguyen and Salazar, 2019), cut off at two standard deviations.
        kernel = nn.initializers.truncated_normal(math.sqrt(2 / (5 * width)))
        if heads and name in ("key", "value"):  # These keep PyTorch's default bias.
            return Dense(features, kernel, uniform(1 / math.sqrt(width)), name=name)
        return Dense(features, kernel, name=name)


@dataclasses.dataclass(frozen=True)
class CogsStyle(Style):
    """The Transformer of Kim and Linzen (2020)."""

    activation = "relu"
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
class CsordasStyle(Style):
    """The Transformers of Csordás, Irie and Schmidhuber (2021).

    Attributes:
        scale: Their ways to weigh words against sinusoids: the sinusoids scaled "down", "none",
            or the words scaled "up". Relative positions have no sinusoids to weigh.
    """

    feed_forward: int = 256
    scale: str | None = None

    activation = "relu"
    post_norm = drops_hidden_units = ties_target = True

    @property
    def drops_embeddings(self) -> bool:  # type: ignore[override]
        return self.positions == "sinusoid"

    def feed_forward_width(self, width: int) -> int:
        return self.feed_forward

    def embedding_scale(self, width: int) -> float:
        return math.sqrt(width) if self.scale == "up" else 1

    def position_scale(self, width: int) -> float:
        return width**-0.5 if self.scale == "down" else 1

    def embedding_init(self) -> Initializer:
        if self.scale == "down":  # Kaiming's, by the width.
            return nn.initializers.variance_scaling(2, "fan_out", "normal")
        return (
            super().embedding_init() if self.scale == "none" else nn.initializers.xavier_uniform()
        )

    def dense(self, name: str, features: int, width: int, heads: int | None = None) -> Dense:
        gain = 2 if name == "value" and not heads else 1  # Before a ReLU.
        kernel = nn.initializers.variance_scaling(gain, "fan_avg", "uniform")
        return Dense(features, kernel, None if heads else nn.initializers.zeros, name=name)


@dataclasses.dataclass(frozen=True)
class T5Style(Style):
    """The original T5 (Raffel et al., 2020)."""

    positions: Positions = "buckets"

    activation = "relu"
    drops_embeddings = drops_hidden_units = drops_output = tied = True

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

    activation = "relu"
    post_norm = drops_embeddings = drops_hidden_units = clones_layers = True

    def feed_forward_width(self, width: int) -> int:
        return self.feed_forward

    def embedding_scale(self, width: int) -> float:
        return math.sqrt(width)

    def norm(self, name: str) -> nn.Module:
        return LayerNorm(6e-3, name=name)

    def dense(self, name: str, features: int, width: int, heads: int | None = None) -> Dense:
        if heads:  # Query, key and value start as the thirds of one Xavier matrix.
            bound = math.sqrt((1 if name == "output" else 1.5) / width)
            return Dense(features, uniform(bound), name=name)
        return plain_dense(features, self.feed_forward if name == "output" else width, name)

    def logits(self, vocabulary: int, width: int) -> Dense:
        return plain_dense(vocabulary, width, "logits")


@dataclasses.dataclass(frozen=True)
class LlamaStyle(Style):
    """Llama's layer.

    Attributes:
        sharing_heads: How many query heads share each head of keys and values.
        rope_stretch: Llama 3's slowing of the low frequencies: the factor, the turns over its
            first context at which the slowing is full and at which it ends, and that context.
        attention_biases: Whether queries, keys and values have them, as in Qwen2.
    """

    positions: Positions = "rope"
    feed_forward: int = 256
    sharing_heads: int = 1
    epsilon: float = 1e-5
    rope_base: float = 10_000.0
    rope_stretch: tuple[float, ...] = ()
    attention_biases: bool = False

    activation = "silu"
    has_tables = True

    def feed_forward_width(self, width: int) -> int:
        return self.feed_forward

    def key_heads(self, heads: int) -> int:
        return heads // self.sharing_heads

    def frequencies(self, channels: int) -> np.ndarray:
        plain = super().frequencies(channels)
        if not self.rope_stretch:
            return plain
        factor, low, high, context = self.rope_stretch
        return plain * np.interp(plain * context / (2 * np.pi), [low, high], [1 / factor, 1])

    def embedding_init(self) -> Initializer:
        return nn.initializers.normal(0.2)

    def norm(self, name: str) -> nn.Module:
        return RMSNorm(self.epsilon, name=name)

    def dense(self, name: str, features: int, width: int, heads: int | None = None) -> Dense:
        variance = 0.1 if name == "output" else 1
        kernel = nn.initializers.variance_scaling(variance, "fan_in", "normal")
        biased = self.attention_biases and heads and name != "output"
        return Dense(features, kernel, nn.initializers.zeros if biased else None, name=name)
