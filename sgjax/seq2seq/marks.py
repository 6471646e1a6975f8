"""A run's score on each evaluated example, and that of a model that gives one answer to all."""

import collections
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sgjax.config import user_code
from sgjax.seq2seq import metrics
from sgjax.seq2seq.corpus import Corpus

_MOST_CONSTANTS = 32  # The commonest answers. A rarer one is seldom the best.


class Losses(NamedTuple):
    """Arrays [row] of one split: the loss summed over the places that count, and their number."""

    sums: np.ndarray
    places: np.ndarray

    def mean(self, among: np.ndarray) -> float:
        places = self.places[among].sum()
        return float(self.sums[among].sum(dtype=float) / places) if places else np.nan


class Marks(NamedTuple):
    """Scores on the rows of one split. An example's rows all have its best.

    Attributes:
        scores: [row]. They are NaN if the model's logits were not finite.
        weights: [row], how much each counts in a mean. Only an example's first row does.
        constants: [answer, row], the scores of each constant answer, if the targets are labels.
    """

    scores: np.ndarray
    weights: np.ndarray
    constants: np.ndarray | None

    def at(self, rows: np.ndarray) -> "Marks":
        constants = None if self.constants is None else self.constants[:, rows]
        return Marks(self.scores[rows], self.weights[rows], constants)

    def accuracy(self, among: np.ndarray | bool = True) -> float:
        return float(self._mean(self.scores, among))

    def chance(self, among: np.ndarray | bool = True) -> float:
        """The accuracy of the best constant answer. That of a whole sequence is taken as 0."""
        return 0.0 if self.constants is None else float(self._mean(self.constants, among).max())

    def count(self, among: np.ndarray | bool = True) -> int:
        return int(((self.weights > 0) & among).sum())

    def _mean(self, scores: np.ndarray, among: np.ndarray | bool) -> np.ndarray:
        rows = np.flatnonzero((self.weights > 0) & among)
        if not len(rows):
            return np.full(scores.shape[:-1], np.nan)
        return np.average(scores[..., rows], -1, self.weights[rows])


def marks_of(corpus: Corpus, split: str, scores: np.ndarray, metric: str, output: str) -> Marks:
    """From the `scores` [row] of a split's rows, each against its own target."""
    checked = corpus.checked[split]
    weights = checked.counted.astype(float)
    if output == "tags" and metric == metrics.TOKENS:  # Each tag counts once.
        weights *= np.maximum(corpus.counted_lengths(split), 1)
    constants = _constants(corpus, split, metric, output, user_code.command())
    best = scores if np.isnan(scores).any() else checked.best(scores)
    return Marks(best, weights, constants)


@functools.lru_cache(64)  # With files, every seed has the same.
def _constants(
    corpus: Corpus, split: str, metric: str, output: str, command: user_code.Command
) -> np.ndarray | None:
    if output == "sequence" and corpus.misfits["label"]:
        return None
    texts = corpus.texts(split, "counted_target")
    uses = collections.Counter(word for text in texts for word in text.split())
    examples = None
    if metrics.reads_example(metric):
        examples, row_of = corpus.wholes(split), np.arange(len(texts))
    else:  # Then equal targets score alike.
        distinct, row_of = np.unique(np.array(texts, object), return_inverse=True)
        texts = distinct.tolist()

    def rows() -> Iterator[np.ndarray]:
        for answer, _ in uses.most_common(_MOST_CONSTANTS):
            written = [" ".join([answer] * len(text.split())) for text in texts]
            scores = metrics.scores(metric, written, texts, examples)
            yield corpus.checked[split].best(scores[row_of])

    return np.array(list(rows()), np.float32)
