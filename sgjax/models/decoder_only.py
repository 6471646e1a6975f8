"""Lets any next-token model stand as an encoder-decoder: it reads the source, then the target."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree, take
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import EOS, PAD
from sgjax.kernels.gather import Columns, columns_at
from sgjax.models.activations import as_output, is_capturing
from sgjax.models.base import CACHE, EncoderDecoder
from sgjax.models.dropout import DropoutRng
from sgjax.models.language.base import LanguageModel


class DecoderOnly(EncoderDecoder):
    """The one bridge from a LanguageModel to the tasks.

    Attributes:
        separators: Whether the source's EOS and the target's BOS stand between the two. Without
            them the target simply continues the source, as in running text.
        folder: The entry of the parameters that holds the language model's, if not the top level.
    """

    language_model: LanguageModel
    separators: bool = True
    folder: str | None = None

    @property
    def network(self) -> LanguageModel:
        """The language model, bound to its parameters. As a field it would add a level to them."""
        assert self.scope is not None
        scope = self.scope.push(self.folder, reuse=True) if self.folder else self.scope
        return self.language_model.clone(parent=scope.rewound(), name=None)

    @property
    def packs(self) -> bool:
        return self.language_model.packs

    @property
    def has_own_output_layer(self) -> bool:
        return self.language_model.has_own_output_layer

    @property
    def prefills(self) -> bool:
        return self.language_model.has_cache

    def encode(self, source: Tokens, rng: DropoutRng | None = None) -> PyTree:
        return None

    @nn.compact
    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
    ) -> jax.Array:
        if not cache_length:
            tokens, columns = self._laid_out(source, target)
            if is_capturing(self) and not self.packs:
                return self.unembed_at(self.network.states(tokens, rng, 0, source), columns)
            return self.unembed(self.network.states_at(tokens, columns, rng, source))
        if not self.language_model.has_cache:
            return self.step_without_cache(source, target, cache_length)
        step = self._packed_step if self.packs else self._recurrent_step
        return self.unembed(step(source, target, cache_length))

    def source_states(self, source: Tokens, rng: DropoutRng | None = None) -> jax.Array:
        return self.network.states(source, rng)

    def source_states_at(
        self, source: Tokens, columns: Columns, rng: DropoutRng | None = None
    ) -> jax.Array:
        return self.network.states_at(source, columns, rng)

    def unembed(self, states: jax.Array) -> jax.Array:
        logits = self.network.unembed(states)
        return as_output(self.network, logits) if self.folder else logits

    def final_norm(self, states: jax.Array, of_source: bool = False) -> jax.Array:
        return self.network.final_norm(states)

    def both_sides(
        self, source: Tokens, target: Tokens, rng: DropoutRng | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the next token's logits [R, S, V] and [R, T, V]."""
        tokens, columns = self._laid_out(source, target)
        logits = self.unembed(self.network.states(tokens, rng, 0, source))
        return logits[:, : source.ids.shape[1]], columns_at(logits, columns)

    def next_tokens(self, tokens: Tokens) -> jax.Array:
        """Returns logits [R, C, V] for rows that are already laid out."""
        return self.unembed(self.network.states(tokens))

    @nn.nowrap
    def adjust_initial(self, params: PyTree) -> PyTree:
        if self.folder:
            return params | {self.folder: self.language_model.adjust_initial(params[self.folder])}
        return self.language_model.adjust_initial(params)

    @nn.nowrap
    def _sides(self, source: Tokens, target: Tokens) -> tuple[Tokens, Tokens]:
        return (source, target) if self.separators else without_separators(source, target)

    @nn.nowrap
    def _laid_out(self, source: Tokens, target: Tokens) -> tuple[Tokens, Columns]:
        """Returns both sides [R, S + T], and the target's columns among them."""
        first, second = self._sides(source, target)
        if self.packs:
            return first.followed_by(second.after(first)), slice(first.ids.shape[1], None)
        return joined(first, second), _lengths(first) + jnp.arange(second.ids.shape[1])

    @nn.nowrap
    def _packed_step(self, source: Tokens, target: Tokens, length: int) -> jax.Array:
        """The first step reads the source too."""
        first, second = self._sides(source, target)
        tokens = second.after(first)
        if not self.has_variable(CACHE, "has_source"):
            self.put_variable(CACHE, "has_source", jnp.bool_(True))
            tokens = first.followed_by(tokens)
        states = self.network.states(tokens, None, first.ids.shape[1] + length, source)
        return states[:, -target.ids.shape[1] :]

    @nn.nowrap
    def _recurrent_step(self, source: Tokens, target: Tokens, length: int) -> jax.Array:
        """The first step reads the source too."""
        first, second = self._sides(source, target)
        if self.has_variable(CACHE, "kept"):
            states, cache = self._read(self.get_variable(CACHE, "kept"), second.after(first))
        else:
            states, cache = self._prefilled(joined(first, second))
        self.put_variable(CACHE, "kept", cache)
        return states

    @nn.nowrap
    def _read(self, cache: PyTree, column: Tokens) -> tuple[jax.Array, PyTree]:
        variables = {"params": self.network.variables["params"], CACHE: cache}
        unbound = self.language_model.clone(name=None)
        states, changed = unbound.apply(
            variables, column, None, 1, method="states", mutable=[CACHE]
        )
        return states, changed[CACHE]

    @nn.nowrap
    def _prefilled(self, tokens: Tokens) -> tuple[jax.Array, PyTree]:
        """Reads column by column, since padding must leave a row's states and cache alone."""

        def read(old: PyTree, column: Tokens) -> tuple[PyTree, None]:
            pick = functools.partial(jax.vmap(jnp.where), column.segments[:, 0] > 0)
            return jax.tree.map(pick, self._read(old[1], column), old), None

        columns = jax.tree.map(lambda array: array.swapaxes(0, 1)[:, :, None], tokens)
        first = self._read({}, take(columns, 0))
        return jax.lax.scan(read, first, take(columns, slice(1, None)))[0]


def without_separators(source: Tokens, target: Tokens) -> tuple[Tokens, Tokens]:
    """Drops each source's EOS, and moves the token before it to the place of the target's BOS."""
    is_last = jnp.pad(source.ids[:, 1:], ((0, 0), (0, 1))) == EOS
    last = target.sum_over(source, jnp.where(is_last, source.ids, 0))
    starts = (target.positions == 0) & (target.segments > 0)
    dropped = is_last | (source.ids == EOS)
    shortened: dict[str, Any] = {
        "ids": jnp.where(dropped, PAD, source.ids),
        "segments": jnp.where(dropped, 0, source.segments),
    }
    return source._replace(**shortened), target._replace(ids=jnp.where(starts, last, target.ids))


def joined(source: Tokens, target: Tokens) -> Tokens:
    """Puts each row's one target [R, T] right after its source [R, S], and pads to [R, S + T]."""
    both = source.followed_by(target)
    columns, ends = jnp.arange(both.ids.shape[1]), _lengths(source)
    places = jnp.where(columns < ends, columns, columns - ends + source.ids.shape[1])

    def moved(array: jax.Array) -> jax.Array:
        index = places.reshape(places.shape + (1,) * (array.ndim - 2))
        return jnp.take_along_axis(array, index, 1, mode="fill", fill_value=0)

    return jax.tree.map(moved, both)._replace(positions=jnp.broadcast_to(columns, places.shape))


def _lengths(source: Tokens) -> jax.Array:
    """[R, 1], for rows of one example."""
    return (source.segments > 0).sum(1, keepdims=True)
