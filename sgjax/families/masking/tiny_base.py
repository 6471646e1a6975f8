"""Pretrains the tiny base on single operations. It never sees two composed."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import PyTree
from sgjax.config.built_in import built_in
from sgjax.config.settings import setting
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import PAD
from sgjax.engine.optim import NetworkSettings, NetworkTask
from sgjax.families.masking import lessons
from sgjax.families.masking.sentences import PHRASINGS, TINY, WORDS, text
from sgjax.families.masking.society import VECTORS
from sgjax.families.masking.world import world
from sgjax.kernels.losses import cross_entropy
from sgjax.models.language.transformer import CausalTransformer
from sgjax.models.layers import look_up
from sgjax.models.style import LlamaStyle
from sgjax.prng import cheap_key

_VALIDATION_SIZE = 1024
_NOISE = 0.5  # A society's packets are never exactly a number's embedding.
_LESSONS: dict[str, Callable[..., lessons.Batch]] = {
    "every_arm": lessons.for_every_arm,
    "marked_arms": lessons.for_marked_arms,
    "restricted": lessons.for_restricted,
}


@built_in
@dataclasses.dataclass(frozen=True)
class BaseSettings(NetworkSettings):
    world: int = setting(0, "Whose operations it learns.")
    pretrain_for: str = setting("no_arm", "Whose job it learns.")


class _Predicted(NamedTuple):
    logits: jax.Array  # [text, column, class]
    labels: jax.Array  # [text, column], as are the masks. None is everywhere.
    taught: jax.Array | None = None
    asked: jax.Array | None = None


def network(settings: Any) -> CausalTransformer:
    style = LlamaStyle(feed_forward=2 * settings.width, rope_base=100.0)
    return CausalTransformer(
        len(WORDS), settings.width, settings.layers, settings.heads, style, tied=True
    )


@built_in
class BaseTask(NetworkTask[BaseSettings]):
    def data(self, key: jax.Array) -> jax.Array:
        return jax.random.key_data(key)

    def init(self, key: jax.Array) -> PyTree:
        return network(self.settings).initial(key)

    def loss(self, params: PyTree, data: jax.Array, step: jax.Array, key: jax.Array) -> jax.Array:
        logits, labels, taught, _ = self._predict(params, key, self.settings.batch_size, "pretrain")
        return cross_entropy(logits, labels).mean(where=taught)

    def evaluate(self, params: PyTree, data: jax.Array) -> dict[str, jax.Array]:
        key = jax.random.wrap_key_data(data, impl="threefry2x32")
        logits, labels, _, asked = self._predict(params, key, _VALIDATION_SIZE, "validation")
        return {"id_accuracy": (logits.argmax(-1) == labels).mean(where=asked)}

    def _predict(self, params: PyTree, key: jax.Array, count: int, split: str) -> _Predicted:
        predict = self._next_words if self.settings.pretrain_for == "no_arm" else self._answer
        return predict(params, key, count, split)

    def _answer(self, params: PyTree, key: jax.Array, count: int, split: str) -> _Predicted:
        """Predicts the value at each of the packet's columns."""
        setup = world(self.settings.world)
        words = text(TINY, self.settings.world)
        *keys, for_noise = jax.random.split(cheap_key(key), 4)
        draw = _LESSONS[self.settings.pretrain_for]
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
            inputs=inputs,
            visible=visible,
            method="states",
        )
        return _Predicted(states[:, -VECTORS:] @ labels.T, answers)

    def _next_words(self, params: PyTree, key: jax.Array, count: int, split: str) -> _Predicted:
        setup = world(self.settings.world)
        words = text(TINY, self.settings.world)
        ids = lessons.running_text(cheap_key(key), setup, words, count, PHRASINGS[split])
        tokens = Tokens.one_per_row(ids[:, :-1])
        logits: Any = network(self.settings).apply({"params": params}, tokens, None)
        return _Predicted(logits, ids[:, 1:], ids[:, 1:] != PAD, ids[:, :-1] == words.question[-1])
