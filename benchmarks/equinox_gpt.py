"""`flax_gpt` in Equinox, whose modules take one example."""

import equinox as eqx
import jax
import jax.numpy as jnp


class Block(eqx.Module):
    attention_norm: eqx.nn.LayerNorm
    attention: eqx.nn.MultiheadAttention
    feed_forward_norm: eqx.nn.LayerNorm
    value_gate: eqx.nn.Linear
    output: eqx.nn.Linear

    def __init__(self, width: int, heads: int, key: jax.Array) -> None:
        keys = jax.random.split(key, 3)
        self.attention_norm = eqx.nn.LayerNorm(width)
        self.attention = eqx.nn.MultiheadAttention(heads, width, key=keys[0])
        self.feed_forward_norm = eqx.nn.LayerNorm(width)
        self.value_gate = eqx.nn.Linear(width, 8 * width, key=keys[1])
        self.output = eqx.nn.Linear(4 * width, width, key=keys[2])

    def __call__(self, x: jax.Array) -> jax.Array:
        y = jax.vmap(self.attention_norm)(x)
        x += self.attention(y, y, y, mask=jnp.tri(len(x), dtype=bool))
        y = jax.vmap(self.feed_forward_norm)(x)
        value, gate = jnp.split(jax.vmap(self.value_gate)(y), 2, -1)
        return x + jax.vmap(self.output)(value * jax.nn.gelu(gate))


class GPT(eqx.Module):
    words: eqx.nn.Embedding
    positions: eqx.nn.Embedding
    blocks: list[Block]
    norm: eqx.nn.LayerNorm
    logits: eqx.nn.Linear

    def __init__(
        self,
        vocabulary: int,
        longest: int,
        key: jax.Array,
        width: int = 64,
        layers: int = 2,
        heads: int = 2,
    ) -> None:
        keys = jax.random.split(key, 3 + layers)
        self.words = eqx.nn.Embedding(vocabulary, width, key=keys[0])
        self.positions = eqx.nn.Embedding(longest, width, key=keys[1])
        self.logits = eqx.nn.Linear(width, vocabulary, key=keys[2])
        self.blocks = [Block(width, heads, own) for own in keys[3:]]
        self.norm = eqx.nn.LayerNorm(width)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = jax.vmap(self.words)(tokens) + jax.vmap(self.positions)(jnp.arange(len(tokens)))
        for block in self.blocks:
            x = block(x)
        return jax.vmap(self.logits)(jax.vmap(self.norm)(x))
