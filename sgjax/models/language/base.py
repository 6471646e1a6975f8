"""What every next-token model offers, and the two ways in which the recurrent ones remember."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.kernels.gather import Columns, columns_at
from sgjax.models.base import CACHE
from sgjax.models.dropout import DropoutRng
from sgjax.models.layers import uniform
from sgjax.prng import cheap_key


class LanguageModel(nn.Module):
    """Predicts each next token. `models.decoder_only` lays a source and a target out for it."""

    vocabulary: int
    width: int
    layers: int

    @property
    def packs(self) -> bool:
        """Whether a row may hold several examples. Otherwise it holds one, from its start."""
        return False

    @property
    def has_cache(self) -> bool:
        """Whether it goes stepwise. Unless it packs, each array of its cache is [R, ...]."""
        return True

    @property
    def has_own_output_layer(self) -> bool:
        """Whether its last states are already its outputs, as those of a user's module are."""
        return False

    def __call__(self, tokens: Tokens, rng: DropoutRng | None = None) -> jax.Array:
        """Returns next-token logits [R, C, V]."""
        return self.unembed(self.states(tokens, rng))

    def states(
        self,
        tokens: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
        prompt: Tokens | None = None,
    ) -> jax.Array:
        """Returns the last states [R, C, D].

        Args:
            cache_length: Above 0 it goes stepwise: `tokens` are the next columns, and the mutable
                collection "cache" keeps what earlier calls saw, up to so many columns in all.
            prompt: The examples' sources, from which randomized positions take their range.
        """
        raise NotImplementedError

    def states_at(
        self,
        tokens: Tokens,
        columns: Columns,
        rng: DropoutRng | None = None,
        prompt: Tokens | None = None,
    ) -> jax.Array:
        """Returns those at some columns, [R, A, D]. A model may then skip work on the others."""
        return columns_at(self.states(tokens, rng, 0, prompt), columns)

    def unembed(self, states: jax.Array) -> jax.Array:
        """Returns logits [..., V] for last states [..., D]."""
        raise NotImplementedError

    def final_norm(self, states: jax.Array) -> jax.Array:
        """Turns a layer's output into last states."""
        raise NotImplementedError

    @nn.nowrap
    def initial(self, key: jax.Array) -> PyTree:
        """Initialises the parameters."""
        token = Tokens(*jnp.ones((3, 1, 1), jnp.int32))
        return self.adjust_initial(self.init(cheap_key(key), token)["params"])

    @nn.nowrap
    def adjust_initial(self, params: PyTree) -> PyTree:
        """Changes freshly drawn parameters in ways that an initialiser cannot."""
        return params


class Recurrence(nn.Module):
    """Runs `scan` from a state over arrays [R, T, ...]. Stepwise, the state is cached."""

    cache_length: int

    @nn.compact
    def __call__(
        self,
        scan: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
        initial: PyTree,
        columns: PyTree,
    ) -> PyTree:
        cache = self.variable(CACHE, "state", lambda: initial) if self.cache_length else None
        state, outputs = scan(cache.value if cache else initial, columns)
        if cache:
            cache.value = state
        return outputs


class CausalConvolution(nn.Module):
    """Each channel of x [R, T, D] reads its own last `span` values."""

    span: int
    cache_length: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        rows, columns, width = x.shape
        init = uniform(self.span**-0.5)
        kernel = self.param("kernel", init, (self.span, width))
        bias = self.param("bias", init, (width,))
        blank = jnp.zeros((rows, self.span - 1, width))
        cache = self.variable(CACHE, "recent", lambda: blank) if self.cache_length else None
        x = jnp.concatenate([cache.value if cache else blank, x], 1)
        if cache:
            cache.value = x[:, columns:]
        return bias + sum(x[:, lag : lag + columns] * kernel[lag] for lag in range(self.span))
