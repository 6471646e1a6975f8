"""The instances as the examples of a language model: a prompt, and the answer that continues it."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from sgjax.data.examples import Examples, padded_rows
from sgjax.data.pairs import Pairs
from sgjax.data.vocabulary import EOS
from sgjax.families.complexity import digits, scoring
from sgjax.families.complexity.corpus import LONG_PLACES, USUAL_PLACES, Instances, Rows
from sgjax.families.complexity.problems import PROBLEMS, Problem
from sgjax.seq2seq.corpus import Corpus, Summary
from sgjax.seq2seq.lengths import Lengths


@functools.lru_cache(8)
def corpus(instances: Instances) -> Corpus:
    """Training keeps the tasks' order, so every batch takes about equally many of each."""
    arrays = instances.arrays()
    every = [PROBLEMS[name] for name in instances.tasks]
    trained = instances.problems + every if instances.long_share else instances.problems
    parts = {"train": [_pairs(arrays["train"] + arrays.get("long", []), trained)]}
    parts |= {split: [_pairs(arrays[split], instances.problems)] for split in scoring.SPLITS}
    order = np.arange(len(parts["train"][0]))
    return Corpus(parts, given_vocabulary=digits.VOCABULARY, order=order)


@functools.lru_cache(64)
def summary(instances: Instances) -> Summary:
    """Bounds each task's training lengths, so that planning need not draw millions of instances."""
    tasks = [(problem, USUAL_PLACES, instances.training_size()) for problem in instances.problems]
    if instances.long_share:
        count = instances.training_size(long=True)
        tasks += [(PROBLEMS[name], LONG_PLACES, count) for name in instances.tasks]
    bounds = np.array([instances.max_tokens(problem, places) for problem, places, _ in tasks])
    bounds[:, 0] += 1  # A source has an EOS after its prompt.
    train = Lengths(bounds, np.array([count for *_, count in tasks]))
    few = corpus.__wrapped__(dataclasses.replace(instances, train_size=1))
    return dataclasses.replace(few.summary, train=train)


def _pairs(groups: Sequence[Rows], problems: Sequence[Problem]) -> Pairs:
    """The rows of all groups, whose tasks are the `problems` in turn."""
    tokens: dict[str, list[np.ndarray]] = {"source": [], "target": []}
    counts: dict[str, list[np.ndarray]] = {"source": [], "target": []}
    for rows, known in groups:
        in_prompt = np.arange(rows.shape[-1]) < np.asarray(known)[..., None]
        for side, is_own in {"source": in_prompt, "target": ~in_prompt & (rows > EOS)}.items():
            tokens[side].append(rows[is_own])
            counts[side].append(is_own.sum(-1).ravel())
    sides = []
    for side in tokens:
        sizes = np.hstack(counts[side])
        sides.append(padded_rows(np.hstack(tokens[side]), sizes, sizes.max() + 1))
    per_task = [group.known.shape[1] for group in groups for _ in group.known]
    names = np.array([problem.name for problem in problems], object).repeat(per_task)
    pairs = Pairs.of_tokens(digits.VOCABULARY.words, Examples(*sides))
    return dataclasses.replace(pairs, attributes={"task": names})
