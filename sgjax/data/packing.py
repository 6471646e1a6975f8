"""Lays the slots of a batch out in rows, several to a row, at places fixed before training."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array, resized
from sgjax.data.examples import Examples, Tokens, as_int32, lengths
from sgjax.data.vocabulary import BOS, PAD

# One token costs about as much as this many attention scores, in the models that we train.
_SCORES_PER_TOKEN = 600
_MAX_SWAPS = 1000  # Keeps laying out a huge batch quick.

SlotLengths = tuple[tuple[int, int], ...]  # Source and target tokens of each slot.


class Batch(NamedTuple):
    source: Tokens
    target: Tokens  # The decoder's input: BOS, then each label but the last.
    labels: jax.Array  # [row, target column]. They are PAD wherever a token does not count.
    values: jax.Array | None = None  # [row, target column, value]. NaN does not count.


class _Side(NamedTuple):
    """Which token lies where. Both are [row, column]; a column that no slot owns has slot -1."""

    slot: Array
    position: Array

    def entries(self, by_slot: Array) -> jax.Array:
        """Turns [slot, token, ...] into [row, column, ...], with 0 where no slot owns a column."""
        found = jnp.asarray(by_slot)[self.slot.clip(0), self.position]
        owned = (self.slot >= 0).reshape(self.slot.shape + (1,) * (found.ndim - 2))
        return jnp.where(owned, found, jnp.zeros((), found.dtype))

    def lay_out(
        self, tokens: Array, position_ids: Array | None = None, vectors: Array | None = None
    ) -> Tokens:
        ids = self.entries(tokens).astype(jnp.int32)
        segments = jnp.where(ids != PAD, self.slot + 1, 0)
        position_ids, vectors = jax.tree.map(self.entries, (position_ids, vectors))
        return Tokens(ids, jnp.asarray(self.position), segments, as_int32(position_ids), vectors)

    def widened(self, rows: int, columns: int) -> "_Side":
        shape = (rows, columns)
        return _Side(resized(self.slot, shape, fill=-1), resized(self.position, shape))


class Packing(NamedTuple):
    """Its arrays are constants of a program or, where each run has its own, arguments."""

    slot_lengths: Array  # [slot, side]
    source: _Side
    target: _Side

    @property
    def size(self) -> tuple[int, int, int]:
        """Its rows, source columns and target columns."""
        rows, source = self.source.slot.shape
        return rows, source, self.target.slot.shape[1]

    def widened(self, slots: int, rows: int, source: int, target: int) -> "Packing":
        """Adds slots without room, and rows and columns that no slot owns."""
        return Packing(
            resized(self.slot_lengths, (slots, 2)),
            self.source.widened(rows, source),
            self.target.widened(rows, target),
        )

    def of_labels(self) -> "Packing":
        """Where each target is one word and EOS, it leaves out the columns of the EOS."""
        return self._replace(target=_Side(*(array[:, ::2] for array in self.target)))

    def pack(self, examples: Examples) -> Batch:
        """Lays out one example [slot, token] for each slot."""
        source = self.source.lay_out(examples.source, examples.source_positions, examples.vectors)
        labels = self.target.lay_out(examples.target, examples.target_positions)
        shifted = jnp.where(labels.positions == 0, BOS, jnp.roll(labels.ids, 1, axis=1))
        inputs = labels._replace(ids=jnp.where(labels.segments > 0, shifted, PAD))
        counted = labels.ids
        if examples.loss_mask is not None:
            counted = jnp.where(self.target.entries(examples.loss_mask), counted, PAD)
        if examples.values is None:
            return Batch(source, inputs, counted)
        values = jnp.where(counted[..., None] != PAD, self.target.entries(examples.values), jnp.nan)
        return Batch(source, inputs, counted, values)

    def sum_by_slot(self, values: jax.Array) -> jax.Array:
        """Sums values [row, target column] over each example's tokens, into [slot]."""
        owned = self.target.slot == np.arange(len(self.slot_lengths))[:, None, None]
        return jnp.where(owned, values, 0).sum((1, 2))

    def overflow(self, strata: Examples) -> jax.Array:
        """Counts the examples [slot, member, token] that are too long for their slot."""
        source_lengths, target_lengths = self.slot_lengths.T[:, :, None]
        return (
            (lengths(strata.source) > source_lengths) | (lengths(strata.target) > target_lengths)
        ).sum()


@functools.cache
def packed(slot_lengths: SlotLengths) -> Packing:
    """Searches for a cheap layout. Fewer rows pad less, but attention costs their square."""
    targets = [target for _, target in slot_lengths]
    most = max(1, -(-sum(targets) // max(targets)))
    counts = {min(len(slot_lengths), max(1, round(most * share / 16))) for share in range(6, 19)}
    layouts = [balanced(slot_lengths, count) for count in sorted(counts)]
    return min([*layouts, padded(slot_lengths)], key=lambda layout: cost(*layout.size))


@functools.lru_cache(1024)
def balanced(slot_lengths: SlotLengths, rows: int) -> Packing:
    """Returns a layout of so many rows, which are about equally full."""
    return in_rows(slot_lengths, _balance(slot_lengths, rows))


def padded(slot_lengths: SlotLengths) -> Packing:
    """Returns the ordinary layout, with one example a row."""
    return in_rows(slot_lengths, [[slot] for slot in range(len(slot_lengths))])


def cost(rows: int, source: int, target: int) -> float:
    """The work of a batch in tokens, with its attention scores counted as parts of one."""
    scores = source**2 + source * target + target**2
    return rows * (_SCORES_PER_TOKEN * (source + target) + scores) / _SCORES_PER_TOKEN


def _balance(slot_lengths: SlotLengths, count: int) -> list[list[int]]:
    """Deals the slots out to `count` rows, then evens the rows out by swapping pairs of slots."""
    sizes = np.array(slot_lengths)  # [slot, side]
    row_of = np.zeros(len(slot_lengths), int)
    load = np.zeros((count, 2), int)
    for first in range(0, len(slot_lengths), count):  # The longest goes to the emptiest row.
        for slot, row in zip(range(first, len(slot_lengths)), np.argsort(load[:, 1]), strict=False):
            row_of[slot] = row
            load[row] += sizes[slot]
    for slot in ([*range(len(slot_lengths))] * 3)[:_MAX_SWAPS]:
        moved = sizes[slot] - sizes  # What its row would hand to the row of each other slot.
        gain = (moved * (load[row_of[slot]] - load[row_of] - moved)).sum(1)
        other = int(gain.argmax())
        if gain[other] > 0:  # The sum of squared loads falls.
            load[row_of[slot]] -= moved[other]
            load[row_of[other]] += moved[other]
            row_of[[slot, other]] = row_of[[other, slot]]
    return [np.flatnonzero(row_of == row).tolist() for row in range(count)]


def in_rows(slot_lengths: SlotLengths, rows: Sequence[Sequence[int]]) -> Packing:
    """Returns the layout whose rows hold these slots."""

    def side(sizes: Sequence[int]) -> _Side:
        width = max(sum(sizes[slot] for slot in row) for row in rows)
        slots = np.full((len(rows), width), -1, np.int32)
        positions = np.zeros_like(slots)
        for index, row in enumerate(rows):
            column = 0
            for slot in row:
                slots[index, column : column + sizes[slot]] = slot
                positions[index, column : column + sizes[slot]] = np.arange(sizes[slot])
                column += sizes[slot]
        return _Side(slots, positions)

    sources, targets = zip(*slot_lengths, strict=True)
    return Packing(np.array(slot_lengths, np.int32), side(sources), side(targets))
