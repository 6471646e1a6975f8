"""Draws the training, in-distribution and test commands. Pure, fixed in shape, and mappable.

The held-out value never fills the barred slot in training, and always does at test. The entropy
is that of the values in the other, free, slot. A clause is a value of the barred constituent,
such as a verb, and a *manner*: all else about it.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data.strata import LengthBound
from sgjax.data.vocabulary import PAD
from sgjax.families.entropy.grammar import CONJUNCTIONS, DIRECTIONS, REPETITIONS, Commands, Language
from sgjax.families.entropy.scalings import ID_SIZE, Scaling

CONSTITUENTS = ("verb", "direction", "repetition")
# The order in which the authors' horizontal levels add verbs.
_VERB_ORDER = ("lunge", "squat", "crawl", "sprint", "walk", "run", "look", "jump")


@dataclasses.dataclass(frozen=True)
class Design:
    """All that shapes the splits but the level, the size and the key."""

    language: Language
    scaling_name: str
    barred_slot: str
    constituent: str
    held_out_verb: str

    @functools.cached_property
    def clauses(self) -> np.ndarray:
        """[rank, manner]: the number of each clause. The held-out value has rank 0."""
        verbs = self.language.verbs
        values, preferred = {
            "verb": (verbs, [self.held_out_verb, *_VERB_ORDER]),
            "direction": (list(DIRECTIONS), ["around left"]),
            "repetition": (list(REPETITIONS), ["thrice"]),
        }[self.constituent]
        by_rank = [values.index(v) for v in dict.fromkeys([*preferred, *values]) if v in values]
        numbers = np.arange(math.prod(self.language.shape)).reshape(self.language.shape)
        by_value = np.moveaxis(numbers, CONSTITUENTS.index(self.constituent), 0)
        return by_value.reshape(len(values), -1)[by_rank]

    @property
    def scaling(self) -> Scaling:
        values, manners = self.clauses.shape
        return Scaling(self.scaling_name, values, (values - 1) * manners**2 * len(CONJUNCTIONS))

    @property
    def test_size(self) -> int:
        return self.clauses.shape[1] * self.clauses.size * len(CONJUNCTIONS)

    def draw(
        self, key: jax.Array, entropy: jax.Array | float, train_size: int
    ) -> dict[str, Commands]:
        """Draws the splits "train", "id" and "ood". Only `key` and `entropy` may be traced."""
        values, manners = self.clauses.shape
        total = train_size + ID_SIZE
        counts = self.scaling.counts(entropy, total)
        # List the commands value by value, alternating the conjunctions.
        place = np.arange(total)
        ends = jnp.cumsum(counts)
        free_rank = (place[:, None] >= ends).sum(1)
        conjunction = place % len(CONJUNCTIONS)
        drawn_before = (place - (ends - counts)[free_rank]) // len(CONJUNCTIONS)
        # Each free value and conjunction deals the rest of its commands from its own shuffled deck.
        deck_key, order_key = jax.random.split(key)
        deck_shape = (values - 1, manners, manners)
        cards = jax.random.bits(deck_key, (values, len(CONJUNCTIONS), math.prod(deck_shape)))
        card = jnp.argsort(cards, stable=True)[free_rank, conjunction, drawn_before]
        barred_rank, barred_manner, free_manner = jnp.unravel_index(card, deck_shape)
        columns = jnp.stack([barred_rank + 1, barred_manner, free_rank, free_manner, conjunction])

        held_out = _id_places(total)
        train = jax.random.permutation(order_key, np.delete(place, held_out))
        return {
            "train": self._commands(columns[:, train]),
            "id": self._commands(columns[:, held_out]),
            "ood": self.test_commands(),
        }

    def test_commands(self) -> Commands:
        """Returns every command with the held-out value in the barred slot."""
        values, manners = self.clauses.shape
        columns = np.indices((1, manners, values, manners, len(CONJUNCTIONS))).reshape(5, -1)
        # Without the barrier, XLA spends seconds rendering the test set while it compiles.
        return self._commands(jax.lax.optimization_barrier(jnp.asarray(columns)))

    def free_ranks(self, commands: Commands) -> jax.Array:
        free = commands.second if self.barred_slot == "first" else commands.first
        return jnp.asarray(np.argsort(self.clauses.ravel()) // self.clauses.shape[1])[free]

    def entropy_of(self, ranks: jax.Array, weights: jax.Array | None = None) -> jax.Array:
        """Returns the entropy in bits of ranks [command]."""
        shares = jnp.average(jax.nn.one_hot(ranks, len(self.clauses)), 0, weights)
        return jax.scipy.special.entr(shares).sum() / np.log(2)

    @functools.cache  # noqa: B019
    def length_bounds(self, train_size: int) -> dict[str, LengthBound]:
        """Bounds lengths at every level: no value makes longer clauses than the held-out one."""
        words, actions = ((table != PAD).sum(-1) for table in self.language.clauses)

        def bound(barred: np.ndarray, free: np.ndarray) -> LengthBound:
            source = np.add.outer(words[barred], words[free]).ravel() + 2  # Conjunction and EOS.
            return LengthBound.of(source, np.add.outer(actions[barred], actions[free]).ravel() + 1)

        longest = bound(self.clauses[1:], self.clauses[0])
        anything = bound(self.clauses, self.clauses)
        training = dataclasses.replace(longest, source=anything.source[: len(longest.longer)])
        test = bound(self.clauses[0], self.clauses)
        return {
            "train": training.sample(train_size),
            "id": training.sample(ID_SIZE),
            "ood": test + test,
        }

    def _commands(self, columns: jax.Array) -> Commands:
        """Turns ranks and manners into clauses, and the two slots into the first and second."""
        barred_rank, barred_manner, free_rank, free_manner, conjunction = columns
        clauses = jnp.asarray(self.clauses)
        barred = clauses[barred_rank, barred_manner]
        free = clauses[free_rank, free_manner]
        first, second = (barred, free) if self.barred_slot == "first" else (free, barred)
        return Commands(first, second, conjunction)


def _id_places(total: int) -> np.ndarray:
    """Picks evenly spaced pairs of places, to keep the mix of values and conjunctions."""
    pairs = ID_SIZE // 2
    starts = 2 * ((2 * np.arange(pairs) + 1) * (total // 2) // (2 * pairs))
    return np.concatenate([starts, starts + 1])
