"""Pairs of token sequences, as a set of examples and as a batch."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array, resized
from sgjax.blocks import by_blocks
from sgjax.data.vocabulary import BOS, EOS, PAD, Vocabulary

# The optional arrays of an example, and the side for whose columns each has an entry.
SIDE_OF = {
    "source_positions": "source",
    "vectors": "source",
    "target_positions": "target",
    "loss_mask": "target",
    "values": "target",
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Examples:
    """One example a row: its tokens, then EOS, then PAD. A row of PAD alone is a blank.

    It unpacks as `source, target`. The other arrays are None unless the examples have them.

    Attributes:
        source: [example, S]
        target: [example, T]
        source_positions: [example, S], position ids.
        target_positions: [example, T], those of the decoder's inputs: BOS, and then each word.
        loss_mask: [example, T], whether a token of the target counts.
        vectors: [example, S, feature], which stand in place of the source's words.
        values: [example, T, value], to predict in place of the target's words. NaN does not count.
    """

    source: Array
    target: Array
    source_positions: Array | None = None
    target_positions: Array | None = None
    loss_mask: Array | None = None
    vectors: Array | None = None
    values: Array | None = None

    def __iter__(self) -> Iterator[Array]:
        return iter((self.source, self.target))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: Any) -> Any:
        return (self.source, self.target)[index]

    def _replace(self, **changes: Array | None) -> "Examples":
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    @property
    def size(self) -> int:
        return self.source.shape[0]

    @property
    def arrays(self) -> dict[str, Array]:
        """The optional arrays that it has."""
        return {name: array for name in SIDE_OF if (array := getattr(self, name)) is not None}

    def take(self, index: Any) -> "Examples":
        return jax.tree.map(lambda array: array[index], self)

    def widened(self, source: int, target: int) -> "Examples":
        """Cuts or pads each side to so many columns, on the host."""
        widths = {"source": source, "target": target}
        changed = {}
        for name, array in {"source": self.source, "target": self.target, **self.arrays}.items():
            width = widths[SIDE_OF.get(name, name)]
            changed[name] = resized(array, (len(array), width, *array.shape[2:]))
        return Examples(**changed)

    def after_start(self) -> "Examples":
        """Puts BOS before each source, as a text begins, on the host.

        It takes the position id of the token after it.
        """
        one_before = ((0, 0), (1, 0))
        positions = self.source_positions
        if positions is not None:
            positions = np.pad(positions, one_before, mode="edge")
        source = np.pad(self.source, one_before, constant_values=BOS)
        return self._replace(source=source, source_positions=positions)

    def source_tokens(self) -> "Tokens":
        """The sources, one in each row."""
        tokens = Tokens.one_per_row(jnp.asarray(self.source))
        return tokens._replace(
            given_positions=as_int32(self.source_positions), vectors=self.vectors
        )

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
    rows = in_rows_of(ids, counts, width)
    rows[np.arange(len(rows)), counts] = EOS
    return rows


def in_rows_of(entries: np.ndarray, counts: np.ndarray, width: int) -> np.ndarray:
    """Cuts entries [token, ...] into rows [example, width, ...] of so many each, then zeros."""
    rows = np.zeros((len(counts), width, *entries.shape[1:]), entries.dtype)
    rows[np.arange(width) < counts[:, None]] = entries
    return rows


def lengths(tokens: Array) -> Array:
    return (tokens != PAD).sum(-1)


def as_int32(array: Array | None) -> jax.Array | None:
    return None if array is None else jnp.asarray(array, jnp.int32)


class Tokens(NamedTuple):
    """One side of a batch. A row holds one example or several, and each array is [row, column].

    An example's source and target lie in the same row and have the same segment.

    Attributes:
        positions: Counted from 0 within each example. They decide what a token may read.
        segments: Tell the examples of a row apart. Padding has 0.
        given_positions: The examples' own position ids, if they have any. Read `position_ids`.
        vectors: [row, column, feature], if the source has any. They are 0 at other tokens.
    """

    ids: jax.Array
    positions: jax.Array
    segments: jax.Array
    given_positions: jax.Array | None = None
    vectors: Array | None = None

    @classmethod
    def one_per_row(cls, ids: jax.Array) -> "Tokens":
        positions = jnp.broadcast_to(jnp.arange(ids.shape[1]), ids.shape)
        return cls(ids.astype(jnp.int32), positions, (ids != PAD).astype(jnp.int32))

    @property
    def position_ids(self) -> jax.Array:
        """What a position scheme reads. They may tie or fall, so no mask may depend on them."""
        return self.positions if self.given_positions is None else self.given_positions

    def after(self, source: "Tokens") -> "Tokens":
        """Counts each example's positions on from the end of its source."""
        return self._replace(positions=self.positions + self.sum_over(source))

    def sum_over(self, source: "Tokens", values: Array | int = 1) -> jax.Array:
        """For each token [R, C], sums integers [R, S] over the source of its example."""
        return self._reduced(jnp.sum, source, values)

    def max_over(self, source: "Tokens", values: Array) -> jax.Array:
        """As `sum_over`, for the largest of those that are above 0."""
        return self._reduced(jnp.max, source, values)

    def _reduced(self, reduce: Callable, source: "Tokens", values: Array | int) -> jax.Array:
        by_column = jnp.broadcast_to(values, source.ids.shape)[:, None]

        def of_block(segments: jax.Array) -> jax.Array:
            is_own = segments[:, :, None] == source.segments[:, None]
            return reduce(jnp.where(is_own, by_column, 0), -1)

        return by_blocks(of_block, self.segments, source.ids.shape[1])

    def followed_by(self, other: "Tokens") -> "Tokens":
        if self.vectors is not None:
            other = other._replace(vectors=jnp.zeros((*other.ids.shape, self.vectors.shape[-1])))
        return jax.tree.map(lambda *sides: jnp.concatenate(sides, 1), self, other)
