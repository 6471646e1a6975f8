"""The language: two clauses joined by `and` or `after`, and the actions that they mean.

A clause is a verb and one of 21 manners (7 directions × 3 repetitions, counting none).
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data.examples import Examples, lengths
from sgjax.data.strata import LengthBound
from sgjax.data.vocabulary import EOS, PAD, Vocabulary

VERBS = ("look", "jump", "run", "walk", "sprint", "crawl", "squat", "lunge")
CONJUNCTIONS = ("and", "after")
_DIRECTIONS = {  # V stands for the verb's action.
    "": "V",
    "left": "LTURN V",
    "right": "RTURN V",
    "opposite left": "LTURN LTURN V",
    "opposite right": "RTURN RTURN V",
    "around left": "LTURN V " * 4,
    "around right": "RTURN V " * 4,
}
_REPETITIONS = {"": 1, "twice": 2, "thrice": 3}
MANNERS = len(_DIRECTIONS) * len(_REPETITIONS)

VOCABULARY = Vocabulary(
    [
        *VERBS,
        *" ".join([*_DIRECTIONS, *_REPETITIONS, *CONJUNCTIONS]).split(),
        *map(str.upper, VERBS),
        "LTURN",
        "RTURN",
    ]
)


class Commands(NamedTuple):
    """Commands as indices [command]. First and second are in order of execution, not of writing."""

    first_verb: jax.Array
    first_manner: jax.Array
    second_verb: jax.Array
    second_manner: jax.Array
    conjunction: jax.Array


def render(commands: Commands) -> Examples:
    """The words [command, 10] and actions [command, 49] of the commands."""
    words, actions = map(jnp.asarray, _clauses())
    first = (commands.first_verb, commands.first_manner)
    second = (commands.second_verb, commands.second_manner)
    reverse = (commands.conjunction == CONJUNCTIONS.index("after"))[:, None]
    opening = jnp.where(reverse, words[second], words[first])
    closing = jnp.where(reverse, words[first], words[second])
    conjunction = jnp.array(VOCABULARY.encode(CONJUNCTIONS), jnp.uint8)[commands.conjunction, None]
    end = jnp.full_like(conjunction, EOS)
    return Examples(
        source=_join(opening, jnp.hstack([conjunction, _join(closing, end)])),
        target=_join(actions[first], _join(actions[second], end)),
    )


def first_clause_actions(commands: Commands) -> jax.Array:
    """How many actions [command] the clause that is executed first has."""
    return lengths(jnp.asarray(_clauses()[1])[commands.first_verb, commands.first_manner])


@functools.cache
def length_bound(size: int | None = None) -> LengthBound:
    """The bound for `size` commands with random manners, or for each pair of manners once."""
    if size is not None:
        return length_bound().sample(size)
    words, actions = ((table[0] != PAD).sum(-1) for table in _clauses())
    source = np.add.outer(words, words).ravel() + 2  # The conjunction and EOS.
    return LengthBound.of(source, np.add.outer(actions, actions).ravel() + 1)


def _join(head: jax.Array, tail: jax.Array) -> jax.Array:
    """Joins padded sequences [n, a] and [n, b] without a gap, into [n, a + b]."""
    head_width, tail_width = head.shape[1], tail.shape[1]
    columns = np.arange(head_width + tail_width)
    head_length = lengths(head)[:, None]
    index = jnp.where(columns < head_length, columns, columns - head_length + head_width)
    return jnp.take_along_axis(jnp.hstack([head, tail]), index, 1, mode="fill", fill_value=PAD)


@functools.cache
def _clauses() -> tuple[np.ndarray, np.ndarray]:
    """The words [verb, manner, 4] and actions [verb, manner, 24] of every clause."""
    words, actions = [], []
    for verb, direction, repetition in itertools.product(VERBS, _DIRECTIONS, _REPETITIONS):
        words.append(f"{verb} {direction} {repetition}".split())
        once = [verb.upper() if step == "V" else step for step in _DIRECTIONS[direction].split()]
        actions.append(once * _REPETITIONS[repetition])

    def table(clauses: list[list[str]]) -> np.ndarray:
        width = max(map(len, clauses))
        rows = [VOCABULARY.encode(clause) + [PAD] * (width - len(clause)) for clause in clauses]
        return np.array(rows, np.uint8).reshape(len(VERBS), MANNERS, width)

    return table(words), table(actions)
