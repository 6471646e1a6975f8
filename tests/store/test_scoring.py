"""Another test or metric is scored from the stored weights."""

import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from launch import dataset_sweep
from tests.helpers import ROOT, snapshot, write_pairs
from tests.launch.test_dataset_sweep import MODEL, TRAIN


def scores(directory, run_ids, name="results"):
    table = pd.read_csv(f"{directory}/{name}.csv").set_index("run_id").loc[run_ids]
    return table.filter(regex="accuracy|match|loss|onset|examples").dropna(axis=1, how="all")


def assert_same(found, fresh):
    found, fresh = (table.sort_index(axis=1).reset_index(drop=True) for table in (found, fresh))
    pd.testing.assert_frame_equal(found, fresh, rtol=1e-4)


@pytest.mark.slow
def test_the_readmes_example_gains_a_split_and_a_metric_without_a_step(steps_taken):
    def run(text):
        Path("idea.py").write_text(text.replace("sgjax.sweep(", "found = sgjax.sweep("))
        return runpy.run_path("idea.py", run_name="__main__")["found"]

    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    script = (
        script.replace("steps=500", "steps=120")
        .replace("0-2", "0")
        .replace("[1, 3, 10, 30]", "[1, 30]")
    )
    before = run(script)
    records = snapshot("runs/idea/records")
    longer = '], "long": [(" ".join(w), " ".join(w[::-1])) for w in ("abcdabcd", "zabcdabcz")]}'
    script = script.replace("]}\n\n", longer + "\n\n").replace(
        "seeds=", 'metric="token_accuracy", seeds='
    )
    steps_taken.clear()
    after = run(script)
    assert not steps_taken and records.items() <= snapshot("runs/idea/records").items()
    assert_same(
        scores("runs/idea", before.run_id), before[scores("runs/idea", before.run_id).columns]
    )
    fresh = run(script.replace("runs/idea", "runs/fresh"))
    assert steps_taken and fresh.long_loss.nunique() == 2 and fresh.id_accuracy.any()
    assert_same(scores("runs/idea", after.run_id), scores("runs/fresh", fresh.run_id))
    curves = (
        scores(d, ids, "curves")
        for d, ids in (("runs/idea", after.run_id), ("runs/fresh", fresh.run_id))
    )
    assert_same(*(table.filter(regex="^(?!long)") for table in curves))

    Path("idea.py").write_text("raise SystemExit")  # Its data open without it.
    (loaded,) = sgjax.load("runs/idea", run_id=after.run_id[0])
    long = [loaded.vocabulary.decode(row) for row in loaded.data["long"].source]
    assert sorted(long) == [" ".join(word) for word in ("abcdabcd", "zabcdabcz")]


@pytest.fixture
def flags():
    Path("mine.py").write_text(MODEL + "def first(output, target): return output[:1] == target[:1]")
    write_pairs("train.tsv", TRAIN)
    write_pairs("near.tsv", [("a b", "A B"), ("c", "D")])
    write_pairs("far.tsv", [("a b c d a", "A B C D A"), ("a a", "A B"), ("d", "D")])
    given = {"preset": "smoke", "seeds": 0, "learning_rate": 0.2, "model": "mine:Lookup"}
    return {**given, "train": "train.tsv", "test": "near.tsv", "out": "out", "model.size": 16}


@pytest.mark.slow
def test_another_test_file_and_an_edited_metric_keep_the_old_scores(flags, steps_taken, capsys):
    near = sgjax.sweep("pairs", keep_steps="0,20", **flags)
    steps_taken.clear()
    flags |= {"test": "far.tsv"}
    dataset_sweep.main(["--dry_run", *(f"--{name}={value}" for name, value in flags.items())])
    assert "0 to do, 1 to score" in capsys.readouterr().out
    far = sgjax.sweep("pairs", **flags)
    assert (near.ood_accuracy[0], far.ood_accuracy[0]) == (0.5, pytest.approx(2 / 3))
    assert far.id_onset[0] == near.id_onset[0]
    curves = pd.read_csv("out/curves.csv").set_index("run_id").loc[far.run_id[0]]
    assert curves.ood_accuracy.isna().tolist() == [True, False] and curves.id_loss.notna().all()

    assert sgjax.sweep("pairs", metric="mine:first", **flags).ood_accuracy[0] == 1
    Path("mine.py").write_text(Path("mine.py").read_text() + "  # A note.")
    assert sgjax.plan("pairs", metric="mine:first", **flags).status[0] == "done"
    Path("mine.py").write_text(Path("mine.py").read_text().replace(":1]", ":3]"))
    edited = sgjax.sweep("pairs", metric="mine:first", **flags)
    assert edited.ood_accuracy[0] == pytest.approx(2 / 3) and not steps_taken
    results = pd.read_csv("out/results.csv").set_index("run_id")
    assert sorted(results.metric_version) == ["latest"] * 3 + ["v1"]

    # A column means the same in both tables.
    last = pd.read_csv("out/curves.csv").query("step == 40").set_index("run_id")
    for name in ("ood_accuracy", "ood_exact_match"):
        assert (last[name].dropna() == results[name][last[name].dropna().index]).all()
    assert last.ood_exact_match.notna().sum() == 2

    # Weights of a kept step come with that step's scores, or with none.
    start, halfway = (sgjax.load("out", step, run_id=near.run_id[0])[0] for step in (0, 20))
    row = pd.read_csv("out/curves.csv").set_index(["run_id", "step"]).loc[near.run_id[0], 20]
    assert start.metrics == {} and halfway.metrics == row.dropna().to_dict()
    assert "ood_accuracy" not in sgjax.load("out", 20, run_id=far.run_id[0])[0].metrics

    shutil.rmtree("out/checkpoints/weights")
    assert sgjax.plan("pairs", metric="token_accuracy", **flags).status[0] == "to do"


@pytest.mark.slow
def test_runs_of_one_command_that_differ_in_their_scoring_train_once(flags, steps_taken):
    flags |= {"metric": "exact_match,token_accuracy"}
    assert sorted(sgjax.plan("pairs", **flags).status) == ["to do", "to score"]
    assert sgjax.sweep("pairs", **flags).train_loss.nunique() == steps_taken.count(0) == 1


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"model": "transformer"}, "to score"),
        ({"model": "transformer_learned"}, "to do"),  # A longer test needs more positions.
        ({"model": "transformer", "dev": "{split}.tsv", "test": "more.tsv"}, "to score"),
        (
            {"model": "transformer", "dev": "{split}.tsv", "test": "more.tsv", "patience": 1},
            "to do",
        ),
    ],
)
def test_a_test_that_changes_the_network_or_its_stop_trains_again(flags, changes, status):
    write_pairs("more.tsv", [("b b", "B B")])
    del flags["model.size"]
    flags |= {"test": "{split}.tsv", "split": "near,far", **changes}
    assert sgjax.plan("pairs", **flags).status.tolist() == ["to do", status]
