"""The 20 tasks of Scylla (Qi et al., 2024), in our own words."""

from typing import Literal, NamedTuple

from sgjax.errors import UsageError, did_you_mean, shown

LEVELS = {1: "N", 2: "N to N²", 3: "N² to N³", 4: "N³ to N⁴", 5: "2ᴺ"}
LONGEST = 16
Rule = Literal["target", "range", "ten"]


class Problem(NamedTuple):
    """A task.

    Attributes:
        level: None for a probe task, which enters no score.
        fields: Those of an instance. First come the lists or the matrix, which a model proposes.
        rule: What the sum of a pick must meet.
        size: Of a pick, or None for any.
    """

    name: str
    level: int | None
    statement: str
    fields: tuple[str, ...] = ("l",)
    answers_list: bool = True
    shortest: int = 2
    longest: int = LONGEST
    rule: Rule | None = None
    size: int | None = None


def _pick(name: str, level: int, size: int | None, rule: Rule) -> Problem:
    fields, condition = {
        "target": (("l", "k"), "equals k"),
        "range": (("l", "a", "b"), "is greater than a and less than b"),
        "ten": (("l",), "is a multiple of 10"),
    }[rule]
    amount = {2: "two", 3: "three", 4: "four", None: "one or more"}[size]
    statement = (
        f"Choose {amount} numbers, from different places in the list, whose sum {condition}."
    )
    return Problem(name, level, statement, fields, True, (size or 5) + 1, LONGEST, rule, size)


_RULES: dict[str, Rule] = {"": "target", "_in_range": "range", "_multiple_ten": "ten"}
_PROBLEMS = (
    Problem("find_min", 1, "Find the smallest number in the list.", answers_list=False),
    Problem("find_max", 1, "Find the largest number in the list.", answers_list=False),
    Problem("find_mode", 1, "Find the number that occurs most often in the list.", ("l",), False),
    Problem(
        "find_topk",
        2,
        "Find the k-th largest number in the list. A repeated number counts each time.",
        ("l", "k"),
        answers_list=False,
        shortest=4,
    ),
    Problem("sort", 2, "Sort the list from smallest to largest, keeping repeated numbers."),
    Problem(
        "remove_duplicates",
        2,
        "Keep only the first occurrence of each number in the list, in the same order.",
    ),
    _pick("two_sum", 2, 2, "target"),
    *(
        _pick(name + ending, level, size, rule)
        for name, level, size in (("three_sum", 3, 3), ("four_sum", 4, 4), ("subset_sum", 5, None))
        for ending, rule in _RULES.items()
    ),
    Problem(
        "tsp",
        5,
        "The matrix gives the distances between cities, which are numbered from 0. List the "
        "cities of a shortest tour that starts at city 0, visits every other city once and "
        "ends at city 0.",
        ("D",),
        shortest=4,
        longest=10,
    ),
    Problem(
        "lis",
        None,
        "Find a longest strictly increasing subsequence of the list. It keeps the list's order, "
        "and may skip numbers.",
    ),
    Problem(
        "lce",
        None,
        "Find a longest run of consecutive integers that all occur somewhere in the list, and "
        "give it in ascending order.",
    ),
    Problem(
        "lcs", None, "Find a longest unbroken block of numbers that is in both lists.", ("l1", "l2")
    ),
)
PROBLEMS = {problem.name: problem for problem in _PROBLEMS}


def named(task: str) -> Problem:
    if task not in PROBLEMS:
        raise UsageError(
            f"The task {shown(str(task))} is unknown.{did_you_mean(str(task), PROBLEMS)} "
            f"Choose from: {', '.join(PROBLEMS)}."
        )
    return PROBLEMS[task]
