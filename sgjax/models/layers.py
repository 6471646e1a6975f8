"""The layers that every model shares."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn.initializers import Initializer

from sgjax.data.examples import Tokens
from sgjax.kernels.dense import Weights, linear, linears, look_up
from sgjax.kernels.norms import layer_norm, rms_norm
from sgjax.precision import to_compute_dtype, to_float32


def uniform(bound: float) -> Initializer:
    def init(key: jax.Array, shape: tuple[int, ...], dtype: type = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return init  # type: ignore[return-value]


def contract(subscripts: str, a: jax.Array, b: jax.Array | np.ndarray) -> jax.Array:
    """Computes an einsum in the policy's precision, with a result of the type of `a`."""
    return jnp.einsum(subscripts, to_compute_dtype(a), to_compute_dtype(b)).astype(
        jnp.result_type(a)
    )


class Dense(nn.Module):
    features: int
    kernel_init: Initializer = nn.linear.default_kernel_init
    bias_init: Initializer | None = nn.initializers.zeros

    def __call__(self, x: jax.Array) -> jax.Array:
        return linear(x, *self.weights(x.shape[-1]))

    @nn.compact
    def weights(self, inputs: int) -> Weights:
        kernel = self.param("kernel", self.kernel_init, (inputs, self.features))
        bias = self.param("bias", self.bias_init, (self.features,)) if self.bias_init else None
        return kernel, bias


def side_by_side(layers: Sequence[Dense], x: jax.Array) -> list[jax.Array]:
    """Applies several layers to x in one matmul. They all have a bias, or none has."""
    return linears(x, [layer.weights(x.shape[-1]) for layer in layers])


def plain_dense(features: int, inputs: int, name: str, bias: bool = True) -> Dense:
    """Builds a dense layer with PyTorch's default initialisation."""
    init = uniform(inputs**-0.5)
    return Dense(features, init, init if bias else None, name=name)


def with_vectors(x: jax.Array, tokens: Tokens) -> jax.Array:
    """Adds a projection of the tokens' vectors, if they have any, to their embeddings [..., D].

    Call it inside a compact method. The projection is that module's layer "vectors".
    """
    if tokens.vectors is None:
        return x
    project = Dense(x.shape[-1], nn.initializers.lecun_normal(), None, name="vectors")
    return x + project(jnp.asarray(tokens.vectors)).reshape(x.shape)


class Embedding(nn.Module):
    vocabulary: int
    width: int
    table_init: Initializer = nn.linear.default_embed_init

    def setup(self) -> None:
        self.table = self.param("table", self.table_init, (self.vocabulary, self.width))

    def __call__(self, ids: jax.Array) -> jax.Array:
        return look_up(self.table, ids)

    def logits(self, x: jax.Array) -> jax.Array:
        return to_float32(linear(x, self.table.T))


def standardised(x: jax.Array, epsilon: float) -> jax.Array:
    centred = to_float32(x) - to_float32(x).mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + epsilon)


class LayerNorm(nn.Module):
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return layer_norm(to_compute_dtype(x), scale, bias, self.epsilon)


class RMSNorm(nn.Module):
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        return rms_norm(x, scale, self.epsilon)


def sinusoids(positions: jax.Array, width: int) -> jax.Array:
    """Returns [..., width], with sines on the even channels and cosines on the odd."""
    channel = np.arange(width)
    angles = positions[..., None] * (10_000.0 ** -(channel // 2 * 2 / width)).astype(np.float32)
    return jnp.where(channel % 2 == 0, jnp.sin(angles), jnp.cos(angles))
