"""What the tiny base is pretrained on. No lesson composes two operations."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data.vocabulary import PAD
from sgjax.families.masking import episodes, society
from sgjax.families.masking.sentences import HEADERS, Text
from sgjax.families.masking.settings import ARMS
from sgjax.families.masking.society import CELLS, PLAIN, VECTORS, Rules
from sgjax.families.masking.world import MODULUS, OPERATIONS, World

_IDLE_SHARE = 0.25
_WORKED_EXAMPLES = 3  # They make a text about as long as a society's.


class Batch(NamedTuple):
    ids: jax.Array  # [episode, column], with -1 where the cell reads nothing.
    packet: jax.Array  # [episode, vector]: the numbers that it holds.
    hears: jax.Array  # [episode, 1]: whether there is a packet.
    answers: jax.Array  # [episode, vector]


def running_text(
    key: jax.Array, setup: World, words: Text, count: int, phrasings: range
) -> jax.Array:
    """Draws ids [text, column] of unrelated worked examples, padded on the right.

    Each has a value and a step in either order, the question and the answer. A marker or the
    filler opens it at random, so that those words are known and mean nothing.
    """
    openers = jnp.append(words.headers[:, 0], words.filler)
    ranges = [(0, MODULUS), (0, OPERATIONS + 1), (phrasings.start, phrasings.stop)]
    low, high = np.array([*ranges, (0, len(openers)), (0, 2)]).T[..., None]
    size = count * _WORKED_EXAMPLES
    value, operation, worded, opener, step_first = jax.random.randint(key, (5, size), low, high)
    start = jnp.asarray(words.starts)[value]
    step = jnp.asarray(words.steps)[operation, worded]
    parts = [
        openers[opener, None],
        jnp.where(step_first[:, None], jnp.hstack([step, start]), jnp.hstack([start, step])),
        jnp.tile(words.question, (size, 1)),
        jnp.asarray(words.labels)[episodes.applied(setup, operation, value), None],
    ]
    ids = jnp.hstack(parts).reshape(count, -1)
    ids = jnp.take_along_axis(ids, jnp.argsort(ids < 0, stable=True), 1)
    longest = ids.shape[1] - _WORKED_EXAMPLES * (words.starts < 0).sum(1).min()
    return jnp.where(ids < 0, PAD, ids)[:, :longest]


def for_arms(
    arms: Sequence[str],
    keys: list[jax.Array],
    setup: World,
    words: Text,
    count: int,
    phrasings: range,
) -> Batch:
    """Draws one cell's job in one of the arms: its own slot's step, on the value in the packet.

    The slots are unrelated. Where neither mask nor header says which is the cell's own, the
    packet's first vector does, and the cell counts it on.
    """
    for_arm, for_own, for_values = jax.random.split(keys[0], 3)
    arm = jax.random.randint(for_arm, (count, 1), 0, len(arms))
    rules = Rules(*(jnp.array(flags)[arm] for flags in zip(*map(Rules.of, arms), strict=True)))
    plain = jnp.array([ARMS[name] == "plain" for name in arms])[arm]
    own = jax.random.randint(for_own, (count,), 0, CELLS)
    start, incoming = jax.random.randint(for_values, (2, count), 0, MODULUS)
    shares = np.append([(1 - _IDLE_SHARE) / OPERATIONS] * OPERATIONS, _IDLE_SHARE)
    steps = jax.random.choice(keys[1], len(shares), (count, episodes.STEPS), p=shares)
    worded = jax.random.randint(keys[2], steps.shape, phrasings.start, phrasings.stop)
    drawn = episodes.Episodes(start, steps, worded, jnp.tile(episodes.IN_ORDER, (count, 1)))
    sentences = society.slot_sentences(words, drawn, drawn.slots)
    headers, sentences = society.marked(words, sentences, own, rules.neutral)
    ids, slot_of = society.row(words, jnp.where(plain, PLAIN, headers), sentences)
    job = drawn._replace(
        value=jnp.where(own == 0, start, incoming),
        operations=jnp.where(drawn.slots == own[:, None], steps, episodes.IDLE),
    )
    result = episodes.running_values(setup, job)[:, -1]
    unmarked = plain & ~rules.restricted & ~rules.centralized
    return Batch(
        jnp.where(rules.readable(slot_of, own), ids, -1),
        jnp.column_stack([jnp.where(unmarked[:, 0], own, incoming), incoming]),
        own[:, None] > 0,
        jnp.column_stack([jnp.where(unmarked[:, 0], own + 1, result), result]),
    )


# To one cell, a shuffled arm looks like a marked one.
for_every_arm = functools.partial(for_arms, [arm for arm in ARMS if "shuffled" not in arm])
for_marked_arms = functools.partial(for_arms, [arm for arm in ARMS if "marked" in arm])


def for_restricted(
    keys: list[jax.Array], setup: World, words: Text, count: int, phrasings: range
) -> Batch:
    """Draws episodes of at most one step, under random headers.

    Half the time each, the value comes as a packet, and idle slots are hidden.
    """
    for_episodes, for_headers, for_coins = keys
    drawn = episodes.draw(for_episodes, setup, count, phrasings, deepest=1)
    as_packet, hides = jax.random.bernoulli(for_coins, shape=(2, count, 1))
    sentences = society.slot_sentences(words, drawn, drawn.slots)
    first = jnp.where(as_packet, words.steps[episodes.IDLE, 0], sentences[:, 0])
    sentences = sentences.at[:, 0].set(first)
    headers = jax.random.randint(for_headers, (count, CELLS), 0, len(HEADERS))
    ids, slot_of = society.row(words, headers, sentences)
    idle = (sentences == words.steps[episodes.IDLE, 0]).all(-1)[:, slot_of] & (slot_of >= 0)
    return Batch(
        jnp.where(idle & hides, -1, ids),
        jnp.repeat(drawn.value[:, None], VECTORS, 1),
        as_packet,
        episodes.running_values(setup, drawn)[:, -1:].repeat(VECTORS, 1),
    )
