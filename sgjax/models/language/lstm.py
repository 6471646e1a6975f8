"""A stack of LSTM layers."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.data.examples import Tokens
from sgjax.models.dropout import Dropout, Noise
from sgjax.models.group import affine
from sgjax.models.language.base import LanguageModel, Recurrence
from sgjax.models.layers import Embedding, plain_dense, uniform
from sgjax.models.recurrent import CELLS, State
from sgjax.precision import wide

_CELL = CELLS["lstm"]


class Layer(nn.Module):
    width: int
    horizon: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        gates, init = _CELL.gates * self.width, uniform(self.width**-0.5)
        from_state = (
            self.param("kernel", init, (self.width, gates)),
            self.param("bias", init, (gates,)),
        )

        def step(state: State, projected: jax.Array) -> tuple[State, jax.Array]:
            state = _CELL.update(projected, affine(state[0], from_state), state)
            return state, state[0]

        zeros = (jnp.zeros((len(x), self.width)),) * _CELL.parts
        return Recurrence(self.horizon)(step, zeros, plain_dense(gates, self.width, "input")(x))


class LSTM(LanguageModel):
    embedding_width: int = 10

    @nn.compact
    def __call__(self, tokens: Tokens, noise: Noise | None = None, horizon: int = 0) -> jax.Array:
        init = nn.initializers.normal(1.0)
        x = Embedding(self.vocabulary, self.embedding_width, init, name="embedding")(tokens.ids)
        for layer in range(self.layers):
            x = Layer(self.width, horizon, name=f"layer_{layer}")(x)
        return wide(plain_dense(self.vocabulary, self.width, "logits")(Dropout()(x, noise)))
