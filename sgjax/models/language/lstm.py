"""A stack of LSTM layers."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.data.examples import Tokens
from sgjax.kernels.scans import Inputs, State, lstm
from sgjax.models.activations import is_watched
from sgjax.models.dropout import Dropout, DropoutRng, for_tokens
from sgjax.models.language.base import LanguageModel, Recurrence
from sgjax.models.layers import Embedding, plain_dense, uniform, with_vectors
from sgjax.precision import to_float32


class Layer(nn.Module):
    width: int
    cache_length: int

    @nn.compact
    def __call__(self, x: jax.Array, ids: jax.Array | None = None) -> jax.Array:
        """Scans x [R, T, E] or, given ids [R, T], their rows of a table x [V, E]."""
        gates = 4 * self.width
        init = uniform(self.width**-0.5)
        kernel = self.param("kernel", init, (self.width, gates))
        bias = self.param("bias", init, (gates,))

        def scan(state: State, inputs: Inputs) -> tuple[State, jax.Array]:
            last, (outputs,) = lstm(kernel, bias, state, inputs)
            return last, outputs

        project = plain_dense(gates, self.width, "input")
        if is_watched(self):
            inputs = Inputs(project(x), None, ids)
        else:
            inputs = Inputs(x, project.weights(x.shape[-1]), ids)
        zeros = (jnp.zeros((inputs.shape[0], self.width)),) * 2
        return Recurrence(self.cache_length)(scan, zeros, inputs)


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
        embedding = Embedding(self.vocabulary, self.embedding_width, init, name="embedding")
        first = Layer(self.width, cache_length, name="layer_0")
        if tokens.vectors is None and not is_watched(self):
            x = first(embedding.table, tokens.ids)
        else:
            x = first(with_vectors(embedding(tokens.ids), tokens))
        for layer in range(1, self.layers):
            x = Layer(self.width, cache_length, name=f"layer_{layer}")(x)
        return Dropout()(x, for_tokens(rng, tokens))

    @nn.compact
    def unembed(self, states: jax.Array) -> jax.Array:
        return to_float32(plain_dense(self.vocabulary, self.width, "logits")(states))

    def final_norm(self, states: jax.Array) -> jax.Array:
        return states
