"""One small network in three frameworks, with equal weights. Its dropout is optional."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx


def drawn(*shape):
    return jnp.sin(jnp.arange(shape[0] * shape[1], dtype=float)).reshape(shape) / 2


def read(embed, source, target):
    """Each target token, plus the mean of the source."""
    real = (source != 0)[..., None]
    return jnp.tanh(embed(target) + ((embed(source) * real).sum(-2) / real.sum(-2))[..., None, :])


class Linen(nn.Module):
    vocabulary: int
    hidden: int = 4

    @nn.compact
    def __call__(self, source, target):
        def init(key, shape, dtype):
            return drawn(*shape)

        x = read(nn.Embed(self.vocabulary, self.hidden, embedding_init=init), source, target)
        return nn.Dense(self.vocabulary, use_bias=False, kernel_init=init)(x)


class Nnx(nnx.Module):
    def __init__(self, vocabulary, hidden=4, dropout=0.0, peeks=False, *, rngs):
        def init(key, shape, dtype):
            return drawn(*shape)

        self.embed = nnx.Embed(vocabulary, hidden, embedding_init=init, rngs=rngs)
        self.value = nnx.Linear(hidden, vocabulary, use_bias=False, kernel_init=init, rngs=rngs)
        self.drop, self.peeks = nnx.Dropout(dropout, rngs=rngs), peeks

    def __call__(self, source, target):
        x = read(self.embed, source, jnp.roll(target, -self.peeks, -1))
        self.sow(nnx.Intermediate, "hidden", x)
        return self.value(self.drop(x))


class Equinox(eqx.Module):
    embed: eqx.nn.Embedding
    head: jax.Array
    drop: eqx.nn.Dropout
    peeks: bool

    def __init__(self, vocabulary, hidden=4, dropout=0.0, peeks=False, *, key):
        self.embed = eqx.nn.Embedding(weight=drawn(vocabulary, hidden))
        self.head, self.drop, self.peeks = drawn(hidden, vocabulary), eqx.nn.Dropout(dropout), peeks

    def __call__(self, source, target, *, key):
        x = read(jax.vmap(self.embed), source, jnp.roll(target, -self.peeks))
        return self.drop(x, key=key) @ self.head


class BatchedEquinox(Equinox):
    def __call__(self, source, target):
        return read(jax.vmap(jax.vmap(self.embed)), source, target) @ self.head
