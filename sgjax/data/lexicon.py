"""Learns from training pairs alone which words translate each other, and which can be swapped.

The idea is LexSym's (Akyürek and Andreas, 2023). The tests of safety here are our own.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from sgjax.data.examples import Examples
from sgjax.data.vocabulary import BOS, EOS, PAD, UNKNOWN

_AGREEMENT = 0.98  # Leaves room for a few faulty labels.
_SHARED_CONTEXTS = 0.25
_ENOUGH_USES = 5000  # Further examples of a word teach nothing new, and take time.

Sentence = tuple[int, ...]
Pair = tuple[Sentence, Sentence]


class Lexicon(NamedTuple):
    """Each aligned input token's output token, and the classes of interchangeable input tokens."""

    partners: Mapping[int, int]
    classes: Sequence[Sequence[int]]


def learn(train: Examples, vocabulary: int) -> Lexicon:
    pairs = _evidence(train)
    partners = _align(pairs, vocabulary)
    candidates = _alike(pairs, partners)
    classes = (_consistent(pairs, members, partners) for members in candidates)
    return Lexicon(partners, [members for members in classes if len(members) > 1])


def translations(train: Examples, vocabulary: int) -> list[tuple[int, int]]:
    """Returns the aligned (input, output) tokens that differ."""
    partners = _align(_evidence(train), vocabulary)
    return [(token, partner) for token, partner in partners.items() if token != partner]


def recreated(lexicon: Lexicon, train: Examples, test: Examples) -> np.ndarray:
    """Returns [test example]: whether some swap turns a training input into its input."""
    class_of = {token: n for n, members in enumerate(lexicon.classes) for token in members}

    def template(sentence: Sentence) -> tuple:
        names = _placeholders(sentence, class_of)
        return tuple(names.get(token, token) for token in sentence)

    tested = list(map(template, _sentences(test.source)))
    reached = set(tested).intersection(map(template, _sentences(train.source)))
    return np.array([own in reached for own in tested])


def _sentences(tokens: Iterable) -> Iterator[Sentence]:
    for row in np.asarray(tokens):
        yield tuple(row[(row != PAD) & (row != EOS)].tolist())


def _evidence(train: Examples) -> list[Pair]:
    """Returns the distinct pairs, without those whose words are all well attested already."""
    order = np.random.default_rng(0).permutation(train.size)
    sources, targets = (np.asarray(side)[order] for side in train)
    uses: collections.Counter[int] = collections.Counter()
    kept: dict[Pair, None] = {}
    for row, source in enumerate(_sentences(sources)):
        if min((uses[token] for token in source), default=0) < _ENOUGH_USES:
            pair = (source, next(_sentences(targets[row : row + 1])))
            if pair not in kept:
                kept[pair] = None
                uses.update(set(source))
    return list(kept)


def _incidence(rows: Sequence[Iterable[int]], columns: int) -> sparse.csr_array:
    """Returns [row, column]: how often each row lists each column."""
    listed = list(map(list, rows))
    flat = np.fromiter(itertools.chain.from_iterable(listed), int)
    row = np.repeat(np.arange(len(listed)), list(map(len, listed)))
    return sparse.csr_array((np.ones(len(flat)), (row, flat)), shape=(len(listed), columns))


def _align(pairs: Sequence[Pair], vocabulary: int) -> dict[int, int]:
    """Aligns two words if they occur in the same examples, and no third word does."""
    source, target = (
        _incidence([set(pair[side]) for pair in pairs], vocabulary) for side in (0, 1)
    )
    both = (source.T @ target).tocoo()
    either = source.sum(0)[both.row] + target.sum(0)[both.col] - both.data
    # The closest match wins, so that a word in every example is not lost among near misses.
    match = both.data / either
    best = [np.zeros(vocabulary), np.zeros(vocabulary)]
    np.maximum.at(best[0], both.row, match)
    np.maximum.at(best[1], both.col, match)
    kept = (match >= _AGREEMENT) & (match == best[0][both.row]) & (match == best[1][both.col])
    inputs, outputs = both.row[kept], both.col[kept]
    alone = (np.bincount(inputs)[inputs] == 1) & (np.bincount(outputs)[outputs] == 1)
    alone &= (inputs > UNKNOWN) & (outputs > UNKNOWN)
    return dict(sorted(zip(inputs[alone].tolist(), outputs[alone].tolist(), strict=True)))


def _alike(pairs: Sequence[Pair], partners: Mapping[int, int]) -> list[list[int]]:
    """Groups the aligned words that stand between the same neighbours, in inputs and in outputs."""
    words = list(partners)
    if not words:
        return []
    linked = []
    for side, tokens in enumerate((words, list(partners.values()))):
        numbers: dict[tuple[int, int], int] = collections.defaultdict(itertools.count().__next__)
        contexts: dict[int, list[int]] = {token: [] for token in tokens}
        for pair in pairs:
            padded = (BOS, *pair[side], EOS)
            for before, token, after in zip(padded, padded[1:], padded[2:], strict=False):
                if token in contexts:
                    contexts[token].append(numbers[before, after])
        uses = _incidence(list(contexts.values()), len(numbers))
        # [a, b]: the share of a's uses that are in a context where b also occurs.
        shared = sparse.diags_array(1 / uses.sum(1)) @ uses @ uses.sign().T
        linked.append(shared >= _SHARED_CONTEXTS)
    count, group = csgraph.connected_components(linked[0].multiply(linked[1]), directed=False)
    groups = (np.compress(group == number, words).tolist() for number in range(count))
    return [members for members in groups if len(members) > 1]


def _consistent(
    pairs: Sequence[Pair], members: list[int], partners: Mapping[int, int]
) -> list[int]:
    """Drops members until no swap would give a training input another output than it has."""
    while len(members) > 1:
        class_of = dict.fromkeys(members, 0)
        by_template: dict[tuple, list] = collections.defaultdict(list)
        for source, target in pairs:
            if names := _placeholders(source, class_of):
                outputs = {partners[token]: name for token, name in names.items()}
                output = tuple(outputs.get(token, token) for token in target)
                by_template[tuple(names.get(t, t) for t in source)].append((output, names))
        compared: collections.Counter[int] = collections.Counter()
        outvoted: collections.Counter[int] = collections.Counter()
        for group in (group for group in by_template.values() if len(group) > 1):
            votes = collections.Counter(output for output, _ in group)
            for output, names in group:
                compared.update(names.keys())
                outvoted.update(names.keys() if 2 * votes[output] <= len(group) else ())
        blame = {token: count / compared[token] for token, count in outvoted.items()}
        worst = max(blame.values(), default=0)
        if worst <= 1 - _AGREEMENT:
            break
        members = [token for token in members if blame.get(token, 0) < 0.9 * worst]
    return members


def _placeholders(sentence: Sentence, class_of: Mapping[int, int]) -> dict[int, tuple[int, int]]:
    """Names each swappable token by its class and its order of appearance, which swaps keep."""
    present = dict.fromkeys(token for token in sentence if token in class_of)
    return {token: (class_of[token], order) for order, token in enumerate(present)}
