"""One network's run on one language: its examples, its verifier and the authors' schedule."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array, PyTree
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.data.examples import Examples, Tokens
from sgjax.data.vocabulary import PAD, Vocabulary
from sgjax.engine.task import FOR_HOST, named_key
from sgjax.families.rules import dynamics, examples, metrics, words
from sgjax.families.rules.examples import VALIDATION
from sgjax.families.rules.languages import LANGUAGES
from sgjax.families.rules.settings import RulesSettings
from sgjax.kernels.losses import cross_entropy
from sgjax.prng import hash_bits, stream_id
from sgjax.seq2seq import metrics as output_metrics
from sgjax.seq2seq.architectures import has_fixed_length
from sgjax.seq2seq.base import Seq2SeqData
from sgjax.seq2seq.corpus import Corpus
from sgjax.seq2seq.corpus_task import CorpusTask
from sgjax.seq2seq.facts import DataFacts
from sgjax.seq2seq.generation import Outputs


@built_in
class RulesTask(CorpusTask[RulesSettings]):
    second_moment_decay = 0.999
    validation_loss = "test_loss"  # The authors' name for it. It sees no test prompt.

    @classmethod
    def corpus(cls, settings: RulesSettings) -> Corpus:
        return examples.corpus(settings)

    @classmethod
    def vocabulary(cls, settings: RulesSettings) -> Vocabulary:
        return LANGUAGES[settings.language].vocabulary

    @classmethod
    def own_facts(cls, settings: RulesSettings) -> DataFacts:
        """Its positions follow the longest word that could be drawn."""
        return super().own_facts(settings)._replace(longest=settings.max_length + 1)

    @classmethod
    def budget(cls, settings: RulesSettings) -> int:
        if given := settings.max_new_tokens:
            super().budget(settings)  # It refuses one that the model has no positions for.
            return given
        if has_fixed_length(settings):
            return settings.max_length + 1 - examples.drawn(settings).prompts["id"].shape[1]
        return settings.new_tokens

    @classmethod
    def check(cls, settings: RulesSettings) -> list[str]:
        """Its warnings would be about the design: L3 and L5 have few words, and no others."""
        super().check(settings)
        return []

    def learning_rate(self, step: jax.Array) -> jax.Array:
        """Unless --schedule is given: linear warm-up, then the inverse square root."""
        if self.settings.schedule:
            return super().learning_rate(step)
        warmup = self.settings.warmup_steps or self.settings.warmup * self.steps_of_run
        progress = (step + 1) / jnp.maximum(warmup, 1)
        return self.settings.learning_rate * jnp.minimum(progress, progress**-0.5)

    def training_batch(
        self, data: Seq2SeqData, step: jax.Array, key: jax.Array
    ) -> tuple[Examples, Array | None]:
        """The published Transformer's position is a word's row in a shuffled batch."""
        batch, weights = super().training_batch(data, step, key)
        if not self.settings.lacks_positions:
            return batch, weights
        seed = jax.random.bits(jax.random.fold_in(key, stream_id("rows")), dtype=jnp.uint32)
        count = _words_per_batch(data).astype(jnp.uint32)
        rows = (hash_bits(seed, np.arange(batch.size)) % count)[:, None]
        tied = {name: jnp.broadcast_to(rows, ids.shape) for name, ids in batch.arrays.items()}
        return batch._replace(**tied), weights

    def evaluate(self, params: PyTree, data: Seq2SeqData) -> Any:
        """Prompts have no target, so only the validation words have a loss."""
        row, details = super().evaluate(params, data)
        assert data.rows is not None
        is_word = data.rows.split == [name for name, _ in self.evaluated_splits].index(VALIDATION)
        # The authors' mean is over all columns, of which the padding costs nothing.
        columns = is_word.sum() * (self.settings.max_length + 1)
        own = {
            "id_loss": row[f"{VALIDATION}_loss"],
            "test_loss": details.scores.loss.sum(where=is_word) / columns,
            FOR_HOST: (row[FOR_HOST], self._log_probabilities(params, data)),
        }
        return own, details

    def inspect(self, params: PyTree, data: Seq2SeqData, details: Any) -> dict[str, PyTree]:
        untrained = self._log_probabilities(data.facts["initial"], data)
        return {**super().inspect(params, data, details), "untrained": untrained}

    def data(self, key: jax.Array) -> Seq2SeqData:
        """With the initial weights, from which the dynamics start."""
        initial = self.init(named_key(self.settings.seed, "init"))
        return super().data(key)._replace(facts={"initial": initial})

    def _log_probabilities(self, params: PyTree, data: Seq2SeqData) -> jax.Array:
        """Of each of the strings whose probabilities show the dynamics on L3."""
        rows = words.rows(jnp.asarray(dynamics.STRINGS)).astype(jnp.int32)
        tokens = Tokens.one_per_row(rows[:, :-1])
        if self.settings.lacks_positions:
            numbers = np.arange(len(rows))[:, None] % _words_per_batch(data)
            tokens = tokens._replace(given_positions=jnp.broadcast_to(numbers, tokens.ids.shape))
        logits: Any = self.model.apply({"params": params}, tokens, method="next_tokens")
        return -cross_entropy(logits, rows[:, 1:], allowed=self.own_tokens(data)).sum(1)

    @classmethod
    def verify(
        cls, settings: RulesSettings, corpus: Corpus, split: str, written: Outputs
    ) -> dict[str, np.ndarray]:
        prompts = corpus.splits[split].source[:, 1:]  # After BOS.
        prompts = prompts[:, : corpus.parts[split][0].source.lengths[0]]
        scores = metrics.by_completion(
            settings.language, settings.as_published, split, prompts, written.tokens
        )
        if settings.output_metric != output_metrics.EXACT:
            scores |= super().verify(settings, corpus, split, written)
        return scores

    @classmethod
    def score_on_host(cls, settings: RulesSettings, row: Row, arrays: PyTree) -> Row:
        decoded, log_probabilities = arrays
        columns = cls.generated(settings, decoded).columns({})
        scores = {name: round(float(np.nan_to_num(columns[name])), 6) for name in metrics.COLUMNS}
        if settings.language == "L3":
            scores[dynamics.LOG_PROBABILITIES] = log_probabilities.tolist()
        return {**row, **scores}

    @classmethod
    def summarize(
        cls, settings: RulesSettings, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        prompts = examples.drawn(settings).prompts
        row = metrics.summary(
            curve, metrics.chance(settings.language, settings.as_published, prompts)
        )
        row["validation_in_train"] = cls.corpus(settings).facts["validation_in_train"]
        tables = dict(super().summarize(settings, curve, findings)[1])
        if settings.language == "L3":
            start = {"step": 0, dynamics.LOG_PROBABILITIES: findings["untrained"]}
            tables |= dynamics.tables([start, *(row for row in curve if row["step"])])
        return row, tables


def _words_per_batch(data: Seq2SeqData) -> jax.Array:
    return jnp.asarray(data.train.examples.target[:, 0, 0] != PAD).sum()
