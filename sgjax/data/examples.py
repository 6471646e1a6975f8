"""Pairs of token sequences, as a set of examples and as a batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array
from sgjax.data.vocabulary import EOS, PAD, Vocabulary


class Examples(NamedTuple):
    """One example a row: its tokens, then EOS, then PAD. A row of PAD alone is a blank."""

    source: Array  # [example, longest source]
    target: Array  # [example, longest target]

    @property
    def size(self) -> int:
        return self.source.shape[0]

    def take(self, index: Array | int) -> "Examples":
        return Examples(self.source[index], self.target[index])

    def as_lines(self, vocabulary: Vocabulary) -> str:
        """The text of a file in SCAN's `IN: … OUT: …` format."""
        pairs = zip(np.asarray(self.source).tolist(), np.asarray(self.target).tolist(), strict=True)
        return "".join(
            f"IN: {vocabulary.decode(s)} OUT: {vocabulary.decode(t)}\n" for s, t in pairs
        )


def concatenate(parts: list[Examples]) -> Examples:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)


def padded_rows(ids: np.ndarray, counts: np.ndarray, width: int) -> np.ndarray:
    """Cuts ids [token] into rows [example, width] of so many each, then EOS, then PAD."""
    rows = np.full((len(counts), width), PAD, ids.dtype)
    rows[np.arange(width) < counts[:, None]] = ids
    rows[np.arange(len(rows)), counts] = EOS
    return rows


def lengths(tokens: Array) -> Array:
    return (tokens != PAD).sum(-1)


class Tokens(NamedTuple):
    """One side of a batch. A row holds one example or several, and each array is [row, column].

    An example's source and target lie in the same row and have the same segment.
    """

    ids: jax.Array
    positions: jax.Array  # Counted from 0 within each example.
    segments: jax.Array  # Tells the examples of a row apart. Padding has 0.

    @classmethod
    def one_per_row(cls, ids: jax.Array) -> "Tokens":
        positions = jnp.broadcast_to(jnp.arange(ids.shape[1]), ids.shape)
        return cls(ids.astype(jnp.int32), positions, (ids != PAD).astype(jnp.int32))

    def after(self, source: "Tokens") -> "Tokens":
        """Counts each example's positions on from the end of its source."""
        own = self.segments[:, :, None] == source.segments[:, None]
        return self._replace(positions=self.positions + own.sum(-1))

    def followed_by(self, other: "Tokens") -> "Tokens":
        return jax.tree.map(lambda *sides: jnp.hstack(sides), self, other)
