"""One decoder trained from scratch on all the tasks at once, with loss on answers alone."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array, PyTree
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.data.batches import batch_rows
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import PAD
from sgjax.engine.optim import NetworkTask
from sgjax.engine.task import batch_size_warnings, named_key
from sgjax.families.complexity import digits, scoring
from sgjax.families.complexity.corpus import Corpus, Rows
from sgjax.families.complexity.settings import ComplexitySettings
from sgjax.models import activations
from sgjax.models.dropout import DropoutRng
from sgjax.models.language.generation import generate
from sgjax.models.language.llama import Llama
from sgjax.models.losses import cross_entropy
from sgjax.models.style import LlamaStyle

Data = Mapping[str, Sequence[Rows]]


@built_in
class ComplexityTask(NetworkTask[ComplexitySettings]):
    @property
    def model(self) -> Llama:
        settings: Any = self.settings
        style = LlamaStyle(feed_forward=2 * settings.width, rope_base=100.0)
        return Llama(len(digits.VOCABULARY), settings.width, settings.layers, settings.heads, style)

    @classmethod
    def check(cls, settings: ComplexitySettings) -> list[str]:
        usual, long = _batch_shape(settings)
        return batch_size_warnings(settings.batch_size, usual * len(settings.tasks) + long)

    def prepare(self) -> Data:
        return Corpus.of(self.settings).arrays()

    def data(self, key: jax.Array) -> Data:
        return self.prepared

    def init(self, key: jax.Array) -> PyTree:
        return self.model.initial(key)

    def loss(self, params: PyTree, data: Data, step: jax.Array, key: jax.Array) -> jax.Array:
        """Averages over instances. Every batch has as many of each task."""
        settings = self.settings
        losses = []
        each, long = _batch_shape(settings)
        order = named_key(settings.seed, "order")
        chosen = batch_rows(order, step, data["train"][0].known.shape[1], each)
        for group in data["train"]:
            batch = (column[:, chosen].reshape(-1, *column.shape[2:]) for column in group)
            losses.append(
                self._losses(params, Rows(*batch), DropoutRng.draw(settings.dropout, key))
            )
        if not long:
            return jnp.concatenate(losses).mean()
        rare = jax.tree.map(lambda column: jax.lax.collapse(column, 0, 2), data["long"][0])
        rows = batch_rows(order, step, len(rare.known), long)
        noise = DropoutRng.draw(settings.dropout, jax.random.fold_in(key, 1))
        of_rare = self._losses(params, Rows(rare.tokens[rows], rare.known[rows]), noise).mean()
        return (
            jnp.concatenate(losses).mean() * (1 - settings.long_share)
            + settings.long_share * of_rare
        )

    def evaluate(self, params: PyTree, data: Data) -> dict[str, jax.Array]:
        losses = [
            jax.lax.map(lambda task_rows: self._losses(params, task_rows), both)
            for both in _tests(data)
        ]
        by_split = jnp.hstack([of_group.reshape(2, -1) for of_group in losses]).mean(1)
        return {"id_loss": by_split[0], "ood_loss": by_split[1]}

    def inspect(self, params: PyTree, data: Data, details: PyTree) -> dict[str, PyTree]:
        corpus = Corpus.of(self.settings)
        completions = []
        for group, both in zip(corpus.groups(), _tests(data), strict=True):
            longest, new = np.max([corpus.max_tokens(p, corpus.test_places) for p in group], 0)

            def complete(rows: Rows, longest: int = longest, new: int = new) -> jax.Array:
                columns = jnp.arange(-longest, 0) + rows.known[:, None]  # Padded on the left.
                prompts = jnp.take_along_axis(rows.tokens, jnp.maximum(columns, 0), 1)
                return generate(self.model, params, prompts, int(new), segments=columns >= 0)

            completions.append(jax.lax.map(complete, both))
        count = sum(leaf.size for leaf in jax.tree.leaves(params))
        return {"completions": completions, "parameters": jnp.float32(count)}

    def apply_trained(self, params: PyTree, data: Data, *inputs: Array) -> activations.Captured:
        return self.model.with_activations(params, *inputs)

    @classmethod
    def summarize(
        cls, settings: ComplexitySettings, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        corpus = Corpus.of(settings)
        marks = []
        chances = {}
        for group, both in zip(corpus.groups(), findings["completions"], strict=True):
            cases = ((split, problem) for split in scoring.SPLITS for problem in group)
            for (split, problem), rows in zip(cases, both.tolist(), strict=True):
                test = corpus.test(problem)
                chances[problem.name, split] = test.chance[split]
                for pair, row in zip(test.pairs, rows, strict=True):
                    instance = getattr(pair, split).instance
                    marks.append(
                        scoring.marked(problem, split, instance, digits.read(problem, row))
                    )
        metrics, tables = scoring.summary(marks, chances)
        losses = {name: value for name, value in curve[-1].items() if name != "step"}
        return {**metrics, "parameters": float(findings["parameters"]), **losses}, tables

    def _losses(self, params: PyTree, rows: Rows, noise: DropoutRng | None = None) -> jax.Array:
        """Returns each instance's mean loss over its answer's tokens."""
        inputs = Tokens.one_per_row(rows.tokens[:, :-1])
        labels = rows.tokens[:, 1:]
        logits: Any = self.model.apply({"params": params}, inputs, noise)
        losses = cross_entropy(logits, labels)
        return losses.mean(1, where=(labels != PAD) & (inputs.positions + 1 >= rows.known[:, None]))


def _batch_shape(settings: ComplexitySettings) -> tuple[int, int]:
    """Returns a step's usual instances of each task, and its long ones in all."""
    count = len(settings.tasks)
    long = math.ceil(settings.long_share * settings.batch_size)
    usual = min(max(1, (settings.batch_size - long) // count), -(-settings.train_size // count))
    return usual, long


def _tests(data: Data) -> list[Rows]:
    """Returns each group's arrays [ID tasks and then OOD tasks, instance, ...]."""
    return jax.tree.map(lambda *splits: jnp.concatenate(splits), data["id"], data["ood"])
