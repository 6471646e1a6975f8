"""Pretrains the tiny base on single operations. It never sees two composed."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data.examples import Tokens
from sgjax.engine.network import NetworkSettings, NetworkTask
from sgjax.engine.settings import setting
from sgjax.families.masking import episodes, society
from sgjax.families.masking.sentences import HEADERS, PHRASINGS, TINY, WORDS, text
from sgjax.families.masking.society import CELLS, VECTORS
from sgjax.families.masking.world import world
from sgjax.hashing import cheap_key
from sgjax.models.language.llama import Llama
from sgjax.models.layers import look_up
from sgjax.models.losses import cross_entropy
from sgjax.models.style import LlamaStyle

_VALIDATION_SIZE = 1024
_NOISE = 0.5  # A society's packets are never exactly a number's embedding.


@dataclasses.dataclass(frozen=True)
class BaseSettings(NetworkSettings):
    world: int = setting(0, "Whose operations it learns.")


def network(settings: Any) -> Llama:
    style = LlamaStyle(feed_forward=2 * settings.width, rope_base=100.0)
    return Llama(len(WORDS), settings.width, settings.layers, settings.heads, style, tied=True)


class BaseTask(NetworkTask[BaseSettings]):
    def data(self, key: jax.Array) -> jax.Array:
        return jax.random.key_data(key)

    def init(self, key: jax.Array) -> Any:
        return network(self.settings).initial(key)

    def loss(self, params: Any, data: Any, step: jax.Array, key: jax.Array) -> jax.Array:
        logits, answers = self._answer(params, key, self.settings.batch_size, "pretrain")
        return cross_entropy(logits, answers).mean()

    def evaluate(self, params: Any, data: Any) -> dict[str, jax.Array]:
        key = jax.random.wrap_key_data(data, impl="threefry2x32")
        logits, answers = self._answer(params, key, _VALIDATION_SIZE, "validation")
        return {"id_accuracy": (logits.argmax(-1) == answers).mean()}

    def _answer(self, params: Any, key: jax.Array, count: int, split: str) -> tuple[Any, Any]:
        """Logits [episode, vector, value] at the packet's columns, and answers [episode, 1].

        Half the time each, the value comes as a noisy packet, and idle slots are hidden.
        """
        setup, words = world(self.settings.world), text(TINY, self.settings.world)
        for_episodes, for_headers, for_coins, for_noise = jax.random.split(cheap_key(key), 4)
        drawn = episodes.draw(for_episodes, setup, count, PHRASINGS[split], deepest=1)
        as_packet, hides = jax.random.bernoulli(for_coins, shape=(2, count, 1))
        sentences = society.slot_sentences(words, drawn, drawn.slots)
        first = jnp.where(as_packet, words.steps[episodes.IDLE, 0], sentences[:, 0])
        sentences = sentences.at[:, 0].set(first)
        headers = jax.random.randint(for_headers, (count, CELLS), 0, len(HEADERS))
        ids, slot_of = society.row(words, headers, sentences)
        idle = (sentences == words.steps[episodes.IDLE, 0]).all(-1)[:, slot_of] & (slot_of >= 0)
        ids = jnp.where(idle & hides, -1, ids)
        table = params["embedding"]["table"]
        labels = table[words.labels]
        noise = labels.std() * jax.random.normal(for_noise, (count, VECTORS, table.shape[1]))
        packet = as_packet[..., None] * (look_up(labels, drawn.value)[:, None] + _NOISE * noise)
        inputs = jnp.hstack([look_up(table, jnp.maximum(ids, 0)), packet])
        real = jnp.hstack([ids >= 0, as_packet.repeat(VECTORS, 1)])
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
        return states[:, -VECTORS:] @ labels.T, episodes.running_values(setup, drawn)[:, -1:]
