"""A stack of LSTM layers."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.data.examples import Tokens
from sgjax.kernels.scans import lstm
from sgjax.models.dropout import Dropout, DropoutRng
from sgjax.models.language.base import LanguageModel, Recurrence
from sgjax.models.layers import Embedding, plain_dense, uniform
from sgjax.precision import to_float32


class Layer(nn.Module):
    width: int
    horizon: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        gates = 4 * self.width
        init = uniform(self.width**-0.5)
        kernel = self.param("kernel", init, (self.width, gates))
        scan = functools.partial(lstm, kernel, self.param("bias", init, (gates,)))
        zeros = (jnp.zeros((len(x), self.width)),) * 2
        return Recurrence(self.horizon)(scan, zeros, plain_dense(gates, self.width, "input")(x))


class LSTM(LanguageModel):
    embedding_width: int = 10

    @nn.compact
    def __call__(
        self, tokens: Tokens, noise: DropoutRng | None = None, horizon: int = 0
    ) -> jax.Array:
        init = nn.initializers.normal(1.0)
        x = Embedding(self.vocabulary, self.embedding_width, init, name="embedding")(tokens.ids)
        for layer in range(self.layers):
            x = Layer(self.width, horizon, name=f"layer_{layer}")(x)
        return to_float32(plain_dense(self.vocabulary, self.width, "logits")(Dropout()(x, noise)))
