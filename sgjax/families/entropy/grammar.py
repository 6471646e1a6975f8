"""The language: two clauses joined by `and` or `after`, and the actions that they mean.

A clause is a verb, one of 7 directions and one of 3 repetitions, counting none.
"""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data.examples import Examples, lengths
from sgjax.data.vocabulary import EOS, PAD, Vocabulary

VERBS = ("look", "jump", "run", "walk", "sprint", "crawl", "squat", "lunge")
CONJUNCTIONS = ("and", "after")
DIRECTIONS = {  # V stands for the verb's action.
    "": "V",
    "left": "LTURN V",
    "right": "RTURN V",
    "opposite left": "LTURN LTURN V",
    "opposite right": "RTURN RTURN V",
    "around left": "LTURN V " * 4,
    "around right": "RTURN V " * 4,
}
REPETITIONS = {"": 1, "twice": 2, "thrice": 3}


class Commands(NamedTuple):
    """Commands as indices [command]. First and second are in order of execution, not of writing."""

    first: jax.Array
    second: jax.Array
    conjunction: jax.Array


@dataclasses.dataclass(frozen=True)
class Language:
    """Clauses are numbered by verb, then direction, then repetition."""

    num_verbs: int = len(VERBS)

    @property
    def verbs(self) -> list[str]:
        more = (f"verb{number}" for number in range(len(VERBS) + 1, self.num_verbs + 1))
        return [*VERBS[: self.num_verbs], *more]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.num_verbs, len(DIRECTIONS), len(REPETITIONS)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        others = " ".join([*DIRECTIONS, *REPETITIONS, *CONJUNCTIONS]).split()
        return Vocabulary([*self.verbs, *others, *map(str.upper, self.verbs), "LTURN", "RTURN"])

    @functools.cached_property
    def clauses(self) -> tuple[np.ndarray, np.ndarray]:
        """The words [clause, 4] and actions [clause, 24] of every clause."""
        words = []
        actions = []
        for verb, direction, repetition in itertools.product(self.verbs, DIRECTIONS, REPETITIONS):
            words.append(f"{verb} {direction} {repetition}".split())
            once = [verb.upper() if step == "V" else step for step in DIRECTIONS[direction].split()]
            actions.append(once * REPETITIONS[repetition])

        def table(clauses: list[list[str]]) -> np.ndarray:
            width = max(map(len, clauses))
            rows = [self.vocabulary.encode(row) + [PAD] * (width - len(row)) for row in clauses]
            return np.array(rows, np.uint8)

        return table(words), table(actions)

    def render(self, commands: Commands) -> Examples:
        """Returns the words [command, 10] and actions [command, 49] of the commands."""
        words, actions = map(jnp.asarray, self.clauses)
        first, second, joint = commands
        reverse = (joint == CONJUNCTIONS.index("after"))[:, None]
        opening = jnp.where(reverse, words[second], words[first])
        closing = jnp.where(reverse, words[first], words[second])
        conjunction = jnp.array(self.vocabulary.encode(CONJUNCTIONS), jnp.uint8)[joint, None]
        end = jnp.full_like(conjunction, EOS)
        return Examples(
            source=_join(opening, jnp.hstack([conjunction, _join(closing, end)])),
            target=_join(actions[first], _join(actions[second], end)),
        )

    def actions_in(self, clauses: jax.Array) -> jax.Array:
        return jnp.asarray(lengths(self.clauses[1]))[clauses]


def _join(head: jax.Array, tail: jax.Array) -> jax.Array:
    """Joins padded sequences [n, a] and [n, b] without a gap, into [n, a + b]."""
    head_width = head.shape[1]
    tail_width = tail.shape[1]
    columns = np.arange(head_width + tail_width)
    head_length = lengths(head)[:, None]
    index = jnp.where(columns < head_length, columns, columns - head_length + head_width)
    return jnp.take_along_axis(jnp.hstack([head, tail]), index, 1, mode="fill", fill_value=PAD)
