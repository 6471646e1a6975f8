"""A decoder as a user would write it, from Flax's own layers. It has `decoder_only`'s sizes."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class GPT(nn.Module):
    vocabulary: int
    longest: int
    width: int = 64
    layers: int = 2
    heads: int = 2

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        """Returns logits [batch, L, vocabulary] for tokens [batch, L]."""
        x = nn.Embed(self.vocabulary, self.width)(tokens)
        x += nn.Embed(self.longest, self.width)(jnp.arange(tokens.shape[1]))
        mask = nn.make_causal_mask(tokens)
        for _ in range(self.layers):
            x += nn.MultiHeadAttention(self.heads)(nn.LayerNorm()(x), mask=mask)
            value, gate = jnp.split(nn.Dense(8 * self.width)(nn.LayerNorm()(x)), 2, -1)
            x += nn.Dense(self.width)(value * nn.gelu(gate))
        return nn.Dense(self.vocabulary)(nn.LayerNorm()(x))
