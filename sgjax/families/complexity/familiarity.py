"""A task's test: familiar instances, each paired with an unfamiliar one of the same shape."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from sgjax.families.complexity import instances
from sgjax.families.complexity.instances import Example, Shape, Source
from sgjax.families.complexity.problems import Problem
from sgjax.families.complexity.replies import bracketed
from sgjax.prng import stream_id

UNFAMILIAR = ("four_digit", "digit_matched")
LENGTHS = (6, 7, 8)  # Of inputs that no model has proposed.
_LARGEST = 10**6 - 1  # Of a proposed input.
_AT_ONCE = 1024


class TestPair(NamedTuple):
    id: Example
    ood: Example


def generator(seed: int, purpose: str) -> np.random.Generator:
    """Returns an RNG for one purpose, so that a task's instances do not depend on other tasks."""
    return np.random.default_rng([seed, int(stream_id(purpose))])


def split_values(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Splits the values 0 to 99 into 70 and 30. Each digit is held out three times a place."""
    tens, units = (generator(seed, place).permutation(10) for place in ("tens", "units"))
    held_out = ((tens[:, None] + units) % 10 < 3).ravel()
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def four_digit_pool(problem: Problem) -> np.ndarray:
    return np.arange(100, 1000) if problem.name == "tsp" else np.arange(1000, 10_000)


def drawn(
    problem: Problem, count: int, source: Source, lengths: Sequence[int] = LENGTHS
) -> dict[Shape, list[Example]]:
    """Draws `count` instances, as many of each length."""
    shapes = [(length, length) if problem.name == "lcs" else (length,) for length in lengths]
    return {
        shape: instances.fresh(problem, shape, len(range(index, count, len(shapes))), source)
        for index, shape in enumerate(shapes)
    }


def known_pairs(
    problem: Problem,
    count: int,
    familiar: Source,
    unfamiliar: Source,
    lengths: Sequence[int] = LENGTHS,
) -> list[TestPair]:
    """Builds the test set from given familiar values, without probing."""
    pairs: list[TestPair] = []
    while len(pairs) < count:
        pairs += _paired(problem, drawn(problem, count - len(pairs), familiar, lengths), unfamiliar)
    return pairs


def probed_pairs(
    problem: Problem, count: int, replies: Sequence[str], unfamiliar: str, seed: int
) -> list[TestPair]:
    """Builds the test set from a model's proposals. It is shorter than `count` if they are few."""
    values = [value for reply in replies for value in bracketed(reply)]
    elements = sorted(number for value in values for number in _numbers(value))
    proposed = sorted({found for value in values for found in _inputs(problem, value)})
    if not proposed:
        return []
    familiar = Source.uniform(elements, generator(seed, f"{problem.name} id"))
    random = generator(seed, f"{problem.name} ood")
    if unfamiliar == "digit_matched":
        other = _rarely_written(elements, random)
    elif len(unseen := np.setdiff1d(four_digit_pool(problem), elements)):
        other = Source.uniform(unseen, random)
    else:
        return []
    order = familiar.random.permutation(len(proposed))
    pairs: dict[str, TestPair] = {}
    for first in range(0, len(order), _AT_ONCE):
        rows = collections.defaultdict(list)
        for shape, row in (proposed[index] for index in order[first : first + _AT_ONCE]):
            rows[shape].append(row)
        posed = {
            shape: list(
                filter(None, instances.repaired(problem, shape, np.array(of_shape), familiar))
            )
            for shape, of_shape in rows.items()
        }
        pairs |= {str(pair.id.instance): pair for pair in _paired(problem, posed, other)}
        if len(pairs) >= count:
            break
    found = list(pairs.values())
    shuffled = (found[index] for index in familiar.random.permutation(len(found)))
    return sorted(shuffled, key=lambda pair: pair.id.repaired)[:count]  # As written, if possible.


def _paired(
    problem: Problem, posed: Mapping[Shape, list[Example]], other: Source
) -> list[TestPair]:
    pairs = []
    for shape, of_shape in posed.items():
        if of_shape:
            partners = instances.matched(
                problem, shape, np.array([example.row for example in of_shape]), other
            )
            pairs += [
                TestPair(example, partner)
                for example, partner in zip(of_shape, partners, strict=True)
                if partner
            ]
    return pairs


def _rarely_written(elements: Sequence[int], random: np.random.Generator) -> Source:
    """Replaces a number by one with as many digits, from the half that was written least often."""
    bounds = [0, *10 ** np.arange(1, len(str(max(elements))) + 1)]
    counts = np.bincount(elements, minlength=bounds[-1])
    pools = []
    for low, high in itertools.pairwise(bounds):
        values = random.permutation(np.arange(low, high))
        pools.append(values[counts[values].argsort(kind="stable")][: len(values) // 2])
    pool = np.concatenate(pools)
    sizes = np.array(list(map(len, pools)))

    def draw(like: np.ndarray) -> np.ndarray:
        digits = np.searchsorted(bounds, like, side="right") - 1
        return pool[(sizes.cumsum() - sizes)[digits] + random.integers(sizes[digits])]

    return Source(pool, draw, random)


def _is_number(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 <= value <= _LARGEST


def _numbers(value: object) -> Iterator[int]:
    if _is_number(value):
        yield value
    if isinstance(value, list):
        for item in value:
            yield from _numbers(item)


def _inputs(problem: Problem, value: object) -> Iterator[tuple[Shape, tuple[int, ...]]]:
    """Yields the shape and row of every input of the task's form in a JSON value."""

    def is_list(candidate: object) -> bool:
        if not isinstance(candidate, list):
            return False
        fits = problem.shortest <= len(candidate) <= problem.longest
        return fits and all(map(_is_number, candidate))

    if not isinstance(value, list):
        return
    nested = bool(value) and all(map(is_list, value))
    if problem.fields[0] == "l" and is_list(value):
        yield (len(value),), tuple(value)
    elif problem.name == "lcs" and nested and len(value) == 2:
        yield tuple(map(len, value)), (*value[0], *value[1])
    elif problem.name == "tsp" and nested and {*map(len, value)} == {len(value)}:
        if value == np.transpose(value).tolist() and not np.trace(value):
            yield (len(value),), tuple(np.array(value)[np.triu_indices(len(value), 1)].tolist())
    else:
        for item in value:
            yield from _inputs(problem, item)
