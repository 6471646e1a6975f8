"""A computable simplicity prior. It is our approximation: the paper's own is uncomputable.

A hypothesis is a set of at most three features of a prefix. Their joint values are its contexts,
and it predicts from each context's training counts, plus a half. Its weight is 2^(-bits) times the
probability that it gives the training set. The features spell the rules out, so this is a
reference, and no evidence for the paper's theory.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from sgjax.config.runs import Result, Run
from sgjax.data.vocabulary import EOS, PAD
from sgjax.families.rules import examples, metrics
from sgjax.families.rules.languages import BRACKETS, FIRST_SYMBOL, LANGUAGES
from sgjax.families.rules.settings import RulesSettings

_MOST_FEATURES = 3
_VALUES = 5  # A feature has at most so many: the four brackets, or none.
_NEGLIGIBLE = 1e-12
_FEWEST_SAMPLES = 1024


class Prefixes:
    """A batch of prefixes that grow a token at a time."""

    def __init__(self, language: str, count: int, longest: int) -> None:
        self._brackets = language in BRACKETS
        self._counts = np.zeros((count, len(LANGUAGES[language].symbols)), int)
        self._last = np.zeros(count, int)
        self._opened = np.zeros((2, count, longest * self._brackets), int)  # When, while open.
        self._length = 0

    def append(self, tokens: np.ndarray) -> None:
        symbols = tokens.astype(int) - FIRST_SYMBOL
        self._counts += symbols[:, None] == np.arange(self._counts.shape[1])
        self._last = np.maximum(symbols + 1, 0)
        self._length += 1
        for kind, opened in enumerate(self._opened if self._brackets else ()):
            closing = np.flatnonzero(symbols == 2 * kind + 1)
            opened[closing, opened[closing].argmax(1)] = 0
            opened[symbols == 2 * kind, self._length - 1] = self._length

    def features(self) -> np.ndarray:
        """[prefix, feature]: the last symbol; each symbol's parity and presence; whether each two
        counts are equal; and for brackets the kind of the latest that is open."""
        counts = self._counts.T
        equal = [first == second for first, second in itertools.combinations(counts, 2)]
        columns = [self._last, *(counts % 2), *(counts > 0), *equal]
        if self._brackets:
            latest = self._opened.max(2)
            columns.append(latest.any(0) * (1 + latest.argmax(0)))
        return np.stack(columns, 1).astype(np.int8)


class Mixture(NamedTuple):
    """For each hypothesis that matters: its features, and its weighted [context, outcome] table."""

    language: str
    hypotheses: list[tuple[tuple[int, ...], np.ndarray]]

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Predicts [prefix, outcome], where the outcomes are EOS and then the symbols."""
        return np.sum([table[_contexts(features, own)] for own, table in self.hypotheses], 0)

    def complete(self, prompts: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        prefixes = Prefixes(self.language, len(prompts), prompts.shape[1] + count)
        for tokens in prompts.T:
            prefixes.append(tokens)
        completions = np.full((len(prompts), count), PAD)
        for column in range(count):
            marks = self.predict(prefixes.features()).cumsum(1)[:, :-1]
            completions[:, column] = EOS + (random.random((len(prompts), 1)) > marks).sum(1)
            prefixes.append(completions[:, column])
        return completions


def fit(language: str, rows: np.ndarray) -> Mixture:
    """Returns the posterior after training rows [word, BOS + symbols + EOS + padding]."""
    outcomes = len(LANGUAGES[language].symbols) + 1
    seen, times = np.unique(np.column_stack(_events(language, rows)), axis=0, return_counts=True)
    features = seen[:, :-1]
    outcome = seen[:, -1]
    every = range(features.shape[1])
    subsets = [s for size in range(_MOST_FEATURES + 1) for s in itertools.combinations(every, size)]
    counts = np.zeros((len(subsets), _VALUES**_MOST_FEATURES, outcomes))
    for own, subset in zip(counts, subsets, strict=True):
        np.add.at(own, (_contexts(features, subset), outcome), times)
    totals = counts.sum(2, keepdims=True) + outcomes / 2
    evidence = (special.gammaln(counts + 0.5) - special.gammaln(0.5)).sum((1, 2))
    evidence -= (special.gammaln(totals) - special.gammaln(outcomes / 2)).sum((1, 2))
    bits = np.array([len(subset) for subset in subsets]) * (1 + np.log2(len(every)))
    weights = special.softmax(evidence - bits * np.log(2))
    tables = weights[:, None, None] * (counts + 0.5) / totals
    return Mixture(
        language, [(subsets[i], tables[i]) for i in np.flatnonzero(weights > _NEGLIGIBLE)]
    )


def results(runs: Sequence[Run]) -> Iterator[Result]:
    for run in runs:
        assert isinstance(run.settings, RulesSettings)
        yield Result(run, _metrics(run.settings))


def _metrics(settings: RulesSettings) -> dict[str, float]:
    language = settings.language
    as_published = settings.as_published
    corpus: Any = examples.drawn(settings)
    mixture = fit(language, corpus.train)
    random = np.random.default_rng(settings.seed)
    features, outcomes = _events(language, corpus.validation)
    losses = -np.log(mixture.predict(features)[np.arange(len(outcomes)), outcomes])
    row = {"id_loss": losses.mean(), "test_loss": losses.sum() / corpus.validation[:, 1:].size}
    for split, prompts in corpus.prompts.items():
        prompts = np.tile(prompts, (-(-_FEWEST_SAMPLES // len(prompts)), 1))
        completions = mixture.complete(prompts, settings.new_tokens, random)
        row |= metrics.score(language, as_published, split, prompts, completions)
    curve = [{name: round(float(value), 6) for name, value in row.items()}]
    return metrics.summary(curve, metrics.chance(language, as_published, corpus.prompts))


def _events(language: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the features [event, feature] before each symbol and EOS, and the outcomes."""
    prefixes = Prefixes(language, *rows.shape)
    features = []
    for tokens in rows.T[1:]:
        features.append(prefixes.features()[tokens != PAD])
        prefixes.append(tokens)
    return np.concatenate(features), rows.T[1:][rows.T[1:] != PAD] - EOS


def _contexts(features: np.ndarray, subset: tuple[int, ...]) -> np.ndarray:
    return features[:, list(subset)] @ _VALUES ** np.arange(len(subset))
