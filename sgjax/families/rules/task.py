"""One network's run on one language."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sgjax.arrays import Array, PyTree
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.data.batches import batch_rows
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import BOS, PAD
from sgjax.engine.optim import NetworkTask
from sgjax.engine.task import named_key
from sgjax.families.rules import dynamics, metrics, words
from sgjax.families.rules.languages import LANGUAGES
from sgjax.families.rules.settings import RulesSettings
from sgjax.models import activations
from sgjax.models.decoding import greedy
from sgjax.models.dropout import DropoutRng
from sgjax.models.language import generation
from sgjax.models.language.base import LanguageModel
from sgjax.models.language.decoder import Decoder
from sgjax.models.language.linear import Linear
from sgjax.models.language.lstm import LSTM
from sgjax.models.language.mamba import Mamba
from sgjax.models.language.xlstm import XLSTM
from sgjax.models.losses import cross_entropy
from sgjax.models.style import PostNormStyle

_VALIDATION_SIZE = 512
_FEWEST_SAMPLES = 256  # Of a split, when decoding samples. Its prompts are repeated to reach it.


class Corpus(NamedTuple):
    train: jax.Array  # [word, max_length + 2]
    validation: jax.Array
    prompts: Mapping[str, Array]  # [prompt, symbol] for each split.


def draw_corpus(language: str, train_size: int, max_length: int, key: jax.Array) -> Corpus:
    for_words, for_prompts = jax.random.split(key)
    fresh = 0 if language in words.BLOCKS else _VALIDATION_SIZE  # L3 and L5 have no other words.
    rows = words.rows(words.draw(language, for_words, train_size + fresh, max_length))
    return Corpus(rows[:train_size], rows[-fresh:], words.prompts(language, for_prompts))


def build_model(settings: Any) -> LanguageModel:
    """Builds the network of resolved settings."""
    shape = (LANGUAGES[settings.language].vocabulary, settings.width, settings.layers)
    if settings.model == "linear":
        return Linear(*shape, settings.max_length + 1, settings.as_published)
    if settings.model == "transformer":
        positions: Any = "sinusoid_of_example" if settings.as_published else "sinusoid"
        style = PostNormStyle(positions, settings.feed_forward)
        return Decoder(*shape, settings.heads, style, cloned_layers=True)
    if settings.model == "xlstm":
        return XLSTM(*shape, settings.heads)
    return LSTM(*shape) if settings.model == "lstm" else Mamba(*shape)


@built_in
class RulesTask(NetworkTask[RulesSettings]):
    second_moment_decay = 0.999
    validation_loss = "test_loss"  # The authors' name for it. It sees no test prompt.

    @property
    def model(self) -> LanguageModel:
        return build_model(self.settings)

    def data(self, key: jax.Array) -> Corpus:
        settings = self.settings
        return draw_corpus(settings.language, settings.train_size, settings.max_length, key)

    def init(self, key: jax.Array) -> PyTree:
        return self.model.initial(key)

    def learning_rate(self, step: jax.Array) -> jax.Array:
        """Unless --schedule is given: linear warm-up, then the inverse square root."""
        if self.settings.schedule:
            return super().learning_rate(step)
        progress = (step + 1) / jnp.maximum(self.settings.warmup * self.steps_of_run, 1)
        return self.settings.learning_rate * jnp.minimum(progress, progress**-0.5)

    def loss(self, params: PyTree, data: Corpus, step: jax.Array, key: jax.Array) -> jax.Array:
        settings = self.settings
        order = named_key(settings.seed, "order")
        rows = data.train[batch_rows(order, step, settings.train_size, settings.batch_size)]
        losses = self._token_losses(params, rows, DropoutRng.draw(settings.dropout, key))
        # The authors count the padding in every loss but the linear model's.
        return losses.mean(where=rows[:, 1:] != PAD if settings.model == "linear" else None)

    def evaluate(self, params: PyTree, data: Corpus) -> dict[str, jax.Array]:
        losses = self._token_losses(params, data.validation)
        row = {
            "id_loss": losses.mean(where=data.validation[:, 1:] != PAD),
            "test_loss": losses.mean(),
        }
        language = self.settings.language
        as_published = self.settings.as_published
        for split, (prompts, completions) in self.complete(params, data.prompts).items():
            row |= metrics.score(language, as_published, split, prompts, completions)
        return row | self._dynamics(params)

    def complete(
        self, params: PyTree, prompts: Mapping[str, Array]
    ) -> dict[str, tuple[Array, jax.Array]]:
        """Returns each split's prompts and their completions, all decoded as one batch."""
        settings = self.settings
        choose = greedy
        # The published Transformer reads a prompt's number within its split.
        numbered = [(given, jnp.arange(len(given))[:, None] + 1) for given in prompts.values()]
        if settings.decoding == "sample":
            choose = generation.sampling(named_key(settings.seed, "decoding"))  # type: ignore[assignment]
            numbered = jax.tree.map(
                lambda x: jnp.tile(x, (-(-_FEWEST_SAMPLES // len(x)), 1)), numbered
            )
        symbols, numbers = (jnp.vstack(parts) for parts in zip(*numbered, strict=True))
        started = jnp.pad(symbols, ((0, 0), (1, 0)), constant_values=BOS)
        count = settings.new_tokens
        if settings.model == "linear":  # It has no weights for later positions.
            count = settings.max_length + 1 - symbols.shape[1]
        completions = generation.generate(
            self.model, params, started, count, choose, segments=numbers
        )
        parts = zip(numbered, jnp.split(completions, [len(numbered[0][0])]), strict=True)
        return {
            split: (given, made) for split, ((given, _), made) in zip(prompts, parts, strict=True)
        }

    def inspect(self, params: PyTree, data: Corpus, details: PyTree) -> dict[str, PyTree]:
        untrained = self._dynamics(self.init(named_key(self.settings.seed, "init")))
        return {"prompts": data.prompts, "untrained": untrained}

    def apply_trained(self, params: PyTree, data: Corpus, *inputs: Array) -> activations.Captured:
        return self.model.with_activations(params, *inputs)

    @classmethod
    def summarize(
        cls, settings: RulesSettings, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        by_chance = metrics.chance(settings.language, settings.as_published, findings["prompts"])
        start = {"step": 0, **findings["untrained"]}
        tables = dynamics.tables([start, *curve]) if findings["untrained"] else {}
        return metrics.summary(curve, by_chance), tables

    def _token_losses(
        self, params: PyTree, rows: jax.Array, noise: DropoutRng | None = None
    ) -> jax.Array:
        """Returns losses [row, column]. The published Transformer reads a row's batch index."""
        rows = rows.astype(jnp.int32)
        tokens = Tokens.one_per_row(rows[:, :-1])
        numbers = jnp.arange(len(rows))[:, None] % self.settings.batch_size + 1
        tokens = tokens._replace(segments=jnp.broadcast_to(numbers, tokens.ids.shape))
        logits: Any = self.model.apply({"params": params}, tokens, noise)
        return cross_entropy(logits, rows[:, 1:])

    def _dynamics(self, params: PyTree) -> dict[str, jax.Array]:
        if self.settings.language != "L3":
            return {}
        losses = self._token_losses(params, words.rows(jnp.asarray(dynamics.STRINGS)))
        return {dynamics.LOG_PROBABILITIES: -losses.sum(1)}
