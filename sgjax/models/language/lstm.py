"""A stack of LSTM layers."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.data.examples import Tokens
from sgjax.kernels.scans import State, lstm
from sgjax.models.dropout import Dropout, DropoutRng, for_tokens
from sgjax.models.language.base import LanguageModel, Recurrence
from sgjax.models.layers import Embedding, plain_dense, uniform, with_vectors
from sgjax.precision import to_float32


class Layer(nn.Module):
    width: int
    cache_length: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        gates = 4 * self.width
        init = uniform(self.width**-0.5)
        kernel = self.param("kernel", init, (self.width, gates))
        bias = self.param("bias", init, (gates,))

        def scan(state: State, projected: jax.Array) -> tuple[State, jax.Array]:
            last, (outputs,) = lstm(kernel, bias, state, projected)
            return last, outputs

        zeros = (jnp.zeros((len(x), self.width)),) * 2
        projected = plain_dense(gates, self.width, "input")(x)
        return Recurrence(self.cache_length)(scan, zeros, projected)


class LSTM(LanguageModel):
    embedding_width: int

    @nn.compact
    def states(
        self,
        tokens: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
        prompt: Tokens | None = None,
    ) -> jax.Array:
        init = nn.initializers.normal(1.0)
        x = Embedding(self.vocabulary, self.embedding_width, init, name="embedding")(tokens.ids)
        x = with_vectors(x, tokens)
        for layer in range(self.layers):
            x = Layer(self.width, cache_length, name=f"layer_{layer}")(x)
        return Dropout()(x, for_tokens(rng, tokens))

    @nn.compact
    def unembed(self, states: jax.Array) -> jax.Array:
        return to_float32(plain_dense(self.vocabulary, self.width, "logits")(states))

    def final_norm(self, states: jax.Array) -> jax.Array:
        return states
