"""Pretrains the tiny base on single operations. It never sees two composed."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import PyTree
from sgjax.config.built_in import built_in
from sgjax.config.settings import setting
from sgjax.data.examples import Tokens
from sgjax.engine.optim import NetworkSettings, NetworkTask
from sgjax.families.masking import episodes, society
from sgjax.families.masking.sentences import HEADERS, PHRASINGS, TINY, WORDS, Text, text
from sgjax.families.masking.settings import ARMS
from sgjax.families.masking.society import CELLS, PLAIN, VECTORS, Rules
from sgjax.families.masking.world import MODULUS, OPERATIONS, World, world
from sgjax.models.language.llama import Llama
from sgjax.models.layers import look_up
from sgjax.models.losses import cross_entropy
from sgjax.models.style import LlamaStyle
from sgjax.prng import cheap_key

_VALIDATION_SIZE = 1024
_NOISE = 0.5  # A society's packets are never exactly a number's embedding.
_IDLE_SHARE = 0.25


@built_in
@dataclasses.dataclass(frozen=True)
class BaseSettings(NetworkSettings):
    world: int = setting(0, "Whose operations it learns.")
    pretrain_for: str = setting("every_arm", "Whose job it learns.")


class Batch(NamedTuple):
    ids: jax.Array  # [episode, column], with -1 where the cell reads nothing.
    packet: jax.Array  # [episode, vector]: the numbers that it holds.
    hears: jax.Array  # [episode, 1]: whether there is a packet.
    answers: jax.Array  # [episode, vector]


def network(settings: Any) -> Llama:
    style = LlamaStyle(feed_forward=2 * settings.width, rope_base=100.0)
    return Llama(len(WORDS), settings.width, settings.layers, settings.heads, style, tied=True)


@built_in
class BaseTask(NetworkTask[BaseSettings]):
    def data(self, key: jax.Array) -> jax.Array:
        return jax.random.key_data(key)

    def init(self, key: jax.Array) -> PyTree:
        return network(self.settings).initial(key)

    def loss(self, params: PyTree, data: jax.Array, step: jax.Array, key: jax.Array) -> jax.Array:
        logits, answers = self._answer(params, key, self.settings.batch_size, "pretrain")
        return cross_entropy(logits, answers).mean()

    def evaluate(self, params: PyTree, data: jax.Array) -> dict[str, jax.Array]:
        key = jax.random.wrap_key_data(data, impl="threefry2x32")
        logits, answers = self._answer(params, key, _VALIDATION_SIZE, "validation")
        return {"id_accuracy": (logits.argmax(-1) == answers).mean()}

    def _answer(
        self, params: PyTree, key: jax.Array, count: int, split: str
    ) -> tuple[jax.Array, jax.Array]:
        """Returns logits [episode, vector, value] at the packet's columns, and the answers."""
        setup, words = world(self.settings.world), text(TINY, self.settings.world)
        *keys, for_noise = jax.random.split(cheap_key(key), 4)
        draw = _for_restricted if self.settings.pretrain_for == "restricted" else for_every_arm
        ids, numbers, hears, answers = draw(keys, setup, words, count, PHRASINGS[split])
        table = params["embedding"]["table"]
        labels = table[words.labels]
        noise = labels.std() * jax.random.normal(for_noise, (count, VECTORS, table.shape[1]))
        packet = hears[..., None] * (look_up(labels, numbers) + _NOISE * noise)
        inputs = jnp.hstack([look_up(table, jnp.maximum(ids, 0)), packet])
        real = jnp.hstack([ids >= 0, hears.repeat(VECTORS, 1)])
        visible = real[:, None] & np.tri(real.shape[1], dtype=bool)
        states: Any = network(self.settings).apply(
            {"params": params},
            Tokens.one_per_row(1 * real),
            None,
            0,
            inputs,
            visible,
            method="states",
        )
        return states[:, -VECTORS:] @ labels.T, answers


def for_every_arm(
    keys: list[jax.Array], setup: World, words: Text, count: int, phrasings: range
) -> Batch:
    """Draws one cell's job in a random arm: its own slot's step, on the value in the packet.

    The slots are unrelated. Where neither mask nor header says which is the cell's own, the
    packet's first vector does, and the cell counts it on.
    """
    for_arm, for_own, for_values = jax.random.split(keys[0], 3)
    # To one cell, a shuffled arm looks like a marked one.
    arms = [arm for arm in ARMS if "shuffled" not in arm]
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


def _for_restricted(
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
