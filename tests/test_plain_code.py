"""Two ways of saving a line that the project does without.

Text multiplied by a NumPy boolean raises an error, and both are harder to read than the plain form.
"""

import ast

import pytest

from tests.helpers import ROOT

FOLDERS = ("sgjax", "launch", "benchmarks", "examples", "experiments", "docs", "tests", ".ci")


def is_text_or_sequence(node):
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | bytes)
    return isinstance(node, ast.JoinedStr | ast.List | ast.Tuple)


def is_condition(node):
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id == "bool"
    return isinstance(node, ast.Compare | ast.BoolOp)


def faults(source):
    """Yields the number of each faulty line, and the remedy."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            factors = (node.left, node.right)
            if any(map(is_text_or_sequence, factors)) and any(map(is_condition, factors)):
                yield node.lineno, "write an `if`, and do not multiply by a condition"
        if isinstance(node, ast.Call):
            for argument in node.args:
                is_starred = isinstance(argument, ast.Starred)
                if is_starred and isinstance(argument.value, ast.List | ast.Tuple):
                    yield argument.lineno, "pass the arguments themselves"


def test_the_project_has_neither():
    paths = list(ROOT.glob("*.py"))
    for folder in FOLDERS:
        paths += (ROOT / folder).rglob("*.py")
    assert ROOT / "sgjax/api.py" in paths
    found = [
        f"{path.relative_to(ROOT)}:{line}: {remedy}"
        for path in sorted(paths)
        if not path.is_relative_to(ROOT / "tests/fixtures")
        for line, remedy in faults(path.read_bytes())
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "'s' * (count != 1)",
        "f'of {count}' * (a and b)",
        "(not quiet) * [message]",
        "(name,) * bool(name)",
        "call(*[flag] * (a > b))",
        "call(*(a, b), c)",
        "call(a, *[b, c])",
    ],
)
def test_each_form_is_found(source):
    assert len(list(faults(source))) == 1


@pytest.mark.parametrize(
    "source",
    ["[0] * (width - len(row))", "scores * (ids > 0)", "call(*row)", "call(*[x for x in y])"],
)
def test_padding_masks_and_unpacking_are_allowed(source):
    assert not list(faults(source))
