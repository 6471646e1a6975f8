"""One run on a user's files."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from sgjax.data.examples import Examples
from sgjax.data.strata import LengthBound
from sgjax.data.vocabulary import Vocabulary
from sgjax.engine.experiment import Row
from sgjax.families.pairs.corpus import Corpus, pinned
from sgjax.families.pairs.settings import PairsSettings
from sgjax.models.decoding import decode
from sgjax.seq2seq import remedies
from sgjax.seq2seq.task import Seq2SeqData, Seq2SeqTask, split_metrics

_ERRORS_KEPT = 5


def corpus_of(settings: PairsSettings) -> Corpus:
    return pinned(settings.files, settings.data_digest)


@functools.lru_cache(1)  # Every seed would learn the same.
def _remedy(augment: str, corpus: Corpus) -> remedies.Remedy:
    splits = corpus.splits
    return remedies.prepare(augment, splits["train"], splits["ood"], len(corpus.vocabulary))


class PairsTask(Seq2SeqTask[PairsSettings]):
    @classmethod
    def load_shared(cls, settings: PairsSettings) -> Any:
        return {**super().load_shared(settings), "splits": dict(corpus_of(settings).splits)}

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return corpus_of(self.settings).vocabulary

    def length_bounds(self) -> Mapping[str, LengthBound]:
        return corpus_of(self.settings).bounds

    def draw(self, key: jax.Array) -> tuple[Mapping[str, Examples], Mapping[str, jax.Array]]:
        return self.shared["splits"], {}

    def prepare(self) -> remedies.Remedy | None:
        augment = self.settings.augment
        return None if augment == "none" else _remedy(augment, corpus_of(self.settings))

    def evaluate_in_detail(
        self, params: Any, data: Seq2SeqData
    ) -> tuple[dict[str, jax.Array], jax.Array]:
        scores = self.scores(params, data)
        return split_metrics(scores, data), scores["ood"].correct

    def inspect(self, params: Any, data: Seq2SeqData) -> dict[str, Any]:
        correct = self.evaluation_details
        # The errors that lie evenly spaced through the test files.
        wrong_so_far = jnp.cumsum(~correct)
        ranks = (2 * np.arange(_ERRORS_KEPT) + 1) * wrong_so_far[-1] // (2 * _ERRORS_KEPT)
        rows = jnp.minimum(jnp.searchsorted(wrong_so_far, ranks + 1), len(correct) - 1)
        source, target = self.shared["splits"]["ood"].take(rows)
        outputs = decode(self.model, params, source, target.shape[1])
        found = {"correct": correct, "rows": rows, "outputs": outputs}
        return {**super().inspect(params, data), **found}

    @classmethod
    def conclude(
        cls, settings: PairsSettings, curve: Sequence[Row], findings: Any
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        usual, usual_tables = super().conclude(settings, curve, findings)
        metrics = dict(usual)
        corpus, correct = corpus_of(settings), findings["correct"]
        if corpus.test_names[1:]:
            for index, name in enumerate(corpus.test_names):
                metrics[f"ood_accuracy[{name}]"] = float(correct[corpus.test_file == index].mean())
        metrics["ood_examples"] = len(correct)
        metrics["ood_unseen_word_examples"] = int(corpus.unanswerable.sum())
        tables = {**usual_tables, "errors": _errors(corpus, findings)}
        if settings.category_column:
            tables["categories"] = _by_category(corpus, correct)
        return metrics, tables


def _by_category(corpus: Corpus, correct: np.ndarray) -> list[Row]:
    categories = np.concatenate([test.categories for test in corpus.tests])
    groups = pd.Series(correct).groupby(categories)
    return [
        {"category": name, "examples": len(marks), "accuracy": float(marks.mean())}
        for name, marks in groups
    ]


def _errors(corpus: Corpus, findings: Any) -> list[Row]:
    errors: list[Row] = []
    for row, output in dict(
        zip(findings["rows"].tolist(), findings["outputs"], strict=True)
    ).items():
        if not findings["correct"][row]:
            file = corpus.test_file[row]
            test, example = corpus.tests[file], row - np.searchsorted(corpus.test_file, file)
            errors.append(
                {
                    "input": test.text(test.source, example),
                    "expected": test.text(test.target, example),
                    "output": corpus.vocabulary.decode(output),
                }
            )
    return errors
