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
from sgjax.models.attention import masked_softmax, visibility
from sgjax.models.base import CACHE, EncoderDecoder
from sgjax.models.dropout import Dropout, Noise
from sgjax.models.layers import Dense, Embedding, contract, sinusoids
from sgjax.precision import narrow, wide

_HALF = math.sqrt(0.5)  # Keeps the variance of a sum of two.


class Memory(NamedTuple):
    keys: jax.Array  # [R, S, D]
    values: jax.Array


def _dense(name: str, features: int, gain: float = 1, noise: Noise | None = None) -> Dense:
    """Builds a layer whose weights start with variance gain × (1 - dropout rate) / inputs."""
    kept = 1 if noise is None else 1 - noise.rate

    def init(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(key, shape) * jnp.sqrt(gain * kept / shape[0])

    return Dense(features, init, name=name)  # type: ignore[arg-type]


class GatedConvolution(nn.Module):
    """Dropout, a convolution as one matmul, and a gated linear unit, on [R × C, D]."""

    kernel_size: int
    causal: bool

    @nn.compact
    def __call__(
        self, x: jax.Array, tokens: Tokens, noise: Noise | None, cached: bool
    ) -> jax.Array:
        size, (rows, columns), width = self.kernel_size, tokens.ids.shape, x.shape[-1]
        x = Dropout()(x, noise).reshape(rows, columns, width)
        if cached:
            recent = self.variable(CACHE, "recent", jnp.zeros, (rows, size, width))
            window = recent.value = jnp.concatenate([recent.value[:, 1:], x], 1)
        else:
            before = size - 1 if self.causal else (size - 1) // 2
            margins = ((0, 0), (before, size - 1 - before))
            x, segments = jnp.pad(x, (*margins, (0, 0))), jnp.pad(tokens.segments, margins)
            taps = [slice(tap, tap + columns) for tap in range(size)]
            own = [(segments[:, tap] == tokens.segments)[..., None] for tap in taps]
            window = jnp.concatenate(
                [jnp.where(o, x[:, t], 0) for o, t in zip(own, taps, strict=True)], -1
            )
        return nn.glu(_dense("taps", 2 * width, 4, noise)(window.reshape(rows * columns, -1)))


class Side(nn.Module):
    """The encoder or, given a memory, the decoder. Returns its output and its projected input."""

    vocabulary: int
    width: int
    layers: int
    kernel_size: int

    @nn.compact
    def __call__(
        self,
        tokens: Tokens,
        noise: Noise | None,
        across: tuple[Memory, jax.Array] | None = None,
        cached: bool = False,
    ) -> tuple[jax.Array, jax.Array]:
        width, decoding = self.width, across is not None
        embed = Embedding(self.vocabulary, width, nn.initializers.normal(0.1), name="embedding")
        embedded = embed(tokens.ids.ravel()) + sinusoids(tokens.positions.ravel(), width)
        embedded = Dropout()(narrow(embedded), noise)
        x = projected = _dense("input", width, noise=noise)(embedded)
        for layer in range(self.layers):
            residual = projected if decoding else embedded
            if layer > 0:
                residual = _dense(f"residual_{layer}", width)(x)
            convolve = GatedConvolution(self.kernel_size, decoding, name=f"convolution_{layer}")
            x = convolve(x, tokens, noise, cached)
            if across is not None:
                query = (_dense(f"query_{layer}", width)(x) + embedded) * _HALF
                x = (x + _attend(query, *across)) * _HALF
            x = (x + residual) * _HALF
        return _dense("output", width, noise=noise if decoding else None)(x), projected


def _attend(query: jax.Array, memory: Memory, visible: jax.Array) -> jax.Array:
    scores = contract("rtd,rsd->rts", query.reshape(*visible.shape[:2], -1), memory.keys)
    weights = masked_softmax(scores, visible) * jnp.sqrt(visible.sum(-1, keepdims=True))
    return contract("rts,rsd->rtd", narrow(weights), memory.values).reshape(query.shape)


class ConvSeq2Seq(EncoderDecoder):
    kernel_size: int

    def setup(self) -> None:
        shape = (self.vocabulary, self.width, self.layers, self.kernel_size)
        self.encoder, self.decoder = Side(*shape), Side(*shape)

    def encode(self, source: Tokens, noise: Noise | None = None) -> Memory:
        keys, values = self.encoder(source, noise)
        share = 1 / (2 * self.layers)  # Of the gradient, which every decoder layer sends back.
        keys = share * keys + jax.lax.stop_gradient((1 - share) * keys)
        return Memory(*(part.reshape(*source.ids.shape, -1) for part in (keys, values)))

    @nn.compact
    def decode(
        self,
        memory: Memory,
        source: Tokens,
        target: Tokens,
        noise: Noise | None = None,
        horizon: int = 0,
    ) -> jax.Array:
        x, _ = self.decoder(target, noise, (memory, visibility(target, source)), horizon > 0)
        logits = _dense("logits", self.vocabulary, noise=noise)(Dropout()(x, noise))
        return wide(logits).reshape(*target.ids.shape, -1)
