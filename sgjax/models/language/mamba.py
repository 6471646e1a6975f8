"""Mamba (Gu and Dao, 2023): a state-space model whose step size depends on its input."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data.examples import Tokens
from sgjax.kernels.scans import selective_scan
from sgjax.models.dropout import DropoutRng
from sgjax.models.language.base import CausalConvolution, LanguageModel, Recurrence
from sgjax.models.layers import Dense, Embedding, RMSNorm, plain_dense, uniform
from sgjax.precision import to_float32

_EPSILON = 1e-5
_SPAN = 8
_STEP_SIZES = (0.001, 0.1)  # At the start.


def _step_bias(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Initialises a bias whose softplus is log-uniform between the step sizes."""
    low, high = map(math.log, _STEP_SIZES)
    return jnp.log(jnp.expm1(jnp.exp(jax.random.uniform(key, shape, minval=low, maxval=high))))


class Mixer(nn.Module):
    states: int
    horizon: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        states = self.states
        inner = 2 * width
        rank = math.ceil(width / 16)
        u, gate = jnp.split(plain_dense(2 * inner, width, "up", bias=False)(x), 2, -1)
        u = nn.silu(CausalConvolution(_SPAN, self.horizon, name="convolution")(u))
        selected = plain_dense(rank + 2 * states, inner, "select", bias=False)(u)
        delta, write, read = jnp.split(selected, [rank, rank + states], -1)
        to_step_size = Dense(inner, uniform(rank**-0.5), _step_bias, name="step_size")  # type: ignore[arg-type]
        delta = nn.softplus(to_float32(to_step_size(delta)))
        first_rates = np.log(np.arange(1.0, states + 1))[:, None] * np.ones(inner)
        rates = jnp.exp(self.param("log_rates", lambda _: jnp.asarray(first_rates, jnp.float32)))
        zeros = jnp.zeros((len(x), states, inner))
        scan = functools.partial(selective_scan, rates)
        y = Recurrence(self.horizon)(scan, zeros, (u, delta, write, read))
        y += self.param("skip", nn.initializers.ones, (inner,)) * u
        return plain_dense(width, inner, "down", bias=False)(y * nn.silu(gate))


class Mamba(LanguageModel):
    states: int = 16

    @nn.compact
    def __call__(
        self, tokens: Tokens, noise: DropoutRng | None = None, horizon: int = 0
    ) -> jax.Array:
        init = nn.initializers.normal(1.0)
        embedding = Embedding(self.vocabulary, self.width, init, name="embedding")
        x = embedding(tokens.ids)
        for layer in range(self.layers):
            normed = RMSNorm(_EPSILON, name=f"norm_{layer}")(x)
            x += Mixer(self.states, horizon, name=f"layer_{layer}")(normed)
        return embedding.logits(RMSNorm(_EPSILON, name="norm")(x))
