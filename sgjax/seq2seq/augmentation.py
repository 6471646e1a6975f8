"""`--augment`: what a run learns from its training pairs before it starts, and reports of it."""

from typing import NamedTuple

import numpy as np

from sgjax.arrays import Array
from sgjax.config.runs import Row
from sgjax.data import lexicon
from sgjax.data.augmentation import Swaps, balancing_weights
from sgjax.data.examples import Examples
from sgjax.data.vocabulary import Vocabulary

AUGMENTS = ("none", "lexical", "rebalance")


class Augmentation(NamedTuple):
    swaps: Swaps
    partners: Array  # [token]: the output token that an input token aligns with, or -1.
    weights: Array | None = None  # [training example], for rebalance.
    recreated: Array | None = None  # [test example], for lexical.


def prepare(augment: str, train: Examples, test: Examples, vocabulary: int) -> Augmentation:
    """Learns from `train`. `test` only serves to report which inputs the swaps can recreate."""
    learned = lexicon.learn(train, vocabulary)
    partners = np.full(vocabulary, -1, np.int32)
    partners[list(learned.partners)] = list(learned.partners.values())
    augmentation = Augmentation(Swaps.of(learned, vocabulary), partners)
    if augment == "rebalance":
        return augmentation._replace(weights=balancing_weights(learned, train, vocabulary))
    return augmentation._replace(recreated=lexicon.recreated(learned, train, test))


def summarize(augmentation: Augmentation, vocabulary: Vocabulary) -> tuple[Row, list[Row]]:
    """Returns a run's metrics and rows of lexicon.csv. Class 0 holds the words that have none."""
    swaps, words = augmentation.swaps, vocabulary.words
    starts = np.unique(swaps.first[swaps.size > 1]).tolist()
    rows: list[Row] = []
    for token in np.flatnonzero(augmentation.partners >= 0):
        entry = swaps.entry[0, token]
        number = 0 if entry < 0 else 1 + starts.index(swaps.first[entry])
        rows.append(
            {"class": number, "input": words[token], "output": words[augmentation.partners[token]]}
        )
    metrics: dict[str, float] = {"word_classes": len(starts)}
    if augmentation.recreated is not None:
        metrics["ood_recreated"] = int(augmentation.recreated.sum())
    if augmentation.weights is not None:  # Kish's effective sample size.
        weights = np.asarray(augmentation.weights, float)
        metrics["effective_examples"] = round(weights.sum() ** 2 / (weights**2).sum(), 1)
    return metrics, rows
