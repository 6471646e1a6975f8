"""Draws the training, in-distribution and test commands. Pure, fixed in shape, and mappable.

The held-out verb never fills the barred slot in training, and always does at test. The entropy
is that of the verbs in the other, free, slot.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.families.entropy.grammar import CONJUNCTIONS, MANNERS, VERBS, Commands
from sgjax.families.entropy.scalings import ID_SIZE, verb_counts

_BARRED_VERBS = len(VERBS) - 1
_TEST_SHAPE = (MANNERS, len(VERBS), MANNERS, len(CONJUNCTIONS))
TEST_SIZE = math.prod(_TEST_SHAPE)


def draw(
    key: jax.Array, entropy: jax.Array | float, scaling: str, train_size: int, held_out_verb: str
) -> dict[str, Commands]:
    """The splits "train", "id" and "ood". Only `key` and `entropy` may be traced."""
    total = train_size + ID_SIZE
    counts = verb_counts(scaling, entropy, total)
    # List the commands verb by verb, alternating the conjunctions.
    place = np.arange(total)
    ends = jnp.cumsum(counts)
    free_rank = (place[:, None] >= ends).sum(1)
    conjunction = place % len(CONJUNCTIONS)
    drawn_before = (place - (ends - counts)[free_rank]) // len(CONJUNCTIONS)
    # Each free verb and conjunction deals the rest of its commands from its own shuffled deck.
    deck_key, order_key = jax.random.split(key)
    deck_shape = (_BARRED_VERBS, MANNERS, MANNERS)
    cards = jax.random.bits(deck_key, (len(VERBS), len(CONJUNCTIONS), math.prod(deck_shape)))
    card = jnp.argsort(cards, stable=True)[free_rank, conjunction, drawn_before]
    barred_rank, barred_manner, free_manner = jnp.unravel_index(card, deck_shape)
    columns = jnp.stack([barred_rank + 1, barred_manner, free_rank, free_manner, conjunction])

    held_out = _id_places(total)
    train = jax.random.permutation(order_key, np.delete(place, held_out))
    return {
        "train": _commands(columns[:, train], scaling, held_out_verb),
        "id": _commands(columns[:, held_out], scaling, held_out_verb),
        "ood": test_commands(scaling, held_out_verb),
    }


def test_commands(scaling: str, held_out_verb: str) -> Commands:
    """Every command with the held-out verb in the barred slot."""
    columns = np.vstack([np.zeros(TEST_SIZE, int), np.indices(_TEST_SHAPE).reshape(4, -1)])
    return _commands(jnp.asarray(columns), scaling, held_out_verb)


def free_verbs(commands: Commands, scaling: str) -> jax.Array:
    return commands.second_verb if scaling == "vertical" else commands.first_verb


def entropy_of(verbs: jax.Array) -> jax.Array:
    """The entropy in bits of verb indices [command]."""
    shares = jax.nn.one_hot(verbs, len(VERBS)).mean(0)
    return jax.scipy.special.entr(shares).sum() / np.log(2)


def _id_places(total: int) -> np.ndarray:
    """Evenly spaced pairs of places, so that both parts keep the mix of verbs and conjunctions."""
    pairs = ID_SIZE // 2
    starts = 2 * ((2 * np.arange(pairs) + 1) * (total // 2) // (2 * pairs))
    return np.concatenate([starts, starts + 1])


def _commands(columns: jax.Array, scaling: str, held_out_verb: str) -> Commands:
    """Turns verb ranks into verbs, and the barred and free slots into the first and second."""
    # Horizontal levels add verbs in the authors' order: lunge, squat, crawl, ..., look, jump.
    order = ("lunge", "squat", "crawl", "sprint", "walk", "run", "look", "jump")
    by_rank = [held_out_verb, *(verb for verb in order if verb != held_out_verb)]
    verbs = jnp.array([VERBS.index(verb) for verb in by_rank])
    barred_rank, barred_manner, free_rank, free_manner, conjunction = columns
    barred, free = (verbs[barred_rank], barred_manner), (verbs[free_rank], free_manner)
    first, second = (barred, free) if scaling == "vertical" else (free, barred)
    return Commands(*first, *second, conjunction)
