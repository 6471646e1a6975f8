"""Batches whose size in tokens is bounded in advance, so that packing never loses an example.

The examples are sorted by length and cut into as many equal strata as a batch has slots.
A batch takes one example from each stratum, so slot i needs room only for stratum i's longest.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array
from sgjax.data.batches import epoch_order
from sgjax.data.examples import Examples, lengths
from sgjax.prng import hash_bits, stream_id

# The chance, for each length, that a random sample has more long examples than we allow for.
_OVERFLOW_CHANCE = 1e-9

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False)
class LengthBound:
    """What is known about the lengths of a set of examples before it is drawn.

    Attributes:
        longer: At most `longer[n]` targets have more than n tokens.
        source: No example with a target of up to n tokens has a source longer than `source[n]`.
    """

    size: int
    longer: np.ndarray
    source: np.ndarray

    @classmethod
    def of(cls, source_lengths: np.ndarray, target_lengths: np.ndarray) -> Self:
        """Returns the exact bound of known examples."""
        counts = np.bincount(target_lengths)
        source = np.zeros_like(counts)
        np.maximum.at(source, target_lengths, source_lengths)
        size = len(target_lengths)
        return cls(size, size - counts.cumsum(), np.maximum.accumulate(source))

    @classmethod
    def at_most(cls, size: int, source: int, target: int) -> Self:
        """Bounds `size` examples with up to so many tokens on each side, EOS included."""
        return cls.of(np.full(size, source), np.full(size, target))

    def sample(self, size: int) -> Self:
        """Bounds `size` random draws from examples with these exact lengths.

        This is Chernoff's, which also holds without replacement (Hoeffding, 1963).
        """
        shares = np.arange(1, size + 1) / size

        def most(chance: float) -> int:
            if chance in (0, 1):
                return int(chance * size)
            rest = np.maximum(1 - shares, 1e-300)
            divergence = shares * np.log(shares / chance) + rest * np.log(rest / (1 - chance))
            possible = (shares <= chance) | (size * divergence < -math.log(_OVERFLOW_CHANCE))
            return int(possible.sum())

        longer = np.array([most(count / self.size) for count in self.longer])
        return dataclasses.replace(self, size=size, longer=longer)

    def __add__(self, other: "LengthBound") -> "LengthBound":
        """Returns the bound of both sets together."""
        width = max(len(self.longer), len(other.longer))

        def extended(values: np.ndarray) -> np.ndarray:
            return np.pad(values, (0, width - len(values)), mode="edge")

        return LengthBound(
            self.size + other.size,
            extended(self.longer) + extended(other.longer),
            np.maximum(extended(self.source), extended(other.source)),
        )

    def slot_lengths(self, slots: int) -> tuple[tuple[int, int], ...]:
        """Returns each slot's source and target length. Strata of blanks get no slot."""
        ranks = range(0, self.size, math.ceil(self.size / slots))
        targets = [int(np.argmax(self.longer <= rank)) for rank in ranks]
        return tuple((int(self.source[target]), target) for target in targets)


class Strata(NamedTuple):
    """Examples, longest first. Blanks fill up the last stratum, so none is left over.

    Attributes:
        examples: [stratum, member, token]
        origin: [stratum, member], the row before sorting; past the end for a blank.
        own_members: How many of each stratum's members are the run's, if the rest are padding.
    """

    examples: Examples
    origin: Array
    own_members: Array | None = None

    @property
    def members(self) -> Array | int:
        return self.origin.shape[1] if self.own_members is None else self.own_members

    def training_batch(self, key: jax.Array, step: jax.Array) -> Examples:
        """Takes one member of each stratum. An epoch shows each once, shuffled by `key`."""
        return self._members(self._epoch_order(key, step)[1])

    def running_weights(self, weights: Array) -> jax.Array:
        """Returns cumulative sums [stratum, member] of weights [example], for `weighted_batch`."""
        return jnp.asarray(weights).at[self.origin].get(mode="fill", fill_value=0).cumsum(1)

    def weighted_batch(self, key: jax.Array, step: jax.Array, running: Array) -> Examples:
        """Takes one member of each stratum, with probability proportional to its weight.

        Strata differ in total weight, so their losses must be weighted by `running[:, -1]`.
        """
        seeds, members = self._epoch_order(key, step)
        offsets = (hash_bits(seeds, stream_id("offset")) >> 8) / 2**24
        marks = (members + offsets) / self.members * running[:, -1]
        chosen = jax.vmap(functools.partial(jnp.searchsorted, side="right"))(running, marks)
        return self._members(jnp.minimum(chosen, self.members - 1))

    def _epoch_order(self, key: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns each stratum's shuffle seed in this epoch, and its member at this step."""
        return epoch_order(key, step, self.members, streams=len(self.origin))

    def _members(self, chosen: jax.Array) -> Examples:
        return jax.tree.map(lambda tokens: tokens[np.arange(len(chosen)), chosen], self.examples)

    def all_batches(self) -> Examples:
        """Returns every example once, as [batch, slot, token]."""
        return jax.tree.map(lambda tokens: tokens.swapaxes(0, 1), self.examples)

    def map_batches(self, function: Callable[[Examples], T]) -> T:
        """Stacks the results for `all_batches`. Batches of padding are skipped, and get zeros."""
        batches = self.all_batches()
        if self.own_members is None:
            return jax.lax.map(function, batches)
        once = jax.jit(function)  # So that it is traced once.

        def add(index: jax.Array, results: T) -> T:
            new = once(batches.take(index))
            return jax.tree.map(lambda every, one: every.at[index].set(one), results, new)

        zeros = jax.tree.map(
            lambda one: jnp.zeros((batches.size, *one.shape), one.dtype),
            once.eval_shape(batches.take(0)),
        )
        return jax.lax.fori_loop(0, self.own_members, add, zeros)

    def in_original_order(self, values: jax.Array) -> jax.Array:
        """Turns values [batch, slot] of `all_batches` into values [example], blanks last."""
        restored = jnp.zeros(self.origin.size, values.dtype)
        return restored.at[self.origin.T].set(values, unique_indices=True)


def stratify(examples: Examples, slots: int) -> Strata:
    """Sorts examples by their targets' lengths, which is what a LengthBound bounds."""
    members = math.ceil(examples.size / slots)
    blanks = -examples.size % members
    filled = jax.tree.map(
        lambda array: jnp.pad(array, [(0, blanks)] + [(0, 0)] * (array.ndim - 1)), examples
    )
    origin = jnp.argsort(-lengths(filled.target), stable=True).reshape(-1, members)
    return Strata(filled.take(origin), origin)
