"""Cuts a run's own examples into strata by their lengths, on the host."""

import math
from typing import NamedTuple

import jax
import numpy as np

from sgjax.arrays import Array, resized
from sgjax.data.examples import Examples, lengths
from sgjax.data.packing import SlotLengths
from sgjax.data.strata import Strata

_BASE = 2**16  # Above any length.


class Lengths(NamedTuple):
    """How many examples have each pair of lengths, in the order of the strata. An EOS counts.

    Attributes:
        pairs: [distinct, side]
        counts: [distinct]
    """

    pairs: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, examples: Examples) -> "Lengths":
        codes, counts = np.unique(_sort_key(examples), return_counts=True)
        total, target = np.divmod(-codes, _BASE)
        return cls(np.stack([total - target, target], 1), counts)

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    @property
    def longest(self) -> tuple[int, int]:
        source, target = self.pairs.max(0).tolist()
        return source, target

    def by_slot(self, most_slots: int) -> SlotLengths:
        """The longest source and target of each stratum."""
        slots, members = strata_size(self.size, most_slots)
        by_example = resized(self.pairs.repeat(self.counts, 0), (slots * members, 2))
        return tuple(map(tuple, by_example.reshape(slots, members, 2).max(1).tolist()))


def _sort_key(examples: Examples) -> np.ndarray:
    """Orders by both lengths together, and then by the target's."""
    source, target = (np.asarray(lengths(side), np.int64) for side in examples)
    return -((source + target) * _BASE + target)


def strata_size(examples: int, most_slots: int) -> tuple[int, int]:
    """The number of strata, and the members of each."""
    members = math.ceil(examples / most_slots)
    return math.ceil(examples / members), members


def origins(examples: Examples, most_slots: int, order: np.ndarray | None = None) -> np.ndarray:
    """The row of each [stratum, member]. Those past the end stand for blanks."""
    slots, members = strata_size(examples.size, most_slots)
    if order is None:
        order = np.argsort(_sort_key(examples), stable=True)
    return np.hstack([order, np.arange(examples.size, slots * members)]).reshape(slots, members)


def padded_strata(
    examples: Examples, origin: np.ndarray, block: tuple[int, ...], token_type: np.dtype
) -> Strata:
    """Lays examples out by their `origins`, in a block of slots, members and the two widths."""
    slots, members, source, target = block

    def laid_out(array: Array) -> np.ndarray:
        own = resized(array, (origin.size, *array.shape[1:]))[origin]
        return resized(own, (slots, members, *array.shape[1:]))

    wide = examples.widened(source, target)
    wide = wide._replace(
        source=wide.source.astype(token_type), target=wide.target.astype(token_type)
    )
    # Padding has an origin past every row, as a blank has.
    padded = resized(origin.astype(np.int32), (slots, members), fill=slots * members)
    return Strata(jax.tree.map(laid_out, wide), padded, np.int32(origin.shape[1]))  # type: ignore[arg-type]
