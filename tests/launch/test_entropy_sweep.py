import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from launch import entropy_sweep, predict, report
from sgjax.engine import runtime
from tests.helpers import finish, snapshot, start


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    out = tmp_path_factory.mktemp("smoke")
    output, errors = finish(start("launch.entropy_sweep", "--preset=smoke", f"--out={out}"))
    return out, output, errors


def test_a_sweep_leaves_the_promised_files_and_ends_with_the_reports_path(smoke):
    out, output, errors = smoke
    assert output.splitlines()[-1] == f"Report: {out}/report.html"
    assert "4/4 runs" in errors
    results = pd.read_csv(out / "results.csv")
    assert list(results.columns[:4]) == ["run_id", "model", "seed", "status"]
    assert {"id_accuracy", "ood_accuracy", "ood_accuracy_test_selected"} <= {*results}
    assert list(results.entropy_actual) == pytest.approx([0, 0, 3, 3], abs=1e-3)
    losses = pd.read_csv(out / "curves.csv").pivot(index="run_id", columns="step").train_loss
    assert (losses[40] < losses[20]).all()
    assert list(pd.read_csv(out / "summary.csv")["count"]) == [2, 2]
    for kind, magic in {"png": b"\x89PNG", "pdf": b"%PDF"}.items():
        assert (out / f"figures/accuracy_vs_entropy.{kind}").read_bytes().startswith(magic)
    manifest = json.loads((out / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["precision"]) == (3, "float32")
    assert manifest["commands"][0]["command"].startswith("python -m launch.entropy_sweep --preset")


def test_report_rebuilds_every_table_from_the_records(smoke):
    shutil.copytree(smoke[0], "copy", ignore=shutil.ignore_patterns("*.csv", "*.html", "figures"))
    report.main(["copy"])
    for name in ("results.csv", "curves.csv", "summary.csv", "report.html"):
        assert Path("copy", name).read_text() == (smoke[0] / name).read_text()


def test_predict_answers_with_the_runs_asked_for(smoke, capsys):
    predict.main([str(smoke[0]), " jump  and walk", "--where=entropy=3"])
    heading, _, *rows = capsys.readouterr().out.splitlines()
    results = pd.read_csv(smoke[0] / "results.csv")
    assert heading == "IN: jump and walk"
    assert [row.split()[0] for row in rows] == list(results.run_id[results.entropy == 3])


def test_a_flag_typed_twice_gets_a_warning_and_one_that_overrides_a_flagfile_none(capsys):
    Path("study.flags").write_text("--entropy=1\n")
    entropy_sweep.main(
        ["--flagfile=study.flags", "--entropy=2", "--seeds=0", "--seeds=1", "--dry_run"]
    )
    warnings = capsys.readouterr().err
    assert "Only the last --seeds counts" in warnings and "--entropy" not in warnings


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["jmup and walk"], "Did you mean jump"),
        (["jump " * 8193], "8193 words"),
        (["jump", "--where=entropy=1"], "Choose from: 0, 3"),
        (["jump", "--where=sead=1"], "Did you mean seed"),
        (["jump", "--where=seed=0,seed=1"], "each name once"),
        (["jump", "--where=family=entropy"], "Leave that out"),
    ],
)
def test_predict_names_the_remedy_for_a_mistake(smoke, arguments, remedy, capsys):
    with pytest.raises(SystemExit, match="2"):
        predict.main([str(smoke[0]), *arguments])
    assert remedy in capsys.readouterr().err


def test_a_dry_run_reads_a_flagfile_and_changes_nothing(smoke, capsys):
    Path("study.flags").write_text("# A comment.\n--preset=smoke\n--seeds=0-9\n--width=16,32\n")
    before = snapshot(smoke[0])
    entropy_sweep.main(["--flagfile=study.flags", "--seeds=0-2", f"--out={smoke[0]}", "--dry_run"])
    assert "Runs: 12 (4 finished, 8 to do). Cohorts: 2." in capsys.readouterr().out
    assert snapshot(smoke[0]) == before


def test_export_trains_nothing():
    entropy_sweep.main(["--export_data=data", "--entropy=1", "--seeds=3"])
    assert [path.name for path in Path().iterdir()] == ["data"]
    (folder,) = Path("data").iterdir()
    assert {path.name for path in folder.iterdir()} == {"train.txt", "id.txt", "test.txt"}


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("--entropy=4", "at most 3"),
        ("--seeds=5-2", "Write 2-5"),
        ("--model=perceptron", "Choose from: transformer"),
        ("--out=thesis", "new or empty directory"),
        ("--out=thesis/draft.tex", "is a file"),
        ("--preset=quik", "Did you mean quick"),
        ("--seed=3", "Did you mean --seeds"),
        ("--seeds=1, 2", "no spaces"),
        ("--scaling=horizontal --entropy=1.5", "0,1,1.58,2,2.32,2.58,2.81,3"),
        ("--train_size=7000", "largest size there is 6000"),
        ("--width=33", "divisor"),
        ("--parallel=0", "at least 1"),
        ("--checkpoint_every=1,2", "one value"),
        ("--num_processes=2", "Give all three"),
        ("--flagfile=missing.flags", "missing.flags"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(arguments, remedy, capsys, monkeypatch):
    Path("thesis").mkdir()
    Path("thesis/draft.tex").write_text("Chapter 1")
    before = snapshot(".")
    monkeypatch.setattr(runtime, "prepare", lambda options: pytest.fail("It reached the devices."))
    with pytest.raises(SystemExit, match="2"):
        entropy_sweep.main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert remedy in line
    assert snapshot(".") == before


def test_help_shows_our_flags_and_no_librarys(capsys):
    with pytest.raises(SystemExit, match="0"):
        entropy_sweep.main(["--help"])
    text = capsys.readouterr().out
    assert "--held_out_verb" in text
    assert "--logtostderr" not in text
