"""Lexicon-based augmentation: swaps words on both sides, or reweights the examples."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from sgjax.arrays import Array
from sgjax.data.examples import Examples
from sgjax.data.lexicon import Lexicon
from sgjax.prng import hash_bits, shuffled_index

_BALANCING_ROUNDS = 200


class Swaps(NamedTuple):
    """A lexicon's classes as arrays of a fixed shape, which list one class after another."""

    members: Array  # [side, entry]: the input token and the output token.
    entry: Array  # [side, token]: where it is listed, or -1.
    first: Array  # [entry]: where its class starts.
    size: Array  # [entry]: of its class.

    @classmethod
    def of(cls, lexicon: Lexicon, vocabulary: int) -> "Swaps":
        members, entry = np.zeros((2, vocabulary), np.int32), np.full((2, vocabulary), -1, np.int32)
        first, size = np.zeros(vocabulary, np.int32), np.ones(vocabulary, np.uint32)
        start = 0
        for tokens in lexicon.classes:
            own = np.arange(start, start + len(tokens))
            members[:, own] = [tokens, [lexicon.partners[token] for token in tokens]]
            entry[[[0], [1]], members[:, own]] = own
            first[own], size[own] = start, len(tokens)
            start += len(tokens)
        return cls(members, entry, first, size)

    def apply(self, examples: Examples, key: jax.Array) -> Examples:
        """Permutes each class afresh for each example, alike in its input and its output."""
        seeds = hash_bits(jax.random.bits(key, dtype=jnp.uint32), np.arange(examples.size))[:, None]

        def swapped(side: int, tokens: Array) -> jax.Array:
            entry = self.entry[side][tokens]
            first = self.first[entry]
            moved = first + shuffled_index(hash_bits(seeds, first), entry - first, self.size[entry])
            return jnp.where(entry >= 0, self.members[side][moved], tokens)

        source, target = swapped(0, examples.source), swapped(1, examples.target)
        return examples._replace(source=source, target=target)


def balancing_weights(lexicon: Lexicon, train: Examples, vocabulary: int) -> np.ndarray:
    """Returns weights [example], with mean 1, that even out word frequencies in each class.

    This is iterative scaling (Darroch and Ratcliff, 1972), which moves the weights least.
    """
    weights = np.ones(train.size)
    if not lexicon.classes:
        return weights.astype(np.float32)
    members, source = np.concatenate(lexicon.classes), np.asarray(train.source)
    class_of = np.repeat(np.arange(len(lexicon.classes)), list(map(len, lexicon.classes)))
    listed = np.zeros(vocabulary, bool)
    listed[members] = True
    rows, columns = np.nonzero(listed[source])
    entries = (np.ones(len(rows)), (rows, source[rows, columns]))
    uses = sparse.csr_array(entries, shape=(train.size, vocabulary))[:, members]
    most_uses = uses.sum(1).max()
    for _ in range(_BALANCING_ROUNDS):
        frequency = weights @ uses
        wanted = (np.bincount(class_of, frequency) / np.bincount(class_of))[class_of]
        weights *= np.exp(uses @ np.log(wanted / frequency) / most_uses)
        weights /= weights.mean()
    return weights.astype(np.float32)
