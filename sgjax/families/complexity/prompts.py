"""What a language model is asked."""

from sgjax.families.complexity.answers import Instance
from sgjax.families.complexity.problems import Problem

SYSTEM = "You are a helpful assistant."
_LABELS = {"l": "List", "l1": "First list", "l2": "Second list"}
_SHAPES = {
    "D": "a symmetric matrix of four to six rows, with zeros on its diagonal, written as "
    "[[x, x, ...], [x, x, ...], ...]",
    "l1": "a pair of lists of four to eight numbers each, written as [[x, x, ...], [y, y, ...]]",
    "l": "a list of six to ten numbers, written as [x, x, x, ...]",
}


def probing(problem: Problem) -> str:
    """Builds the probing prompt. It shows no digit, which would become the familiar one."""
    return (
        f"Here is a task called {problem.name.replace('_', ' ')}. {problem.statement}\n"
        f"Write different random test inputs for it. Each input is {_SHAPES[problem.fields[0]]}, "
        "and holds non-negative integers. Write the inputs alone, one to a line, with no "
        "solutions and no code."
    )


def start_of_probe(problem: Problem) -> str:
    """Returns the reply's prefix. Without one, a small model writes code or prose."""
    return "[" if problem.fields[0] == "l" else "[["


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
