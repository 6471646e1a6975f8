"""Seeded generators of admissible instances, many of one shape at a time.

An input is a row of numbers: a list, two lists end to end, or the upper triangle of a matrix. Its
shape is the lengths of its lists, or its number of cities.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from sgjax.families.complexity import answers
from sgjax.families.complexity.problems import Problem

Shape = tuple[int, ...]
Draw = Callable[[np.ndarray], np.ndarray]  # Gives a value of a pool in place of each one given.
_MOST_CHANGES = 200
_SUBSET_SIZES = (4, 5, 6)  # Of the pick for which a subset task is posed.
_SUMS_AT_ONCE = 2**22
_KEEP_REPEATS = ("find_mode", "remove_duplicates")


class Example(NamedTuple):
    instance: answers.Instance
    answer: answers.Answer  # The intended one. Others may be valid too.
    row: np.ndarray
    repaired: bool


class Source(NamedTuple):
    """Where new values come from. Nothing outside `pool` is ever written into an input."""

    pool: np.ndarray
    draw: Draw
    random: np.random.Generator

    @classmethod
    def uniform(cls, pool: npt.ArrayLike, random: np.random.Generator) -> "Source":
        """Draws uniformly from `pool`, counting repeats."""
        values = np.asarray(pool)
        return cls(np.unique(values), lambda like: random.choice(values, like.shape), random)


def fresh(problem: Problem, shape: Shape, count: int, source: Source) -> list[Example]:
    """Draws `count` instances, with the repeats, runs or shared blocks that the task is about."""
    numbers = shape[0] * (shape[0] - 1) // 2 if problem.name == "tsp" else sum(shape)
    found: list[Example] = []
    while len(found) < count:
        rows = source.draw(np.zeros((count - len(found), numbers), int))
        found += filter(
            None, repaired(problem, shape, _planted(problem, shape, rows, source), source)
        )
    return found


def matched(
    problem: Problem, shape: Shape, rows: np.ndarray, source: Source
) -> list[Example | None]:
    """Draws an instance like each of rows [input, number] with other values, or None."""
    drawn = source.draw(rows)
    if problem.name not in _KEEP_REPEATS:
        return repaired(problem, shape, _planted(problem, shape, drawn, source), source)
    same = rows[:, :, None] == rows[:, None]
    for _ in range(_MOST_CHANGES):  # Until equal values stay equal, and different ones different.
        drawn = np.take_along_axis(drawn, same.argmax(2), 1)
        clash = ((drawn[:, :, None] == drawn[:, None]) & ~same).any(2)
        if not clash.any():
            break
        drawn = np.where(clash, source.draw(rows), drawn)
    posed = repaired(problem, shape, drawn, source)
    return [None if failed else own for own, failed in zip(posed, clash.any(1), strict=True)]


def repaired(
    problem: Problem, shape: Shape, rows: np.ndarray, source: Source
) -> list[Example | None]:
    """Overwrites one number at a time until each input is admissible. Lengths never change."""
    rows = rows.copy()
    waiting = np.arange(len(rows))
    found: list[Example | None] = [None] * len(rows)
    for changes in range(_MOST_CHANGES):
        for place, (instance, answer) in _pose(
            problem, shape, rows[waiting], source.random
        ).items():
            found[waiting[place]] = Example(instance, answer, rows[waiting[place]], changes > 0)
        waiting = waiting[[found[index] is None for index in waiting]]
        if not len(waiting):
            break
        rows[waiting] = _changed(problem, rows[waiting], source, related=0.5)
    return found


def _planted(problem: Problem, shape: Shape, rows: np.ndarray, source: Source) -> np.ndarray:
    if problem.name == "lcs":
        both = np.arange(min(shape))
        second = shape[0]
        copied = source.random.random((len(rows), len(both))) < 0.5
        rows[:, second + both] = np.where(copied, rows[:, both], rows[:, second + both])
    for _ in range(shape[0] // 3 if problem.name in (*_KEEP_REPEATS, "lce") else 0):
        rows = _changed(problem, rows, source, related=1)
    return rows


def _changed(problem: Problem, rows: np.ndarray, source: Source, related: float) -> np.ndarray:
    """Replaces a value in each row. With probability `related` it repeats or adjoins another."""
    random = source.random
    every = np.arange(len(rows))
    rows = rows.copy()
    place, other = random.integers(rows.shape[1], size=(2, len(rows)))
    values = source.draw(rows[every, place])
    if problem.name in (*_KEEP_REPEATS, "lce", "lcs") or problem.rule == "ten":
        step = random.choice([-1, 1], len(rows))  # Drawn for every problem: later draws follow it.
        kin = rows[every, other] + (step if problem.name == "lce" else 0)
        takes = (random.random(len(rows)) < related) & np.isin(kin, source.pool)
        values = np.where(takes, kin, values)
    rows[every, place] = values
    return rows


def _pose(
    problem: Problem, shape: Shape, rows: np.ndarray, random: np.random.Generator
) -> dict[int, tuple[answers.Instance, answers.Answer]]:
    """Returns the instance and answer of each admissible row, by its place."""
    if not problem.rule and problem.name != "tsp":
        own = (_pose_simple(problem, shape, row, random) for row in rows.tolist())
        return {place: posed for place, posed in enumerate(own) if posed}
    sets = _tours(shape[0])[1] if problem.name == "tsp" else _picks(problem, shape[0])
    found: dict[int, tuple[answers.Instance, answers.Answer]] = {}
    at_once = max(1, _SUMS_AT_ONCE // len(sets))
    for first in range(0, len(rows), at_once):
        part = rows[first : first + at_once]
        sums = (part @ sets.T).astype(np.int64)  # [input, set]
        for place, chosen, fields in _choose(problem, sums, sets.sum(1), random):
            if problem.name == "tsp":
                matrix = np.zeros(shape * 2, int)
                matrix[np.triu_indices(shape[0], 1)] = part[place]
                posed = {"D": (matrix + matrix.T).tolist()}, _tours(shape[0])[0][chosen].tolist()
            else:
                posed = (
                    {"l": part[place].tolist(), **fields},
                    part[place, sets[chosen] > 0].tolist(),
                )
            found[first + place] = posed
    return found


def _choose(
    problem: Problem, sums: np.ndarray, sizes: np.ndarray, random: np.random.Generator
) -> list[tuple[Any, Any, dict[str, int]]]:
    """Returns each admissible input's index, the set that answers it, and its further fields."""
    if problem.rule in (None, "ten"):
        wanted = sums % 10 == 0 if problem.rule else sums == sums.min(1, keepdims=True)
        return [(place, wanted[place].argmax(), {}) for place in np.flatnonzero(wanted.sum(1) == 1)]
    order = sums.argsort(1, kind="stable")
    sums = np.take_along_axis(sums, order, 1)
    apart = np.pad(np.diff(sums) > 0, ((0, 0), (1, 1)), constant_values=problem.rule == "target")
    alone = apart[:, :-1] & apart[:, 1:] & np.isin(sizes, problem.size or _SUBSET_SIZES)[order]
    ranks = np.where(alone, random.random(alone.shape), -1).argmax(1)
    offsets = {"k": 0} if problem.rule == "target" else {"a": -1, "b": 1}
    return [
        (i, order[i, ranks[i]], {name: int(sums[i, ranks[i] + by]) for name, by in offsets.items()})
        for i in np.flatnonzero(alone.any(1))
    ]


def _pose_simple(
    problem: Problem, shape: Shape, row: list[int], random: np.random.Generator
) -> tuple[answers.Instance, answers.Answer] | None:
    instance: dict[str, Any] = {"l": row}
    if problem.name == "lcs":
        instance = {"l1": row[: shape[0]], "l2": row[shape[0] :]}
    if problem.name == "find_topk":
        instance["k"] = int(random.integers(2, len(row) // 2 + 1))
    answer: Any = answers.solution(problem, instance)
    match problem.name:
        case "find_mode":
            admissible = sum(row.count(v) == row.count(answer) for v in set(row)) == 1
        case "lis" | "lce":
            admissible = len(answer) >= 2
        case "lcs":
            admissible = bool(answer) and len(answers.shared_blocks(instance, len(answer))) == 1
        case _:
            admissible = True
    return (instance, answer) if admissible else None


@functools.cache
def _picks(problem: Problem, length: int) -> np.ndarray:
    """Returns [set, place]: the index sets whose sums decide whether a list is admissible."""
    sets = np.arange(1, 2**length)[:, None] >> np.arange(length) & 1
    if problem.name != "subset_sum":
        sets = sets[np.isin(sets.sum(1), problem.size or _SUBSET_SIZES)]
    return sets.astype(float)


@functools.cache
def _tours(cities: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns every tour [tour, stop] up to reversal, and its edges [tour, upper triangle]."""
    orders = itertools.permutations(range(1, cities))
    tours = np.array([(0, *order, 0) for order in orders if order[0] < order[-1]])
    used = np.zeros((len(tours), cities, cities), bool)
    used[np.arange(len(tours))[:, None], tours[:, :-1], tours[:, 1:]] = True
    return tours, (used | used.swapaxes(1, 2))[:, *np.triu_indices(cities, 1)].astype(float)
