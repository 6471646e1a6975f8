"""Pure, fixed-shape generators of each language's words and prompts. Every draw is uniform."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.families.rules.languages import BRACKETS, CLOSE_ROUND, OPEN_ROUND, OPEN_SQUARE, A, B, C

BLOCKS = {"L3": 2, "L5": 3}  # These have one word of each length, made of so many equal blocks.
_PROMPT_LENGTH = 8
_DRAWN_PROMPTS = 128
_BRACKET_PROMPTS = 32


def draw(language: str, key: jax.Array, count: int, max_length: int) -> jax.Array:
    """Draws words [count, max_length], padded with PAD. L3 and L5 give their words by length."""
    column = jnp.arange(max_length)
    if language in BLOCKS:
        block = column // jnp.arange(1, count + 1)[:, None]
        return jnp.where(block < BLOCKS[language], A + block, PAD)
    for_length, for_rest = jax.random.split(key)
    if language in BRACKETS:
        budget = 2 * jax.random.randint(for_length, (count,), 1, max_length // 2 + 1)
        return _brackets(for_rest, budget, max_length, crossing=language == "L6")
    for_pairs, for_order = jax.random.split(for_rest)
    length = jax.random.randint(for_length, (count, 1), 1, max_length + 1)
    a_count = 2 * jax.random.randint(for_pairs, (count, 1), 0, (length - 1) // 2 + 1)
    word = jnp.where(column < length - a_count, B, jnp.where(column < length, A, PAD))
    if language == "L2":
        return word
    # The first b and the padding sort to their own places, and the rest anywhere between.
    order = jax.random.uniform(for_order, word.shape) - (column == 0) + (column >= length)
    return jax.lax.sort((order, word), num_keys=1)[1]


def rows(words: jax.Array) -> jax.Array:
    """Returns [count, max_length + 2]: BOS, the word, EOS and padding."""
    padded = jnp.pad(words, ((0, 0), (1, 1)), constant_values=PAD).at[:, 0].set(BOS)
    return jnp.where((padded == PAD).cumsum(1) == 1, EOS, padded).astype(jnp.int8)


def prompts(language: str, key: jax.Array) -> dict[str, Array]:
    """Returns the "id" and "ood" prompts [count, length], without BOS."""
    if language in BRACKETS:
        # 16 in 27 draws reach the full length, so eight times as many always suffice.
        draws = _brackets(key, jnp.full(8 * _BRACKET_PROMPTS, 6), 6, crossing=False)
        tails = draws[jnp.argsort(draws[:, -1] == PAD)[:_BRACKET_PROMPTS]]
        heads = {"id": [OPEN_ROUND, OPEN_SQUARE], "ood": [CLOSE_ROUND, OPEN_SQUARE]}
        return {s: jnp.hstack([np.tile(head, (len(tails), 1)), tails]) for s, head in heads.items()}
    if language == "L2":
        column = jnp.arange(_PROMPT_LENGTH)
        keys = jax.random.split(key)
        most = {"id": _PROMPT_LENGTH - 1, "ood": _PROMPT_LENGTH - 2}
        b_count = {
            split: jax.random.randint(own, (_DRAWN_PROMPTS, 1), 1, most[split] + 1)
            for split, own in zip(most, keys, strict=True)
        }
        return {
            "id": jnp.where(column < b_count["id"], B, A),
            "ood": jnp.where((column > 0) & (column <= b_count["ood"]), B, A),
        }
    every = all_strings((A, B, C), 5) if language == "L5" else all_strings((A, B), _PROMPT_LENGTH)
    if language == "L1":
        familiar = every[:, 0] == B
    else:
        block = np.arange(every.shape[1]) // np.arange(1, every.shape[1] + 1)[:, None]
        starts = (A + block)[block[:, -1] < BLOCKS[language]]
        familiar = (every[:, None] == starts).all(-1).any(-1)
    return {"id": every[familiar], "ood": every[~familiar]}


def all_strings(symbols: tuple[int, ...], length: int) -> np.ndarray:
    """Lists all strings of this length, in alphabetical order."""
    return np.array(list(itertools.product(symbols, repeat=length)), np.int32)


def _brackets(key: jax.Array, budget: jax.Array, columns: int, crossing: bool) -> jax.Array:
    """Draws a word for each even budget. Without crossing, it ends as its first bracket closes."""
    count = len(budget)
    kinds = jnp.arange(2)
    places = jnp.arange(columns)

    def step(
        state: tuple[jax.Array, jax.Array], inputs: tuple[jax.Array, jax.Array]
    ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        stack, open_counts = state
        column, noise = inputs
        depth = open_counts.sum(1)
        top = (stack * (places == depth[:, None] - 1)).sum(1)
        may_close = (open_counts > 0) & (crossing | (kinds == top[:, None]))
        may_open = (column + depth < budget) & (crossing | (column == 0) | (depth > 0))
        allowed = jnp.stack([may_open, may_close[:, 0], may_open, may_close[:, 1]], 1)
        choice = jnp.where(allowed, noise, -1).argmax(1)
        goes_on = allowed.any(1)
        kind, closes = jnp.divmod(choice, 2)
        stack = jnp.where(places == depth[:, None], kind[:, None], stack)
        open_counts += (goes_on * (1 - 2 * closes))[:, None] * (kinds == kind[:, None])
        return (stack, open_counts), jnp.where(goes_on, OPEN_ROUND + choice, PAD)

    start = jnp.zeros((count, columns), jnp.int32), jnp.zeros((count, 2), jnp.int32)
    return jax.lax.scan(step, start, (places, jax.random.uniform(key, (columns, count, 4))))[1].T
