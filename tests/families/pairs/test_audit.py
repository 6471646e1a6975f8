import collections
import itertools
import json
import math
import random
from pathlib import Path

import pandas as pd
import pytest

from examples.skewed_slots import generate
from experiments.entropy.predictors.analysis import statistics
from launch import audit as launcher
from sgjax import UsageError
from sgjax.families.pairs import audit
from tests.helpers import ROOT, reference_file, write_pairs

EXECUTION_ORDER = r"^(?=(?:.* after )?(?P<first>\w+))(?:.* and )?(?P<second>\w+)"


def scan(split):
    return audit(*(reference_file(f"pairs/scan/tasks_{s}_{split}.txt") for s in ("train", "test")))


def test_it_finds_what_makes_each_scan_split_hard():
    assert not scan("simple").warnings
    assert list(scan("length").warnings) == ["output_length"]
    jump = scan("addprim_jump")
    assert jump.words.iloc[0][["word", "entropy", "new_share"]].tolist() == ["jump", 0, 1]
    assert list(jump.warnings) == ["new_contexts"]


@pytest.mark.parametrize(
    ("name", "entropy"), [("degenerate", 0), ("10", 1.017), ("20", 1.996), ("uniform", 3)]
)
def test_slots_recover_the_authors_entropy(name, entropy):
    files = (reference_file(f"entropy/vertical/{n}.txt") for n in (f"high_{name}", "test"))
    slots = audit(*files, slots=EXECUTION_ORDER).slots.set_index("slot")
    assert slots.entropy["second"] == pytest.approx(entropy, abs=1e-3)
    assert slots.new_share["first"] == 1


TRAIN = [("a b", "X"), ("a b", "X"), ("a c b", "Y"), ("b a", "Y Z"), ("$d$", "X")]
TEST = [("a b", "X"), ("b a", "X"), ("$d$ a b", "Q"), ("e", "X")]


def test_the_counts_and_words_agree_with_plain_python():
    found = audit(write_pairs("train.tsv", TRAIN), write_pairs("test.tsv", TEST))
    assert list(found.counts.values()) == [5, 4, 4, 1, 1, 0, 1, 1]
    assert found.unseen == {"input": ["e"], "output": ["Q"]}

    def contexts(rows, word):
        padded = [[None, *source.split(), None] for source, _ in rows]
        return [(p[i - 1], p[i + 1]) for p in padded for i in range(len(p)) if p[i] == word]

    assert set(found.words.word) == {"a", "b", "$d$", "e"}
    for row in found.words.itertuples():
        seen, tested = collections.Counter(contexts(TRAIN, row.word)), contexts(TEST, row.word)
        shares = [count / seen.total() for count in seen.values()]
        assert row.entropy == pytest.approx(-sum(p * math.log2(p) for p in shares))
        assert row.new_share == sum(context not in seen for context in tested) / len(tested)


def test_the_launcher_prints_json_and_draws(capsys):
    files = [f"--train={write_pairs('a.tsv', TRAIN)}", f"--test={write_pairs('b.tsv', TEST)}"]
    launcher.main([*files, "--json", r"--slots=(?P<one>\w)(?P<two>z)?"])
    printed = json.loads(capsys.readouterr().out)
    assert {"overlap", "conflict", "unseen_output"} <= printed["warnings"].keys()
    assert [slot["train_fillers"] for slot in printed["slots"]] == [3, 0]
    assert Path("runs/audit/audit.png").stat().st_size > 10_000
    for slots, message in {
        "(": "no regular expression",
        "a": "no named",
        "(?P<x>z)": "matches no",
    }.items():
        with pytest.raises(UsageError, match=message):
            audit("a.tsv", "b.tsv", slots=slots)


@pytest.mark.parametrize("row", [1, 20, 34])
def test_counterexamples_are_counted_as_in_the_study_of_predictors(row):
    points = pd.read_csv(ROOT / "experiments/entropy/predictors/points.csv")
    knobs = points.to_dict("records")[row]
    studied = statistics(300, **{name.split(".")[1]: value for name, value in knobs.items()})
    found = audit(generator=generate, seed=300, slots=EXECUTION_ORDER, **knobs)
    held_out = found.held_out.set_index("slot").loc["first"]
    assert (held_out.trained_in, held_out.fillers) == ("second", 1)
    assert held_out.distinct_counterexamples == round(2 ** studied["log2_distinct_rare"])
    assert held_out.counterexample_share == pytest.approx(studied["rare_share"])
    assert held_out.mutual_information == pytest.approx(studied["mutual_information"])
    assert "19 to 5,000" in str(found)


@pytest.mark.parametrize("seed", range(8))
def test_held_out_fillers_agree_with_plain_python(seed):
    rng = random.Random(seed)
    words = ["a", "b", "c", "None", "nan"]
    allowed = [rng.sample(words, 3) for _ in range(3)]
    # An input of one word does not match, and one of two leaves the last slot empty.
    train = [
        ([rng.choice(own) for own in allowed][: rng.randint(1, 3)], rng.choice("XY"))
        for _ in range(40)
    ]
    test = [(rng.choices(words, k=rng.randint(1, 3)), "X") for _ in range(10)]
    files = (
        write_pairs(name, [(" ".join(source), target) for source, target in rows])
        for name, rows in (("train.tsv", train), ("test.tsv", test))
    )
    found = audit(*files, slots=r"^(?P<s0>\w+) (?P<s1>\w+)(?: (?P<s2>\w+))?")

    def filling(rows, slot):
        return [row for row in rows if len(row[0]) > max(slot, 1)]

    def fillers(rows, slot):
        return [source[slot] for source, _ in filling(rows, slot)]

    expected = {}
    for slot, other in itertools.permutations(range(3), 2):
        here, there = fillers(train, slot), fillers(train, other)
        held_out = set(fillers(test, slot)) & set(there) - set(here)
        against = [(*s, t) for s, t in filling(train, other) if s[other] in here]
        information = 0
        for word in words:
            shares = [own.count(word) / len(own) for own in (here, there)]
            information += sum(p / 2 * math.log2(2 * p / sum(shares)) for p in shares if p)
        if held_out:
            row = len(held_out), len(set(against)), len(against) / len(there), information
            expected[f"s{slot}", f"s{other}"] = pytest.approx(row)
    assert expected
    assert {row[:2]: row[2:] for row in found.held_out.itertuples(index=False)} == expected
    assert len(json.loads(found.to_json())["held_out"]) == len(expected)


def test_a_split_without_held_out_fillers_has_no_counterexamples_to_show():
    file = write_pairs("train.tsv", TRAIN)
    found = audit(file, file, slots=r"(?P<one>\w) (?P<two>\w)")
    assert found.held_out.empty
    assert "counterexample" not in str(found)
