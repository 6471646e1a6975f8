"""The convolutional encoder-decoder of Gehring et al. (2017), as the entropy paper builds it.

The authors convolve over padding and scale by the padded length, so that an output depends on its
batch. Here a convolution sees zeros beyond its example, and the length is the example's own.
"""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.data.examples import Tokens
from sgjax.kernels.attention import AttentionMask, attention
from sgjax.kernels.dense import gated_convolution
from sgjax.models.base import CACHE, EncoderDecoder
from sgjax.models.dropout import Dropout, DropoutRng, for_tokens
from sgjax.models.layers import Dense, Embedding, sinusoids, with_vectors
from sgjax.precision import to_compute_dtype, to_float32

_HALF = math.sqrt(0.5)  # Keeps the variance of a sum of two.


class Memory(NamedTuple):
    keys: jax.Array  # [R, S, D]
    values: jax.Array


def _dense(name: str, features: int, gain: float = 1, rng: DropoutRng | None = None) -> Dense:
    """Builds a layer whose weights start with variance gain × (1 - dropout rate) / inputs."""
    kept = 1 if rng is None else 1 - rng.rate

    def init(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(key, shape) * jnp.sqrt(gain * kept / shape[0])

    return Dense(features, init, name=name)  # type: ignore[arg-type]


class GatedConvolution(nn.Module):
    """Dropout, a convolution as one matmul, and a gated linear unit, on [R × C, D]."""

    kernel_size: int
    causal: bool

    @nn.compact
    def __call__(
        self, x: jax.Array, tokens: Tokens, rng: DropoutRng | None, cached: bool
    ) -> jax.Array:
        size, (rows, columns), width = self.kernel_size, tokens.ids.shape, x.shape[-1]
        x = Dropout()(x, rng).reshape(rows, columns, width)
        taps = _dense("taps", 2 * width, 4, rng)
        if cached:
            recent = self.variable(CACHE, "recent", jnp.zeros, (rows, size, width))
            recent.value = jnp.concatenate([recent.value[:, 1:], x], 1)
            return nn.glu(taps(recent.value.reshape(rows, -1)))
        before = size - 1 if self.causal else (size - 1) // 2
        y = gated_convolution(x, taps.weights(size * width), tokens.segments, before)
        return y.reshape(rows * columns, width)


class Side(nn.Module):
    """The encoder or, given a memory and its tokens, the decoder.

    Returns its output and its projected input.
    """

    vocabulary: int
    width: int
    layers: int
    kernel_size: int

    @nn.compact
    def __call__(
        self,
        tokens: Tokens,
        rng: DropoutRng | None,
        across: tuple[Memory, Tokens] | None = None,
        cached: bool = False,
    ) -> tuple[jax.Array, jax.Array]:
        width, decoding = self.width, across is not None
        rng = for_tokens(rng, tokens)
        embed = Embedding(self.vocabulary, width, nn.initializers.normal(0.1), name="embedding")
        embedded = with_vectors(embed(tokens.ids.ravel()), tokens)
        embedded += sinusoids(tokens.position_ids.ravel(), width)
        embedded = Dropout()(to_compute_dtype(embedded), rng)
        x = projected = _dense("input", width, rng=rng)(embedded)
        for layer in range(self.layers):
            residual = projected if decoding else embedded
            if layer > 0:
                residual = _dense(f"residual_{layer}", width)(x)
            convolve = GatedConvolution(self.kernel_size, decoding, name=f"convolution_{layer}")
            x = convolve(x, tokens, rng, cached)
            if across is not None:
                query = (_dense(f"query_{layer}", width)(x) + embedded) * _HALF
                x = (x + _attend(query, *across, tokens)) * _HALF
            x = (x + residual) * _HALF
        return _dense("output", width, rng=rng if decoding else None)(x), projected


def _attend(query: jax.Array, memory: Memory, source: Tokens, target: Tokens) -> jax.Array:
    """One head, scaled by the root of the source's length."""
    lengths = target.sum_over(source)[..., None, None]  # [R, T, 1, 1]
    mask = AttentionMask(target.segments, source.segments)
    keys, values = (part[:, :, None] for part in memory)
    read = attention(query.reshape(*lengths.shape[:3], -1), keys, values, mask, 1)
    return to_compute_dtype(read * jnp.sqrt(lengths)).reshape(query.shape)


class ConvSeq2Seq(EncoderDecoder):
    kernel_size: int

    def setup(self) -> None:
        shape = (self.vocabulary, self.width, self.layers, self.kernel_size)
        self.encoder, self.decoder = Side(*shape), Side(*shape)

    def encode(self, source: Tokens, rng: DropoutRng | None = None) -> Memory:
        keys, values = self.encoder(source, rng)
        share = 1 / (2 * self.layers)  # Of the gradient, which every decoder layer sends back.
        keys = share * keys + jax.lax.stop_gradient((1 - share) * keys)
        return Memory(*(part.reshape(*source.ids.shape, -1) for part in (keys, values)))

    @nn.compact
    def decode(
        self,
        memory: Memory,
        source: Tokens,
        target: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
    ) -> jax.Array:
        x, _ = self.decoder(target, rng, (memory, source), cache_length > 0)
        x = Dropout()(x, for_tokens(rng, target))
        logits = _dense("logits", self.vocabulary, rng=rng)(x)
        return to_float32(logits).reshape(*target.ids.shape, -1)
