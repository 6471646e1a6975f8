"""A directory keeps the definitions that its runs used, and nothing else of a script."""

import json
import linecache
import pickle
import random
import runpy
import sys
from pathlib import Path

import pytest

import sgjax
from sgjax.config import definitions, user_code
from tests.store import checksums

KEY = "made-up-key"
SCRIPT = """
import argparse, contextlib, functools, os, sgjax
from collections import Counter, OrderedDict
import words.letters
from words import ENDING, TOKEN as token

os.environ.get("NAME", "made-up-key")
parser = argparse.ArgumentParser()
parser.add_argument("--key", default="made-up-key")
COUNT, pair = 9, "made-up-key"  # The name of a local function too.
choices = "made-up-key"  # And that of an attribute.
RULES, SKIPPED = {}, []
for letter in "abc":
    print("made-up-key")
    if letter == "b":
        continue
    SKIPPED.append(letter)
try:
    from missing import SEPARATOR
    print("made-up-key")
except ImportError:
    SEPARATOR = " "

def rule(function):
    RULES[function.__name__] = function
    return function

@rule
def reverse(letters):
    return letters[::-1]

def login():
    return "made-up-key"

class Words:
    def draw(self, rng):
        return rng.choices(words.letters.ALL, k=3)

def generate(rng, order=RULES["reverse"]):
    # key = "made-up-key"
    def pair():
        drawn = Words().draw(rng)
        target = [*order(drawn), *Counter(SKIPPED), ENDING, os.curdir]
        return SEPARATOR.join(drawn), SEPARATOR.join(target)
    return {split: [pair() for _ in range(COUNT)] for split in ("train", "id", "ood")}

def rotate(letters):
    return letters[1:] + letters[:1]

def sweep(generator, key="made-up-key"):
    return sgjax.sweep(family, generator=generator, preset="smoke", seeds=0, out="out")

def main(key="made-up-key"):
    password = "made-up-key"
    order = sorted
    def inner(rng):
        return generate(rng, order)
    return sweep(inner, password)

if __name__ == "__main__":
    unused = "made-up-key"
    found = CALL
"""
PACKAGE = {
    "__init__.py": "from .letters import *\nTOKEN = 'made-up-key'",
    "letters.py": "ALL = 'abcd'\nENDING = ALL[0]\nSECRET = 'made-up-key'",
}


@pytest.fixture(autouse=True)
def _package():
    Path("words").mkdir()
    for name, text in PACKAGE.items():
        Path("words", name).write_text(text)
    yield
    forget_package()


def forget_package():
    for name in ("words", "words.letters"):
        sys.modules.pop(name, None)


def run_script(call):
    Path("idea.py").write_text(SCRIPT.replace("CALL", call))
    return runpy.run_path("idea.py", {"family": checksums.family()}, "__main__")["found"]


def holding(text):
    stored = (path for path in Path("out").rglob("*") if path.is_file())
    return [path.name for path in stored if text.encode() in path.read_bytes()]


@pytest.mark.parametrize("call", ["sweep(generate)", "sweep('idea:generate')"])
def test_what_is_kept_draws_the_same_examples_and_holds_no_key(call, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["idea.py", f"--key={KEY}"])
    found = run_script(call)
    assert holding(KEY) == holding("OrderedDict") == holding("rotate") == []
    assert (
        "--key" not in json.loads(Path("out/manifest.json").read_text())["commands"][0]["command"]
    )

    kept = {path.name: path.read_text() for path in Path("out/code").rglob("*.txt")}
    Path("words/__init__.py").write_text(kept.pop("words.py.txt"))
    Path("words/letters.py").write_text(kept.pop("words.letters.py.txt"))
    forget_package()
    (script,) = kept.values()
    names = {}
    exec(script, names)
    assert checksums.checksum(names["generate"](random.Random(0))) == found.checksum[0]


@pytest.mark.parametrize(
    ("call", "needed"),
    [
        ("main()", "order = sorted"),
        ("sweep(functools.partial(generate, order=rotate))", "def rotate"),
        ("sweep(lambda rng: generate(rng, rotate), 'made-up-key')", "def rotate"),
    ],
)
def test_a_closure_a_partial_and_a_lambda_are_kept_without_what_surrounds_them(call, needed):
    run_script(call)
    assert holding(needed) and holding("def generate") and not holding(KEY)
    assert KEY.encode() not in pickle.dumps(user_code.command().passed_only()["sources"])


def test_two_functions_of_one_script_are_both_kept():
    Path("mine.py").write_text(
        "def first(rng): return dict.fromkeys(('train', 'id', 'ood'), [('a', 'b')])\n"
        "def second(rng): return dict.fromkeys(('train', 'id', 'ood'), [('a', 'c')])\n"
    )
    for name in ("first", "second"):
        assert not holding(f"def {name}")
        sgjax.sweep(checksums.family(), generator=f"mine:{name}", preset="smoke", out="out")
    assert holding("def first") and holding("def second")


def test_a_notebook_keeps_its_functions_and_not_the_rest_of_their_cells(monkeypatch):
    cells = [
        f"def pairs(): return [('a', 'b')]\nKEY = {KEY!r}\n",
        f"print({KEY!r})\n"
        "def generate(rng): return dict.fromkeys(('train', 'id', 'ood'), pairs())\n",
    ]
    names = {"__name__": "notebook"}
    for number, cell in enumerate(cells):
        file = f"<cell {number}>"
        monkeypatch.setitem(linecache.cache, file, (len(cell), None, cell.splitlines(True), file))
        exec(compile(cell, file, "exec"), names)
    sgjax.sweep(checksums.family(), generator=names["generate"], preset="smoke", out="out")
    assert holding("def pairs") and holding("def generate") and not holding(KEY)


def test_imports_that_lead_back_to_their_package_come_to_an_end():
    texts = {"package": b"from .compiled import *\ndef used(): return compiled.f()\nKEY = 1"}
    kept = definitions.excerpts(texts, {"package": definitions.Wanted({"used"})})
    assert b"def used" in kept["package"] and b"KEY" not in kept["package"]


def test_a_family_is_kept_with_its_declaration():
    Path("idea.py").write_text(
        "import sgjax\nfrom tests.toy import ToyTask, toy_family\n"
        f"class Mine(ToyTask): pass\nKEY = {KEY!r}\nFAMILY = toy_family(Mine)\n"
        "sgjax.sweep(FAMILY, out='out', seeds=0)\n"
    )
    runpy.run_path("idea.py", run_name="__main__")
    assert holding("FAMILY = toy_family(Mine)") and holding("class ToyTask") and not holding(KEY)
