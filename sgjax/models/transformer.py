"""The encoder-decoder Transformer of Wold, Charpentier and Simon (2025)."""

import flax.linen as nn
import jax

from sgjax.data.examples import Tokens
from sgjax.models.attention import Attention, visibility
from sgjax.models.dropout import Dropout, Noise
from sgjax.models.layers import Dense, Embedding, LayerNorm, gelu, sinusoids, small_init, uniform


class GatedFeedForward(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        value = Dense(4 * width, small_init(width), name="value")(x)
        gate = Dense(4 * width, small_init(width), name="gate")(x)
        return Dense(width, small_init(width), name="output")(value * gelu(gate))


class Block(nn.Module):
    """One pre-norm layer. Given an encoder's memory, it attends to that too."""

    heads: int

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        visible: jax.Array,
        memory: tuple[jax.Array, jax.Array] | None,
        noise: Noise | None,
    ) -> jax.Array:
        y = LayerNorm(name="attention_norm")(x)
        x += Dropout()(Attention(self.heads, name="attention")(y, y, visible, noise), noise)
        if memory is not None:
            y = LayerNorm(name="cross_attention_norm")(x)
            x += Dropout()(Attention(self.heads, name="cross_attention")(y, *memory, noise), noise)
        y = LayerNorm(name="feed_forward_norm")(x)
        return x + Dropout()(GatedFeedForward(name="feed_forward")(y), noise)


class Stack(nn.Module):
    """An encoder or, given a memory, a decoder."""

    vocabulary: int
    width: int
    layers: int
    heads: int

    @nn.compact
    def __call__(
        self, tokens: Tokens, memory: tuple[jax.Array, jax.Array] | None, noise: Noise | None
    ) -> jax.Array:
        embed = Embedding(self.vocabulary, self.width, uniform(0.1), name="embedding")
        # The authors' code adds the embedding twice.
        x = 2 * embed(tokens.ids.ravel()) + sinusoids(tokens.positions.ravel(), self.width)
        visible = visibility(tokens, tokens, causal=memory is not None)
        for layer in range(self.layers):
            x = Block(self.heads, name=f"layer_{layer}")(x, visible, memory, noise)
        return LayerNorm(name="norm")(x)


class Transformer(nn.Module):
    vocabulary: int
    width: int
    layers: int
    heads: int

    @nn.compact
    def __call__(self, source: Tokens, target: Tokens, noise: Noise | None = None) -> jax.Array:
        """Logits [R, T, V] of the token after each one of `target`."""
        shape = (self.vocabulary, self.width, self.layers, self.heads)
        encoded = Stack(*shape, name="encoder")(source, None, noise)
        decoded = Stack(*shape, name="decoder")(
            target, (encoded, visibility(target, source)), noise
        )
        return Dense(self.vocabulary, uniform(0.1), name="logits")(decoded).reshape(
            *target.ids.shape, -1
        )
