"""The training instances and paired tests of a decoder that is trained from scratch."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sgjax.data.vocabulary import PAD
from sgjax.families.complexity import digits, familiarity, scoring
from sgjax.families.complexity.familiarity import LENGTHS, Twins
from sgjax.families.complexity.instances import Posed, Source
from sgjax.families.complexity.problems import PROBLEMS, Problem

_SHORT = 48  # Tokens. Tasks with longer rows are batched apart, so that the others pad less.


class Rows(NamedTuple):
    tokens: Any  # [task, instance, column]: prompt, answer, EOS and padding.
    known: Any  # [task, instance]: the length of the prompt.


class Test(NamedTuple):
    pairs: list[Twins]
    chance: dict[str, float]  # By split.


def groups(tasks: Sequence[str]) -> list[list[Problem]]:
    problems = [PROBLEMS[name] for name in tasks]
    both = ([p for p in problems if (sum(room(p, 2)) > _SHORT) == long] for long in (False, True))
    return [group for group in both if group]


def room(problem: Problem, places: int) -> tuple[int, int]:
    """The most tokens of a prompt and of an answer, if no number has more digits than `places`."""
    length = max(LENGTHS)
    if problem.name == "tsp":
        return length * (length - 1) // 2 * places + length, length + 2
    lists = sum(name.startswith("l") for name in problem.fields)
    prompt = 1 + lists * (length * places + 1) + (len(problem.fields) - lists) * (places + 2)
    numbers = (problem.size or (6 if problem.rule else length)) if problem.answers_list else 1
    return prompt, numbers * places + 1


@functools.lru_cache(256)
def test(problem: Problem, seed: int, size: int, unfamiliar: str) -> Test:
    trained, held_out = familiarity.split_values(seed)
    pool = held_out if unfamiliar == "digit_matched" else familiarity.four_digit_pool(problem)
    sources = (
        Source.uniform(values, familiarity.generator(seed, f"{problem.name} {split}"))
        for split, values in zip(scoring.SPLITS, (trained, pool), strict=True)
    )
    pairs = familiarity.known_pairs(problem, size, *sources)
    sides = zip(scoring.SPLITS, zip(*pairs, strict=True), strict=True)
    return Test(
        pairs, {s: scoring.chance(problem, (p.instance for p in side)) for s, side in sides}
    )


def training(problem: Problem, seed: int, size: int, tested: Sequence[Twins]) -> list[Posed]:
    """None of them has the input of a test instance."""
    random = familiarity.generator(seed, f"{problem.name} train")
    source = Source.uniform(familiarity.split_values(seed)[0], random)
    barred, found = {pair.id.row.tobytes() for pair in tested}, list[Posed]()
    while len(found) < size:
        for of_shape in familiarity.drawn(problem, size - len(found), source).values():
            found += [posed for posed in of_shape if posed.row.tobytes() not in barred]
    return found


def rows(group: Sequence[Problem], posed: Sequence[Sequence[Posed]], places: int) -> Rows:
    """Of as many instances for each task."""
    columns = max(sum(room(problem, places)) for problem in group)
    tokens = np.full((len(group), len(posed[0]), columns), PAD, np.uint8)
    known = np.zeros(tokens.shape[:2], np.uint8)
    for task, (problem, of_task) in enumerate(zip(group, posed, strict=True)):
        for index, one in enumerate(of_task):
            prompt = digits.prompt(problem, one.instance)
            row = prompt + digits.completion(problem, one.answer)
            tokens[task, index, : len(row)], known[task, index] = row, len(prompt)
    return Rows(tokens, known)


@functools.lru_cache(8)  # Every size of model with one seed has the same.
def arrays(
    tasks: tuple[str, ...], seed: int, train_size: int, test_size: int, unfamiliar: str
) -> dict[str, list[Rows]]:
    """The rows of each group, by split."""
    found: dict[str, list[Rows]] = {"train": [], "id": [], "ood": []}
    for group in groups(tasks):
        tests = [test(problem, seed, test_size, unfamiliar).pairs for problem in group]
        each = -(-train_size // len(tasks))
        trained = [
            training(p, seed, each, task_pairs) for p, task_pairs in zip(group, tests, strict=True)
        ]
        found["train"].append(rows(group, trained, 2))
        for split in scoring.SPLITS:
            posed = [[getattr(pair, split) for pair in task_pairs] for task_pairs in tests]
            found[split].append(rows(group, posed, places(unfamiliar)))
    return found


def places(unfamiliar: str) -> int:
    return 2 if unfamiliar == "digit_matched" else 4
