"""What every sequence-to-sequence model offers: a full pass, and decoding from a cache."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.kernels.gather import Columns, columns_at
from sgjax.models.activations import is_capturing
from sgjax.models.dropout import DropoutRng

CACHE = "cache"


class EncoderDecoder(nn.Module):
    vocabulary: int
    width: int
    layers: int

    @property
    def packs(self) -> bool:
        """Whether a row may hold several examples."""
        return True

    @property
    def has_own_output_layer(self) -> bool:
        """Whether its last states are already its outputs, as those of a user's module are."""
        return False

    @property
    def prefills(self) -> bool:
        """Whether its first step of decoding does more than a step from a cache of zeros."""
        return False

    def __call__(self, source: Tokens, target: Tokens, rng: DropoutRng | None = None) -> jax.Array:
        """Returns logits [R, T, V] of the token after each one of `target`."""
        return self.decode(self.encode(source, rng), source, target, rng)

    def encode(self, source: Tokens, rng: DropoutRng | None = None) -> PyTree:
        raise NotImplementedError

    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
    ) -> jax.Array:
        """Returns logits [R, T, V], given what `encode` returned.

        A `cache_length` above 0 decodes stepwise: each row holds one example, and `target` is its
        next column. The mutable collection "cache" keeps what up to so many earlier calls saw.
        """
        raise NotImplementedError

    def source_states(self, source: Tokens, rng: DropoutRng | None = None) -> jax.Array:
        """Returns the last states [R, S, D] at each token of the source, for labels and tags."""
        raise NotImplementedError

    def source_states_at(
        self, source: Tokens, columns: Columns, rng: DropoutRng | None = None
    ) -> jax.Array:
        """Returns those at some columns, [R, A, D]. A model may then skip work on the others."""
        return columns_at(self.source_states(source, rng), columns)

    def unembed(self, states: jax.Array) -> jax.Array:
        """Returns logits [..., V] for last states [..., D]."""
        raise NotImplementedError

    def final_norm(self, states: jax.Array, of_source: bool = False) -> jax.Array:
        """Turns a layer's output into last states, those of `source_states` if `of_source`."""
        raise NotImplementedError

    def lens(self, states: jax.Array) -> jax.Array:
        """Returns the outputs that a layer's states [..., D] would give if it were the last."""
        return self.unembed(self.final_norm(states))

    @nn.nowrap
    def unembed_at(self, states: jax.Array, columns: Columns) -> jax.Array:
        """Returns logits [R, A, V] for states [R, C, D], at some columns."""
        if is_capturing(self):  # Those have the logits of every column.
            return columns_at(self.unembed(states), columns)
        return self.unembed(columns_at(states, columns))

    @nn.nowrap
    def adjust_initial(self, params: PyTree) -> PyTree:
        """Changes freshly drawn parameters in ways that an initialiser cannot."""
        return params

    @nn.nowrap
    def step_without_cache(self, source: Tokens, target: Tokens, length: int) -> jax.Array:
        """A step of `decode` that keeps only the tokens, and reads the whole output so far."""
        logits = self.decode(None, source, ColumnCache(length, name="written")(target))
        return jnp.take_along_axis(logits, target.positions[..., None], axis=1)


class ColumnCache(nn.Module):
    """Appends arrays [R, new columns, ...] to the cache, and returns [R, length, ...] so far."""

    length: int

    @nn.compact
    def __call__(self, new: PyTree) -> PyTree:
        def blank(array: jax.Array) -> jax.Array:
            return jnp.zeros((len(array), self.length, *array.shape[2:]), array.dtype)

        arrays, structure = jax.tree.flatten(new)
        kept = self.variable(CACHE, "kept", lambda: tuple(map(blank, arrays)))
        filled = self.variable(CACHE, "filled", jnp.int32, 0)
        kept.value = tuple(
            jax.lax.dynamic_update_slice_in_dim(old, array, filled.value, axis=1)
            for old, array in zip(kept.value, arrays, strict=True)
        )
        filled.value += arrays[0].shape[1]
        return jax.tree.unflatten(structure, kept.value)
