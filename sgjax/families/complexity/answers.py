"""Solves and verifies any instance by its task's definition, so that every tie is accepted."""

import collections
import functools
import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from sgjax.errors import UsageError, shown
from sgjax.families.complexity import problems
from sgjax.families.complexity.problems import Problem

Instance = Mapping[str, Any]
Answer = int | list[int]
_MOST_CITIES = 14
_DEPTHS = {"l": 1, "l1": 1, "l2": 1, "D": 2, "k": 0, "a": 0, "b": 0}


def verify(task: str, instance: Instance, answer: object) -> bool:
    """Checks `answer`, a number or a list. If the instance has no answer, none is valid.

    Example:
        verify("two_sum", {"l": [4, 1, 5, 4], "k": 8}, [4, 4])
    """
    problem = problems.named(task)
    given = _integers(answer, int(problem.answers_list))
    return is_valid(problem, _checked(problem, instance), given)


def solve(task: str, instance: Instance) -> Answer | None:
    """Returns one valid answer, or None if there is none."""
    problem = problems.named(task)
    return solution(problem, _checked(problem, instance))


def is_valid(problem: Problem, instance: Instance, answer: object) -> bool:
    """Does what `verify` does, without checking the inputs' types."""
    if not isinstance(answer, list if problem.answers_list else int):
        return False
    given: Any = answer
    values = instance.get("l", [])
    if problem.rule:
        available = collections.Counter(given) <= collections.Counter(values)
        sized = len(given) == problem.size if problem.size else len(given) > 0
        return available and sized and _meets(problem, instance, sum(given))
    best: Any = solution(problem, instance)
    if best is None or (problem.answers_list and len(given) != len(best)):
        return False
    match problem.name:
        case "find_mode":
            return values.count(given) == values.count(best)
        case "tsp":
            is_tour = given[0] == given[-1] == 0 and sorted(given) == sorted(best)
            return is_tour and _length(instance["D"], given) == _length(instance["D"], best)
        case "lis":
            remaining = iter(values)
            return given == sorted(set(given)) and all(value in remaining for value in given)
        case "lce":
            return given == list(range(given[0], given[0] + len(given))) and {*given} <= {*values}
        case "lcs":
            return tuple(given) in shared_blocks(instance, len(given))
    return given == best


def solution(problem: Problem, instance: Instance) -> Answer | None:
    """Does what `solve` does, without checking the inputs' types."""
    values = instance.get("l", [])
    if problem.rule:
        picks = itertools.combinations(values, problem.size) if problem.size else _subsets(values)
        return next((list(pick) for pick in picks if _meets(problem, instance, sum(pick))), None)
    match problem.name:
        case "find_min":
            return min(values, default=None)
        case "find_max":
            return max(values, default=None)
        case "find_mode":
            return max(values, key=values.count, default=None)
        case "find_topk":
            return sorted(values)[-instance["k"]] if 0 < instance["k"] <= len(values) else None
        case "sort":
            return sorted(values)
        case "remove_duplicates":
            return list(dict.fromkeys(values))
        case "tsp":
            return list(_shortest_tour(tuple(map(tuple, instance["D"]))))
        case "lis":
            ending: list[list[int]] = []  # A longest one that ends at each place.
            for value in values:
                before = (chain for chain in ending if chain[-1] < value)
                ending.append([*max(before, key=len, default=[]), value])
            return max(ending, key=len, default=None)
        case "lce":
            runs: dict[int, list[int]] = {}
            for value in sorted(set(values)):
                runs[value] = [*runs.pop(value - 1, []), value]
            return max(runs.values(), key=len, default=None)
    longest = None
    while blocks := shared_blocks(instance, len(longest or ()) + 1):
        longest = list(min(blocks))
    return longest


def shared_blocks(instance: Instance, length: int) -> set[tuple[int, ...]]:
    first, second = (
        {tuple(own[start : start + length]) for start in range(len(own) - length + 1)}
        for own in (instance["l1"], instance["l2"])
    )
    return first & second


def _meets(problem: Problem, instance: Instance, total: int) -> bool:
    if problem.rule == "range":
        return instance["a"] < total < instance["b"]
    return total == instance["k"] if problem.rule == "target" else total % 10 == 0


def _subsets(values: Sequence[int]) -> list[tuple[int, ...]]:
    """Returns one non-empty pick for each sum that can be reached."""
    by_sum: dict[int, tuple[int, ...]] = {}
    for value in values:
        longer = {total + value: (*pick, value) for total, pick in by_sum.items()}
        by_sum = longer | {value: (value,)} | by_sum
    return list(by_sum.values())


def _length(distances: Sequence[Sequence[int]], tour: Sequence[int]) -> int:
    return sum(distances[a][b] for a, b in itertools.pairwise(tour))


@functools.lru_cache(4096)
def _shortest_tour(distances: tuple[tuple[int, ...], ...]) -> tuple[int, ...]:
    """Solves the TSP by Held-Karp: the shortest path for each set of cities and last city."""
    paths: dict[tuple[int, int], tuple[int, tuple[int, ...]]] = {(1, 0): (0, (0,))}
    for _ in distances[1:]:
        longer: dict[tuple[int, int], tuple[int, tuple[int, ...]]] = {}
        for (visited, last), (length, path) in paths.items():
            for city, distance in enumerate(distances[last]):
                if not visited >> city & 1:
                    state = (visited | 1 << city, city)
                    way = (length + distance, (*path, city))
                    longer[state] = min(longer.get(state, way), way)
        paths = longer
    return min((length + distances[path[-1]][0], (*path, 0)) for length, path in paths.values())[1]


def _checked(problem: Problem, instance: Instance) -> dict[str, Any]:
    fields = {}
    for name in problem.fields:
        given = instance.get(name) if isinstance(instance, Mapping) else None
        if (own := _integers(given, _DEPTHS[name])) is None:
            wanted = ("an integer", "a list of integers", "a matrix")[_DEPTHS[name]]
            raise UsageError(f"{problem.name} has {name}={shown(repr(given))}. Give {wanted}.")
        fields[name] = own
    rows = fields.get("D", [[0]])
    if not 0 < len(rows) <= _MOST_CITIES or any(len(row) != len(rows) for row in rows):
        raise UsageError(f"D has {len(rows)} rows. Give a square of 1 to {_MOST_CITIES} cities.")
    return fields


def _integers(value: Any, depth: int) -> Any:
    """Converts to plain integers in lists nested `depth` deep, or returns None."""
    value = value.tolist() if hasattr(value, "__array__") and hasattr(value, "tolist") else value
    if not depth:
        is_integer = isinstance(value, numbers.Real) and value % 1 == 0
        return int(value) if is_integer and not isinstance(value, bool) else None
    if not isinstance(value, list | tuple):
        return None
    items = [_integers(item, depth - 1) for item in value]
    return None if None in items else items
