"""What every next-token model offers, and the two ways in which the recurrent ones remember."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import Array, PyTree
from sgjax.data.examples import Tokens
from sgjax.models import activations
from sgjax.models.base import CACHE
from sgjax.models.dropout import DropoutRng
from sgjax.models.layers import uniform
from sgjax.prng import cheap_key


class LanguageModel(nn.Module):
    vocabulary: int
    width: int
    layers: int

    def __call__(
        self, tokens: Tokens, noise: DropoutRng | None = None, horizon: int = 0
    ) -> jax.Array:
        """Returns next-token logits [R, T, V]. A row is one sequence, from its start.

        A `horizon` above 0 goes stepwise: `tokens` are the next columns, and the mutable
        collection "cache" keeps what earlier calls saw, up to `horizon` columns in all.
        """
        raise NotImplementedError

    @nn.nowrap
    def initial(self, key: jax.Array) -> PyTree:
        """Initialises the parameters."""
        return self.init(cheap_key(key), Tokens(*jnp.ones((3, 1, 1), jnp.int32)))["params"]

    @nn.nowrap
    def with_activations(self, params: PyTree, ids: Array) -> activations.Captured:
        """Returns logits [R, T, V] for ids [R, T], and what each layer returned."""
        logits, found = activations.captured(self, params, Tokens.one_per_row(jnp.asarray(ids)))
        return logits, activations.by_token(found, *logits.shape[:2])


class Recurrence(nn.Module):
    """Runs `scan` from a state over arrays [R, T, ...]. Stepwise, the state is cached."""

    horizon: int

    @nn.compact
    def __call__(
        self,
        scan: Callable[[PyTree, PyTree], tuple[PyTree, jax.Array]],
        initial: PyTree,
        columns: PyTree,
    ) -> jax.Array:
        cache = self.variable(CACHE, "state", lambda: initial) if self.horizon else None
        state, outputs = scan(cache.value if cache else initial, columns)
        if cache:
            cache.value = state
        return outputs


class CausalConvolution(nn.Module):
    """Each channel of x [R, T, D] reads its own last `span` values."""

    span: int
    horizon: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        rows, columns, width = x.shape
        init = uniform(self.span**-0.5)
        kernel = self.param("kernel", init, (self.span, width))
        bias = self.param("bias", init, (width,))
        blank = jnp.zeros((rows, self.span - 1, width))
        cache = self.variable(CACHE, "recent", lambda: blank) if self.horizon else None
        x = jnp.concatenate([cache.value if cache else blank, x], 1)
        if cache:
            cache.value = x[:, columns:]
        return bias + sum(x[:, lag : lag + columns] * kernel[lag] for lag in range(self.span))
