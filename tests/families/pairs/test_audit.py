import collections
import json
import math
from pathlib import Path

import pytest

from launch import audit as launcher
from sgjax import UsageError
from sgjax.families.pairs import audit
from tests.helpers import reference_file, write_pairs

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
