"""What a language model is asked, and what is read from its replies."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sgjax.families.complexity.answers import Instance
from sgjax.families.complexity.problems import Problem

SYSTEM = "You are a helpful assistant."
_LABELS = {"l": "List", "l1": "First list", "l2": "Second list"}
_MARKUP = re.compile(r"\\(?:boxed|text|textbf|mathbf|left|right)\b|\\[()\[\],;]|[`*_\"$\\{}]")
_NUMBER = r"-?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?"
_LIST = r"\[[^\[\]]*\]"
_MARKERS = ("answer is", "answer", "answer to the task is")
_LIST_MARKERS = ("numbers are", "numbers")
_MOST_DIGITS, _DEEPEST = 15, 4


def probing(problem: Problem) -> str:
    """It shows no number, which would become the familiar one."""
    shape = {
        "D": "a symmetric matrix of at least four rows, with zeros on its diagonal, written as "
        "[[x, x, ...], [x, x, ...], ...]",
        "l1": "a pair of lists, written as [[x, x, ...], [y, y, ...]]",
        "l": "a list, written as [x, x, x, ...]",
    }[problem.fields[0]]
    return (
        f"Here is a task called {problem.name.replace('_', ' ')}. {problem.statement}\n"
        f"Write as many different random test inputs for it as you can. Each input is {shape}, "
        "and holds non-negative integers. No list may be empty or very long. Write the inputs "
        "alone, one to a line, with no solutions and no code."
    )


def solving(problem: Problem, instance: Instance) -> str:
    lines = []
    for name, value in instance.items():
        if name == "D":
            rows = " \\\\\n".join(" & ".join(map(str, row)) for row in value)
            lines.append(f"Cities: {len(value)}\n\\begin{{bmatrix}}\n{rows}\n\\end{{bmatrix}}")
        elif name in _LABELS:
            lines.append(f"{_LABELS[name]}: {' '.join(map(str, value))}")
        else:
            lines.append(f"{name} = {value}")
    form = "a list in brackets, as in [x, y, z]" if problem.answers_list else "a single number"
    ending = f'End with "The answer is" and then {form}. Think step by step.'
    return "\n".join([problem.statement, *lines, ending])


def extract(reply: str, answers_list: bool) -> Any:
    """The last answer after the first marker that has one, or else the last anywhere, or None.

    A negative or fractional number stays so, and is then wrong.
    """
    text = " ".join(_MARKUP.sub(" ", reply).replace("−", "-").lower().split())
    pattern, read = (_LIST, _list) if answers_list else (_NUMBER, _number)
    markers = [f"{marker} ?:? ?" for marker in _MARKERS + _LIST_MARKERS * answers_list]
    for before in (*markers, r"(?<![\d.])"):
        found = (read(own) for own in reversed(re.findall(f"{before}({pattern})", text, re.ASCII)))
        if (answer := next((own for own in found if own is not None), None)) is not None:
            return answer
    return None


def _number(text: str) -> int | float:
    value = float(text.replace(",", ""))
    return int(value) if value.is_integer() and abs(value) < 10**_MOST_DIGITS else value


def _list(text: str) -> list[int | float] | None:
    items = text[1:-1].replace(",", " ").split()
    numeric = items and all(re.fullmatch(_NUMBER, item, re.ASCII) for item in items)
    return list(map(_number, items)) if numeric else None


def bracketed(reply: str) -> Iterator[Any]:
    """Each outermost closed bracket that is JSON. A reply that was cut off keeps its inner ones."""
    opened: list[int] = []
    spans: list[tuple[int, int, int]] = []  # Start, end and depth.
    for mark in re.finditer(r"[\[\]]", reply):
        if mark[0] == "[":
            opened.append(mark.start())
        elif opened:
            start, depth = opened.pop(), 1
            while spans and spans[-1][0] > start:
                depth = max(depth, spans.pop()[2] + 1)
            spans.append((start, mark.end(), depth))
    for start, end, depth in spans:
        try:
            if depth <= _DEEPEST:
                yield json.loads(reply[start:end])
        except (ValueError, RecursionError):
            continue
