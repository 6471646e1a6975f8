"""The training instances and paired tests of a decoder that is trained from scratch."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sgjax.arrays import Array
from sgjax.data.vocabulary import PAD
from sgjax.engine.task import seed_of_data
from sgjax.families.complexity import digits, familiarity, scoring
from sgjax.families.complexity.answers import Instance
from sgjax.families.complexity.familiarity import LENGTHS, TestPair
from sgjax.families.complexity.instances import Example, Source
from sgjax.families.complexity.problems import PROBLEMS, Problem
from sgjax.families.complexity.settings import ComplexitySettings

_SHORT = 48  # Tokens. Tasks with longer rows have arrays of their own, so that the others pad less.
USUAL_PLACES = 2
LONG_PLACES = 4


class Rows(NamedTuple):
    tokens: Any  # [task, instance, column]: prompt, answer, EOS and padding.
    known: Array  # [task, instance]: the length of the prompt.


class Test(NamedTuple):
    pairs: list[TestPair]
    chance: dict[str, float]  # By split.


@dataclasses.dataclass(frozen=True)
class Instances:
    """All that decides the data. Every size of model with one seed has the same."""

    tasks: tuple[str, ...]
    seed: int
    train_size: int
    test_size: int
    unfamiliar: str
    long_share: float = 0
    list_length: int | None = None

    @classmethod
    def of(cls, settings: ComplexitySettings) -> "Instances":
        values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(cls)}
        return dataclasses.replace(cls(**values), seed=seed_of_data(settings))

    @property
    def test_places(self) -> int:
        return USUAL_PLACES if self.unfamiliar == "digit_matched" else LONG_PLACES

    @property
    def problems(self) -> list[Problem]:
        """Group by group, which is the order of all examples."""
        return [problem for group in self.groups() for problem in group]

    def tested(self, split: str) -> list[tuple[Problem, Instance]]:
        pairs = ((problem, pair) for problem in self.problems for pair in self.test(problem).pairs)
        return [(problem, getattr(pair, split).instance) for problem, pair in pairs]

    def training_size(self, long: bool = False) -> int:
        """The usual instances of each task, or its rare ones of long numbers."""
        share = self.long_share if long else 1 - self.long_share
        return -(-max(1, round(share * self.train_size)) // len(self.tasks))

    def lengths(self, problem: Problem) -> tuple[int, ...]:
        return (max(self.list_length, problem.shortest),) if self.list_length else LENGTHS

    def groups(self) -> list[list[Problem]]:
        problems = [PROBLEMS[name] for name in self.tasks]
        long = {
            problem: sum(self.max_tokens(problem, USUAL_PLACES)) > _SHORT for problem in problems
        }
        both = ([p for p in problems if long[p] == is_long] for is_long in (False, True))
        return [group for group in both if group]

    def max_tokens(self, problem: Problem, places: int) -> tuple[int, int]:
        """Bounds a prompt's and an answer's length, for numbers of up to `places` digits."""
        length = max(self.lengths(problem))
        if problem.name == "tsp":
            return length * (length - 1) // 2 * places + length, length + 2
        lists = sum(name.startswith("l") for name in problem.fields)
        prompt = 1 + lists * (length * places + 1) + (len(problem.fields) - lists) * (places + 2)
        numbers = (problem.size or (6 if problem.rule else length)) if problem.answers_list else 1
        return prompt, numbers * places + 1

    @functools.lru_cache(256)  # noqa: B019
    def test(self, problem: Problem) -> Test:
        trained, held_out = familiarity.split_values(self.seed)
        matched = self.unfamiliar == "digit_matched"
        pool = held_out if matched else familiarity.four_digit_pool(problem)
        familiar = self._source(problem, "id", trained)
        unfamiliar = self._source(problem, "ood", pool)
        lengths = self.lengths(problem)
        pairs = familiarity.known_pairs(problem, self.test_size, familiar, unfamiliar, lengths)
        sides = zip(scoring.SPLITS, zip(*pairs, strict=True), strict=True)
        return Test(
            pairs, {s: scoring.chance(problem, (p.instance for p in side)) for s, side in sides}
        )

    def training(self, problem: Problem, long: bool = False) -> list[Example]:
        """Draws the usual instances, or the rare ones of long numbers, excluding test inputs."""
        size = self.training_size(long)
        source = self._source(problem, "train", familiarity.split_values(self.seed)[0])
        if long:
            source = self._source(problem, "long", familiarity.four_digit_pool(problem))
        tested = {posed.row.tobytes() for pair in self.test(problem).pairs for posed in pair}
        found: list[Example] = []
        while len(found) < size:
            drawn = familiarity.drawn(problem, size - len(found), source, self.lengths(problem))
            for of_shape in drawn.values():
                found += [posed for posed in of_shape if posed.row.tobytes() not in tested]
        return found

    def arrays(self) -> dict[str, list[Rows]]:
        """Returns each group's rows, by split. "long" is one group of every task."""
        found: dict[str, list[Rows]] = {"train": [], "id": [], "ood": []}
        for group in self.groups():
            found["train"].append(self._rows(group, list(map(self.training, group)), USUAL_PLACES))
            for split in scoring.SPLITS:
                posed = [[getattr(pair, split) for pair in self.test(p).pairs] for p in group]
                found[split].append(self._rows(group, posed, self.test_places))
        if self.long_share:
            every = [PROBLEMS[name] for name in self.tasks]
            rare = [self.training(problem, long=True) for problem in every]
            found["long"] = [self._rows(every, rare, LONG_PLACES)]
        return found

    def _source(self, problem: Problem, purpose: str, values: np.ndarray) -> Source:
        return Source.uniform(values, familiarity.generator(self.seed, f"{problem.name} {purpose}"))

    def _rows(
        self, group: Sequence[Problem], posed: Sequence[Sequence[Example]], places: int
    ) -> Rows:
        """Tokenizes and pads the instances. Each task has the same number of them."""
        columns = max(sum(self.max_tokens(problem, places)) for problem in group)
        tokens = np.full((len(group), len(posed[0]), columns), PAD, np.uint8)
        known = np.zeros(tokens.shape[:2], np.uint8)
        for task, (problem, of_task) in enumerate(zip(group, posed, strict=True)):
            for index, example in enumerate(of_task):
                prompt = digits.prompt(problem, example.instance)
                row = prompt + digits.completion(problem, example.answer)
                tokens[task, index, : len(row)] = row
                known[task, index] = len(prompt)
        return Rows(tokens, known)
