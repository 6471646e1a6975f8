"""Instances as tokens, for the decoders that are trained from scratch.

A number is its digits, at least two, and each place has its own ten tokens. So a held-out value is
a new combination of trained tokens, and a units digit ends a number.
"""

import functools
import itertools
from collections.abc import Sequence

from sgjax.data.vocabulary import EOS, Vocabulary
from sgjax.families.complexity.answers import Answer, Instance
from sgjax.families.complexity.problems import PROBLEMS, Problem

_PLACES = 5
_DIGITS = [f"{digit}e{place}" for place in range(_PLACES) for digit in range(10)]
VOCABULARY = Vocabulary([*_DIGITS, *PROBLEMS, "|", "="])
_ZERO, _NEXT, _ANSWER = VOCABULARY.encode(["0e0", "|", "="])


def prompt(problem: Problem, instance: Instance) -> list[int]:
    """Tokenizes the task, then the fields. A matrix is the rows of its upper triangle."""
    if problem.name == "tsp":
        parts = [row[index + 1 :] for index, row in enumerate(instance["D"][:-1])]
    else:
        parts = [own if isinstance(own, list) else [own] for own in instance.values()]
    tokens = VOCABULARY.encode([problem.name])
    for part in parts:
        tokens += [*itertools.chain(*map(_digits, part)), _NEXT]
    return [*tokens[:-1], _ANSWER]


def completion(problem: Problem, answer: Answer) -> list[int]:
    numbers = answer if isinstance(answer, list) else [answer]
    return [
        *itertools.chain(*(_digits(n, 1 if problem.name == "tsp" else 2) for n in numbers)),
        EOS,
    ]


def read(problem: Problem, tokens: Sequence[int]) -> int | list[int] | None:
    """Returns the answer that these tokens spell exactly, or None."""
    tokens = list(tokens[: tokens.index(EOS) + 1]) if EOS in tokens else []
    numbers = []
    value = 0
    for place, digit in (divmod(token - _ZERO, 10) for token in tokens[:-1]):
        if not 0 <= place < _PLACES:
            return None
        value += digit * 10**place
        if place == 0:
            numbers.append(value)
            value = 0
    if not numbers or completion(problem, numbers) != tokens:
        return None
    return numbers if problem.answers_list else numbers[0] if len(numbers) == 1 else None


@functools.cache
def _digits(number: int, fewest: int = 2) -> tuple[int, ...]:
    text = f"{number:0{fewest}}"
    return tuple(_ZERO + 10 * (len(text) - 1 - at) + int(digit) for at, digit in enumerate(text))
