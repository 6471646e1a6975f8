"""Leaks, ceilings, several answers and the fit, on files and on generators."""

import collections
import json
import random
import re
from pathlib import Path

import pandas as pd
import pytest

import sgjax
import sgjax.extend
from launch import audit as audit_launcher
from sgjax.data.pairs import collect
from sgjax.families import pairs
from sgjax.families.pairs import figures
from sgjax.seq2seq import checks
from sgjax.seq2seq.corpus import Corpus
from tests.helpers import write_pairs

pytestmark = pytest.mark.usefixtures("no_pictures")
FITS = {"preset": "smoke", "steps": 150, "learning_rate": 0.02, "dropout": 0, "width": 16}
FITS |= {"layers": 1, "evaluations": 1, "seeds": 0, "out": "out", "progress": False}
LETTERS = "abcdef"
TRAIN = [(f"{a} {b}", a) for a in LETTERS for b in LETTERS if a != b]


def corpus_of(train, test):
    """Each test example is an input and its answers."""
    rows = (
        (at, (source, answer)) for at, (source, answers) in enumerate(test) for answer in answers
    )
    train = collect(enumerate(train), None)
    test = collect(rows, None).grouped([len(answers) for _, answers in test])
    return Corpus.of({"train": [train], "id": [train], "ood": [test]}, ["ood"])


@pytest.mark.parametrize("seed", range(25))
def test_the_shares_and_the_ceiling_are_those_of_plain_python(seed):
    rng = random.Random(seed)
    train = [(rng.choice("abcd"), rng.choice("xyz")) for _ in range(5)]
    test = [(rng.choice("abcdef"), rng.sample("xyzw", rng.randint(1, 2))) for _ in range(12)]
    inputs, outputs = map(set, zip(*train, strict=True))
    leaked = [any((source, answer) in train for answer in answers) for source, answers in test]
    votes = collections.defaultdict(collections.Counter)
    for source, answers in test:  # A model cannot tell unknown words apart.
        votes[source if source in inputs else "?"].update(outputs.intersection(answers))
    expected = {
        "ood_in_train": sum(leaked),
        "ood_contradicted": sum(source in inputs for source, _ in test) - sum(leaked),
        "ood_unknown_input": sum(source not in inputs for source, _ in test),
        "ood_unwritable": sum(not outputs.intersection(answers) for _, answers in test),
        "ood_ceiling": sum(max(counts.values(), default=0) for counts in votes.values()),
    }
    facts = corpus_of(train, test).facts
    assert {name: 12 * facts[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ([("a a", ["a"]), ("b b", ["b", "c"])], []),
        ([("a b", ["a"]), ("b b", ["b"])], ["50% of the examples of ood are also in training"]),
        ([("a b", ["b"])], ["100% of the examples of ood have an input that training gives"]),
        (
            [("a a", ["a"]), ("a a", ["b"])],
            ["a ceiling of 0.500. Some inputs have several outputs"],
        ),
        ([("a a", ["a"]), ("b b", ["z"])], ["0.500. 50% of the examples of ood need a word"]),
        ([("aa", ["a"]), ("bb", ["a"])], ["give --characters"]),
    ],
)
def test_each_fault_of_a_test_split_gets_its_warning(test, said):
    facts = pd.DataFrame([corpus_of(TRAIN, test).facts]).filter(like="ood_")
    found = list(checks.warnings(facts, whole_words=True))
    assert len(found) == len(said) and all(map(str.__contains__, found, said))


def test_a_test_file_may_have_any_name():
    facts = (
        corpus_of(TRAIN, [("a b", ["a"])])
        .checked["ood"]
        .facts("ood", True, suffix="[not_in_train]")
    )
    (said,) = checks.warnings(pd.DataFrame([facts]), whole_words=True)
    assert "ood[not_in_train] are also in training" in said


@pytest.mark.parametrize(
    ("train", "fresh", "advice"),
    [(0.4, 0.3, "never fitted.*--steps"), (1, 0.3, "memorised.*more examples"), (1, 0.95, "^$")],
)
def test_a_model_that_never_fitted_is_told_from_one_that_memorised(train, fresh, advice):
    scores = {"train_accuracy": train, "id_accuracy": fresh, "ood_accuracy": 0.1}
    runs = pd.DataFrame([scores]).assign(characters=False, status="done")
    tables = sgjax.extend.Tables(runs, [], list(scores), {}, [])
    said = " ".join(figures._of_fit(tables, [("lstm", runs)]))
    assert re.search(advice, said)


@pytest.mark.slow
def test_files_are_checked_each_and_any_listed_answer_counts(capsys):
    write_pairs("train.tsv", TRAIN)
    # Two that it has learned, and one that it cannot write.
    write_pairs("leaky.tsv", [*TRAIN[:2], ("a a", "z")])
    listed = [{"source": source, "target": [["f f f"], [target]]} for source, target in TRAIN[:4]]
    Path("listed.jsonl").write_text("\n".join(map(json.dumps, listed)))
    flags = {"train": "train.tsv", "dev": "train.tsv", "save_predictions": True, **FITS}
    (run,) = sgjax.sweep("pairs", test=["leaky.tsv", "listed.jsonl"], **flags).to_dict("records")
    assert (run["train_accuracy"], run["ood_examples"], run["ood_accuracy[listed]"]) == (1, 7, 1)
    assert (
        run["ood_accuracy"] == pytest.approx(6 / 7) == pd.read_csv("out/curves.csv").ood_accuracy[0]
    )
    assert run["ood_accuracy[leaky]"] == pytest.approx(2 / 3) == run["ood_in_train[leaky]"]
    assert run["ood_accuracy_unseen[leaky]"] == 0
    (predictions,) = map(pd.read_csv, Path("out/predictions").iterdir())
    assert predictions.score.tolist() == [1, 1, 0, 1, 1, 1, 1]
    for said in (capsys.readouterr().out, Path("out/report.html").read_text()):
        assert "67% of the examples of ood[leaky] are also in training" in said
        assert said.count("ood_accuracy_unseen[leaky]") > 1

    write_pairs("repeated.tsv", [*TRAIN[:2], (TRAIN[0][0], "f")])
    assert set(sgjax.plan("pairs", test="repeated.tsv", **flags).status) == {"to score"}
    both = sgjax.sweep("pairs", test="repeated.tsv", any_answer=[False, True], **flags)
    assert sorted(both.ood_accuracy) == pytest.approx([2 / 3, 1])
    assert sorted(both.ood_ceiling) == pytest.approx([2 / 3, 1])


def generate(rng, leak=1):
    ood = [*TRAIN[:leak], ("a a", set(LETTERS)), ("b b", "z")]
    return {"train": TRAIN, "id": TRAIN, "ood": ood}


@pytest.mark.slow
def test_a_generator_is_checked_and_may_list_answers(caplog):
    flags = {"generator": generate, "metric": "token_accuracy", **FITS}
    (run,) = sgjax.sweep("pairs", **flags).itertuples()
    assert (run.train_accuracy, run.train_exact_match, run.ood_accuracy_unseen) == (1, 1, 0.5)
    assert run.ood_accuracy == pytest.approx(run.ood_exact_match) == 2 / 3
    assert "33% of the examples of ood are also in training" in caplog.text


def test_the_audit_takes_a_generator_and_its_knobs(capsys):
    found = pairs.audit(generator=generate, **{"generator.leak": 3})
    assert found.counts["test_also_in_train"] == 3 and "several_outputs" not in found.warnings
    audit_launcher.main([f"--generator={__name__}:generate", "--generator.leak=2", "--json"])
    assert json.loads(capsys.readouterr().out)["counts"]["test_also_in_train"] == 2
    with pytest.raises(sgjax.UsageError, match="one value of each knob"):
        pairs.audit(generator=generate, **{"generator.leak": [1, 2]})


def test_conditions_that_overlap_the_test_by_different_shares_are_warned_of_together():
    tests = [[(source, [target]) for source, target in TRAIN[first:]] for first in (20, 15)]
    facts = pd.DataFrame([corpus_of(TRAIN[:20], test).facts for test in tests])
    said = list(checks.warnings(facts, whole_words=True))
    assert said[0].startswith("Up to 33% of the examples of ood are also in training.")
