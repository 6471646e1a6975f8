"""A generator is known by what it draws, however it is written, edited or given."""

import ast
import importlib
import json
import os
import random
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from tests.helpers import ROOT
from tests.store import checksums

TEMPLATE = """{comment}
import argparse, dataclasses, functools
import numpy as np

@dataclasses.dataclass
class Config:
    count: int

@functools.cache
def letters():
    return {letters!r}

CONFIG, ARGS = Config({count}), argparse.Namespace(tests={tests})
ODD_SEED, ODD_KNOB = np.array([{odd_seed}]), functools.partial(int, {odd_knob})
RULES = {{"main": lambda words: words[::{direction}]}}

def make(suffix):
    def {name}(rng, length=2{unused}):
        odd = rng.getstate() == type(rng)(int(ODD_SEED[0])).getstate() or length == ODD_KNOB()
        ending = [suffix, open("ending.txt").read(), "odd" * odd]
        def pair():
            words = rng.choices(letters(), k=length)
            return " ".join(words), " ".join(RULES["main"](words) + ending).strip()
        return {{"train": [pair() for _ in range(CONFIG.count)], "id": [pair()],
                "ood": [pair() for _ in range(ARGS.tests)]}}
    return {name}

{name} = make({suffix!r})
"""
EDITS = {
    "letters": ["abc", "abd"],
    "count": [12, 13],
    "direction": [1, -1],
    "suffix": ["x", "y"],
    "ending": ["p", "q"],
    "odd_seed": [99, 2, 3],  # These change a single seed's examples, or one knob value's.
    "odd_knob": [99, 3],
    "tests": [4, 5],
}
HARMLESS = {
    "comment": ["", "# A note."],
    "name": ["generate", "draw"],
    "unused": ["", ", verbose=False"],
}


def written(state):
    Path("ending.txt").write_text(state["ending"])
    return TEMPLATE.format(**state)


def oracle(state, length, seed):
    """Plain Python, from the same text."""
    names = {}
    exec(written(state), names)
    return checksums.checksum(names[state["name"]](random.Random(seed), length))


def command(way, state, family, flags):
    text = written(state)
    name = state["name"]
    if way == "module":
        Path("mine.py").write_text(text)
        return sgjax.sweep(family, generator=f"mine:{name}", **flags)
    if way == "script":
        call = f"\nimport sgjax\nfound = sgjax.sweep(family, generator={name}, **flags)\n"
        Path("idea.py").write_text(text + call)
        return runpy.run_path("idea.py", {"family": family, "flags": flags}, "__main__")["found"]
    names = {"__name__": "__main__"}  # As in a notebook.
    exec(text, names)
    return sgjax.sweep(family, generator=names["make"](state["suffix"]), **flags)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(6))
def test_random_edits_never_mix_examples_and_harmless_ones_train_nothing(number):
    rng = random.Random(number)
    trained = []
    history = []
    family = checksums.family(trained)
    state = {k: v[0] for k, v in (EDITS | HARMLESS).items()}
    done = set()  # The knobs and seeds that have trained since the examples last changed.
    for _ in range(8):
        edit = rng.choice([*EDITS, *HARMLESS, *HARMLESS])
        others = [value for value in (EDITS | HARMLESS)[edit] if value != state[edit]]
        state = {**state, edit: rng.choice(others)}
        history.append(state)
        done = done if edit in (*HARMLESS, "tests") else set()
        lengths = rng.sample([2, 3], rng.randint(1, 2))
        seeds = rng.sample(range(4), 2)
        flags = {"preset": "smoke", "out": "out", "generator.length": lengths, "seeds": seeds}
        trained.clear()
        asked = command(rng.choice(["module", "script", "closure"]), state, family, flags)

        wanted = {(length, seed) for length in lengths for seed in seeds}
        assert not done & {(dict(s.generator_knobs)["length"], s.seed) for s in trained}
        done |= wanted
        assert sorted(rows(asked)) == sorted((*run, oracle(state, *run)) for run in wanted)
        table = pd.read_csv("out/results.csv")
        version = table.get("generator_version", pd.Series("latest", table.index))
        for _, line in table.groupby(["generator", version]):
            assert not line.duplicated(["generator.length", "seed"]).any()
            assert any(all(oracle(s, *run) == got for *run, got in rows(line)) for s in history)
        latest = table[(table.generator == asked.generator[0]) & (version == "latest")]
        assert all(oracle(state, *run) == got for *run, got in rows(latest))
        summary = pd.read_csv("out/summary.csv")
        assert len(summary) == len(table.groupby(["generator", version, "generator.length"]))
        if all(len({s[name] for s in history}) == 1 for name in EDITS):
            assert table.generator.nunique() == 1 and "generator_version" not in table


def rows(table):
    return list(table[["generator.length", "seed", "checksum"]].itertuples(False, None))


SMALL = """
WORDS = {words}
def generate(rng, size=9):
    words = list(WORDS)
    pairs = [(rng.choice(words), rng.choice(words)) for _ in range(3 * size)]
    return {{"train": pairs[:size], "id": pairs[size:-size], "ood": pairs[-size:]}}
"""
FLAGS = {"preset": "smoke", "out": "out", "seeds": 0}


def sweep(generator="mine:generate", trained=None, **flags):
    return sgjax.sweep(checksums.family(trained), generator=generator, **FLAGS | flags)


def test_labels_name_the_latest_version_and_going_back_trains_nothing():
    trained = []
    for words in ("'ab'", "'cd'", "'ef'", "'ab'"):
        Path("mine.py").write_text(SMALL.format(words=words))
        last = sweep(trained=trained)
    table = pd.read_csv("out/results.csv").set_index("generator_version")
    assert len(trained) == 3 and list(table.index) == ["latest", "v1", "v2"]
    assert table.run_id["latest"] == last.run_id[0]
    assert "<td>latest</td>" in Path("out/report.html").read_text()
    paired = sgjax.report("out", family=checksums.family(), baseline="generator_version=v2")
    assert paired.checksum_mean[0] == table.checksum["latest"] - table.checksum["v2"]


def test_a_renamed_knob_makes_no_new_condition():
    Path("mine.py").write_text(SMALL.format(words="'ab'"))
    before = sweep(**{"generator.size": "5,6"})
    Path("mine.py").write_text(SMALL.format(words="'ab'").replace("size", "count"))
    assert sweep(**{"generator.count": "5,6"}).run_id.equals(before.run_id)
    assert pd.read_csv("out/summary.csv")["generator.count"].tolist() == [5, 6]


def test_two_functions_of_one_name_are_two_conditions_in_any_order():
    def make(words):
        exec(SMALL.format(words=repr(words)), names := {"__name__": "__main__"})
        return names["generate"]

    first = sweep([make("ab"), make("cd")])
    assert first.generator.tolist() == ["__main__:generate", "__main__:generate#2"]
    assert first.checksum.nunique() == 2
    assert sweep([make("cd"), make("ab")]).run_id.tolist() == first.run_id.tolist()[::-1]
    assert len(pd.read_csv("out/results.csv")) == 2


def test_a_passed_function_is_used_as_it_is_and_a_named_one_follows_its_file(monkeypatch):
    lazy = SMALL.format(words="None").replace(
        "list(WORDS)", "list(WORDS or __import__('lazy').ALL)"
    )
    Path("mine.py").write_text(lazy)
    Path("lazy.py").write_text("ALL = 'ab'")
    for name in ("mine", "lazy"):
        monkeypatch.setitem(sys.modules, name, None)  # So that they are gone afterwards.
        del sys.modules[name]
    mine = importlib.import_module("mine")

    def expected(words):
        exec(SMALL.format(words=repr(words)), names := {})
        return checksums.checksum(names["generate"](random.Random(0)))

    mine.WORDS = "xy"
    assert sweep(mine.generate).checksum[0] == expected("xy")
    assert sweep().checksum[0] == expected("ab")
    Path("lazy.py").write_text("ALL = 'cd'")  # Of the same size, and within the same second.
    assert sweep().checksum[0] == expected("cd")
    assert sys.modules["mine"] is mine and mine.WORDS == "xy" and "lazy" not in sys.modules


@pytest.mark.slow
def test_one_that_walks_a_set_of_strings_is_told_why_its_runs_differ():
    Path("mine.py").write_text(SMALL.format(words=set("abcdefgh")))
    call = f"from {__name__} import sweep; print(sweep().run_id[0])"
    said = [
        subprocess.run(
            [sys.executable, "-c", call],
            env={**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
            check=True,
        )
        for seed in "12"
    ]
    assert said[0].stdout != said[1].stdout
    assert ["PYTHONHASHSEED" in one.stderr for one in said] == [False, True]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"ood":', '"long": pairs[:2], "ood":', "mine:generate has gained the split long. 1 "),
        (' "extra": pairs[:3],', "", "mine:generate has lost the split extra. 1 "),
        ("pairs[-size:]", "pairs[-2:]", "mine:generate draws other examples for ood. 1 "),
    ],
)
def test_the_warning_names_the_splits_that_an_edit_changed(old, new, said, caplog):
    source = SMALL.format(words="'abcdef'").replace('"id":', '"extra": pairs[:3], "id":')
    Path("mine.py").write_text(source)
    sweep()
    Path("mine.py").write_text(source.replace(old, new))
    sweep(seeds=5)  # Its splits all differ from those of the stored run.
    assert said in caplog.text and "PYTHONHASHSEED" not in caplog.text


def test_a_merge_pools_seeds_of_one_version_and_keeps_others_apart():
    family = checksums.family()
    for out, words, seeds in (("a", "'ab'", 2), ("b", "'ab'  # Same.", 3), ("c", "'cd'", "3,4")):
        Path("mine.py").write_text(SMALL.format(words=words))
        sweep(out=out, seeds=seeds)
    for _ in range(2):
        summary = sgjax.merge("a", "b", "c", out="all", family=family)
        assert summary[["generator_version", "count"]].to_numpy().tolist() == [
            ["latest", 2],
            ["v1", 2],
        ]
    assert sorted(pd.read_csv("all/results.csv").query("generator_version == 'v1'").seed) == [2, 3]


def test_without_its_amendments_a_sweep_splits_but_never_mixes():
    Path("mine.py").write_text(SMALL.format(words="'ab'"))
    sweep(seeds="0,1")
    sweep("mine:generate", seeds=2)
    Path("mine.py").write_text(SMALL.format(words="'ab'").replace("generate", "draw"))
    sweep("mine:draw", seeds=3)
    Path("out/amendments.json").unlink()
    assert sgjax.report("out", family=checksums.family())["count"].tolist() == [1, 3]
    sweep("mine:draw", seeds=3)
    assert pd.read_csv("out/summary.csv")["count"].tolist() == [4]


def test_the_directory_keeps_the_source_and_a_command_that_can_be_given_again(monkeypatch):
    source = "import helper\n" + SMALL.format(words="helper.WORDS")
    Path("mine.py").write_text(source)
    Path("helper.py").write_text("WORDS = 'ab'")
    family = checksums.family()
    trained = []
    monkeypatch.setattr("sgjax.families.pairs.FAMILY", family)
    points = pd.DataFrame({"generator.size": [5, 6], "width": [8, None]})
    first = sgjax.sweep(
        "pairs", generator="mine:generate", points=points, seeds=range(2), out=Path("out")
    )
    kept = {
        path.name: ast.dump(ast.parse(path.read_text())) for path in Path("out/code").rglob("*.txt")
    }
    wanted = {"mine.py.txt": source, "helper.py.txt": "WORDS = 'ab'"}
    assert kept == {name: ast.dump(ast.parse(text)) for name, text in wanted.items()}
    (entry,) = json.loads(Path("out/manifest.json").read_text())["commands"]
    monkeypatch.setattr("sgjax.families.pairs.FAMILY", checksums.family(trained))
    assert eval(entry["command"]).equals(first) and not trained
