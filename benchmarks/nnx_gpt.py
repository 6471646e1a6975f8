"""`flax_gpt` in NNX."""

import jax
import jax.numpy as jnp
from flax import nnx


class Block(nnx.Module):
    def __init__(self, width: int, heads: int, rngs: nnx.Rngs) -> None:
        self.attention_norm = nnx.LayerNorm(width, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(heads, width, decode=False, rngs=rngs)
        self.feed_forward_norm = nnx.LayerNorm(width, rngs=rngs)
        self.value_gate = nnx.Linear(width, 8 * width, rngs=rngs)
        self.output = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x += self.attention(self.attention_norm(x), mask=nnx.make_causal_mask(x[..., 0]))
        value, gate = jnp.split(self.value_gate(self.feed_forward_norm(x)), 2, -1)
        return x + self.output(value * nnx.gelu(gate))


class GPT(nnx.Module):
    def __init__(
        self,
        vocabulary: int,
        longest: int,
        rngs: nnx.Rngs,
        width: int = 64,
        layers: int = 2,
        heads: int = 2,
    ) -> None:
        self.words = nnx.Embed(vocabulary, width, rngs=rngs)
        self.positions = nnx.Embed(longest, width, rngs=rngs)
        self.blocks = nnx.Sequential(*[Block(width, heads, rngs) for _ in range(layers)])
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.logits = nnx.Linear(width, vocabulary, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = self.words(tokens) + self.positions(jnp.arange(tokens.shape[1]))
        return self.logits(self.norm(self.blocks(x)))
