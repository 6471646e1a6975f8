"""xLSTM (Beck et al., 2024): blocks with a matrix memory, and one with a scalar memory.

Both gate their input by an exponential, so each keeps its state divided by exp(`peak`).
"""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn.initializers import Initializer

from sgjax.blocks import by_blocks
from sgjax.data.examples import Tokens
from sgjax.kernels.dense import gelu, linear
from sgjax.kernels.scans import scan_columns
from sgjax.models.dropout import DropoutRng
from sgjax.models.language.base import CausalConvolution, LanguageModel, Recurrence
from sgjax.models.layers import (
    Dense,
    Embedding,
    contract,
    standardised,
    with_vectors,
)
from sgjax.precision import to_compute_dtype, to_float32

_SPAN = 4
_BLOCK = 4  # Channels that a query, key or value mixes.
_SCALAR_LAYER = 1
_NO_PEAK = -1e30

Arrays = tuple[jax.Array, ...]


def _small(width: int) -> Initializer:
    return nn.initializers.normal(math.sqrt(2 / (5 * width)))


def _down(width: int, layers: int) -> Dense:
    return Dense(width, nn.initializers.normal(2 / (layers * math.sqrt(width))), None, name="down")


class Norm(nn.Module):
    """A norm over each head's channels. Its scale is 1 + w, so weight decay pulls it to 1."""

    heads: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        normed = standardised(x.reshape(*x.shape[:-1], self.heads, -1), 1e-5).reshape(x.shape)
        return to_compute_dtype(
            normed * (1 + self.param("offset", nn.initializers.zeros, x.shape[-1:]))
        )


class BlockDiagonal(nn.Module):
    """Mixes the channels within each block of `size`."""

    size: int
    kernel_init: Initializer

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        kernel = self.param("kernel", self.kernel_init, (width // self.size, self.size, self.size))
        # One matmul with mostly zeros is faster than many tiny ones.
        whole = kernel[:, :, None] * np.eye(len(kernel), dtype=np.float32)[:, None, :, None]
        return linear(x, whole.reshape(width, width))


def _all_at_once(*columns: jax.Array) -> jax.Array:
    """Computes the matrix memory as attention. Vectors are [R, T, H, d], and gates [R, T, H]."""
    query, key, value, write, keep = columns
    write = write.swapaxes(1, 2)
    kept = keep.swapaxes(1, 2).cumsum(-1)
    places = np.arange(query.shape[1])

    def read(by_query: Arrays) -> jax.Array:
        query, own_kept, own_places = by_query
        # [R, H, Q, K], as logarithms.
        weights = own_kept.swapaxes(1, 2)[..., None] + (write - kept)[..., None, :]
        weights = jnp.where(own_places[0, :, None] >= places, weights, _NO_PEAK)
        peak = jax.lax.stop_gradient(weights.max(-1, keepdims=True))
        scores = contract("rqhd,rkhd->rhqk", query, key) * jnp.exp(weights - peak)
        scores /= jnp.maximum(abs(scores.sum(-1, keepdims=True)), jnp.exp(-peak))
        return contract("rhqk,rkhd->rqhd", scores, value)

    return by_blocks(read, (query, kept.swapaxes(1, 2), places[None]), len(places))


def _stabilised(write: jax.Array, keep: jax.Array, peak: jax.Array) -> Arrays:
    """Returns the two gates, from their logarithms, and the next peak."""
    next_peak = jax.lax.stop_gradient(jnp.maximum(keep + peak, write))
    return jnp.exp(write - next_peak), jnp.exp(keep + peak - next_peak), next_peak


def _matrix_step(state: Arrays, column: Arrays) -> tuple[Arrays, jax.Array]:
    memory, total, peak = state
    query, key, value, write, keep = column
    write, keep, peak = _stabilised(write[..., None], keep[..., None], peak)
    memory = keep[..., None] * memory + (write * key)[..., None] * value[..., None, :]
    total = keep * total + write * key
    divisor = jnp.maximum(abs((query * total).sum(-1, keepdims=True)), jnp.exp(-peak))
    return (memory, total, peak), (query[..., None] * memory).sum(-2) / divisor


class MatrixBlock(nn.Module):
    heads: int
    layers: int
    cache_length: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        rows, columns, width = x.shape
        heads = self.heads
        small = _small(width)
        zeros = nn.initializers.zeros
        up = Dense(4 * width, small, None, name="up")(Norm(name="norm")(x))
        u, gate = jnp.split(up, 2, -1)
        mixed = nn.silu(CausalConvolution(_SPAN, self.cache_length, name="convolution")(u))
        inputs = {"query": mixed, "key": mixed, "value": u}
        parts = [BlockDiagonal(_BLOCK, small, name=name)(y) for name, y in inputs.items()]
        joined = jnp.concatenate(parts, -1)
        write = to_float32(Dense(heads, zeros, nn.initializers.normal(0.1), name="write")(joined))
        spaced = nn.initializers.constant(np.linspace(3, 6, heads))
        keep = nn.log_sigmoid(to_float32(Dense(heads, zeros, spaced, name="keep")(joined)))
        query, key, value = (part.reshape(rows, columns, heads, -1) for part in parts)
        size = key.shape[-1]
        arrays = (query, key / math.sqrt(size), value, write, keep)
        if self.cache_length:
            blank = jnp.zeros((rows, heads, size, size)), jnp.zeros((rows, heads, size))
            state = (*blank, jnp.full((rows, heads, 1), _NO_PEAK, jnp.float32))
            read = Recurrence(self.cache_length)(
                functools.partial(scan_columns, _matrix_step), state, arrays
            )
        else:
            read = _all_at_once(*arrays)
        read = Norm(heads, name="head_norm")(read.reshape(u.shape))
        read += self.param("skip", nn.initializers.ones, u.shape[-1:]) * mixed
        return x + _down(width, self.layers)(read * nn.silu(gate))


class ScalarBlock(nn.Module):
    heads: int
    layers: int
    cache_length: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        rows, _, width = x.shape
        heads = self.heads
        size = width // heads
        y = Norm(name="norm")(x)
        mixed = nn.silu(CausalConvolution(_SPAN, self.cache_length, name="convolution")(y))
        inputs = {"write": mixed, "keep": mixed, "new": y, "show": y}
        gates = [BlockDiagonal(size, _small(width), name=name)(z) for name, z in inputs.items()]
        power = 0.3 + 1.3 * _SCALAR_LAYER / (self.layers - 1)
        first_bias = np.zeros((4, heads, size), np.float32)
        first_bias[1] = 5 - 12 * np.linspace(0, 1, size) ** power
        bias = self.param("bias", nn.initializers.constant(first_bias.ravel()), (4 * width,))
        kernel = self.param("recurrent", nn.initializers.zeros, (heads, size, 4, size))
        own_head = np.eye(heads, dtype=np.float32)[:, None, None, :, None]
        recurrent = (own_head * kernel[:, :, :, None]).reshape(width, 4 * width)

        def step(state: Arrays, projected: jax.Array) -> tuple[Arrays, jax.Array]:
            output, cell, total, peak = state
            gates = projected + contract("ri,io->ro", output, recurrent)
            write, keep, new, show = jnp.split(gates, 4, -1)
            write, keep, peak = _stabilised(write, nn.log_sigmoid(keep), peak)
            cell = keep * cell + write * jnp.tanh(new)
            total = keep * total + write
            output = nn.sigmoid(show) * cell / total
            return (output, cell, total, peak), output

        zeros = jnp.zeros((rows, width))
        state = (zeros, zeros, zeros, zeros + _NO_PEAK)
        scan = functools.partial(scan_columns, step)
        read = Recurrence(self.cache_length)(scan, state, jnp.concatenate(gates, -1) + bias)
        x += Norm(heads, name="head_norm")(read)
        inner = 64 * math.ceil(1.3 * width / 64)
        up = Dense(2 * inner, _small(width), None, name="up")(Norm(name="feed_forward_norm")(x))
        gate, value = jnp.split(up, 2, -1)
        return x + _down(width, self.layers)(gelu(gate) * value)


class XLSTM(LanguageModel):
    """The second layer has the scalar memory. `width` is even, and a multiple of `heads`."""

    heads: int = 4

    @nn.compact
    def states(
        self,
        tokens: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
        prompt: Tokens | None = None,
    ) -> jax.Array:
        embedding = Embedding(self.vocabulary, self.width, _small(self.width), name="embedding")
        x = with_vectors(embedding(tokens.ids), tokens)
        for layer in range(self.layers):
            block = ScalarBlock if layer == _SCALAR_LAYER else MatrixBlock
            x = block(self.heads, self.layers, cache_length, name=f"layer_{layer}")(x)
        return Norm(name="norm")(x)

    @nn.compact
    def unembed(self, states: jax.Array) -> jax.Array:
        return to_float32(Dense(self.vocabulary, _small(self.width), None, name="logits")(states))

    @nn.compact
    def final_norm(self, states: jax.Array) -> jax.Array:
        return Norm(name="norm")(states)
