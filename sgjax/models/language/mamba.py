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
from sgjax.models.layers import (
    Dense,
    Embedding,
    RMSNorm,
    plain_dense,
    uniform,
    with_vectors,
)
from sgjax.precision import to_float32

_EPSILON = 1e-5
_STEP_SIZES = (0.001, 0.1)  # At the start.


def _step_bias(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Initialises a bias whose softplus is log-uniform between the step sizes."""
    low, high = map(math.log, _STEP_SIZES)
    return jnp.log(jnp.expm1(jnp.exp(jax.random.uniform(key, shape, minval=low, maxval=high))))


class Mixer(nn.Module):
    states: int
    span: int
    output_scale: float
    cache_length: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        states = self.states
        inner = 2 * width
        rank = math.ceil(width / 16)
        u, gate = jnp.split(plain_dense(2 * inner, width, "up", bias=False)(x), 2, -1)
        u = nn.silu(CausalConvolution(self.span, self.cache_length, name="convolution")(u))
        selected = plain_dense(rank + 2 * states, inner, "select", bias=False)(u)
        delta, write, read = jnp.split(selected, [rank, rank + states], -1)
        to_step_size = Dense(inner, uniform(rank**-0.5), _step_bias, name="step_size")  # type: ignore[arg-type]
        delta = nn.softplus(to_float32(to_step_size(delta)))
        first_rates = np.log(np.arange(1.0, states + 1))[:, None] * np.ones(inner)
        rates = jnp.exp(self.param("log_rates", lambda _: jnp.asarray(first_rates, jnp.float32)))
        zeros = jnp.zeros((len(x), states, inner))
        scan = functools.partial(selective_scan, rates)
        y = Recurrence(self.cache_length)(scan, zeros, (u, delta, write, read))
        y += self.param("skip", nn.initializers.ones, (inner,)) * u
        down = Dense(width, uniform(self.output_scale * inner**-0.5), None, name="down")
        return down(y * nn.silu(gate))


class Mamba(LanguageModel):
    """The defaults are those of the authors' language model.

    Attributes:
        span: The tokens that each convolution reads.
        embedding_std: Of the initial embeddings, which also give the logits.
        scales_residuals: Whether each layer's output starts smaller, by the root of their number.
    """

    state_size: int = 16
    span: int = 4
    embedding_std: float = 0.02
    scales_residuals: bool = True

    def setup(self) -> None:
        init = nn.initializers.normal(self.embedding_std)
        self.embedding = Embedding(self.vocabulary, self.width, init)

    @nn.compact
    def states(
        self,
        tokens: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
        prompt: Tokens | None = None,
    ) -> jax.Array:
        x = with_vectors(self.embedding(tokens.ids), tokens)
        scale = self.layers**-0.5 if self.scales_residuals else 1
        for layer in range(self.layers):
            mixer = Mixer(self.state_size, self.span, scale, cache_length, name=f"layer_{layer}")
            x += mixer(RMSNorm(_EPSILON, name=f"norm_{layer}")(x))
        return RMSNorm(_EPSILON, name="norm")(x)

    def unembed(self, states: jax.Array) -> jax.Array:
        return self.embedding.logits(states)

    @nn.compact
    def final_norm(self, states: jax.Array) -> jax.Array:
        return RMSNorm(_EPSILON, name="norm")(states)
