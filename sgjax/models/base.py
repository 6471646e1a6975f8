"""What every sequence-to-sequence model offers: a full pass, and decoding from a cache."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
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
    def prefills(self) -> bool:
        """Whether its first step of decoding does more than a step from a cache of zeros."""
        return False

    def __call__(
        self, source: Tokens, target: Tokens, noise: DropoutRng | None = None
    ) -> jax.Array:
        """Returns logits [R, T, V] of the token after each one of `target`."""
        return self.decode(self.encode(source, noise), source, target, noise)

    def encode(self, source: Tokens, noise: DropoutRng | None = None) -> PyTree:
        raise NotImplementedError

    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        noise: DropoutRng | None = None,
        horizon: int = 0,
    ) -> jax.Array:
        """Returns logits [R, T, V], given what `encode` returned.

        A `horizon` above 0 decodes stepwise: each row holds one example, `target` is its next
        column, and the mutable collection "cache" keeps what up to `horizon` earlier calls saw.
        """
        raise NotImplementedError

    def tag(self, source: Tokens, noise: DropoutRng | None = None) -> jax.Array:
        """Returns logits [R, S, V] at each token of the source, for labels and tags."""
        raise NotImplementedError

    def both_sides(
        self, source: Tokens, target: Tokens, noise: DropoutRng | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Of a decoder-only model: the next token's logits [R, S, V] and [R, T, V]."""
        raise NotImplementedError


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
