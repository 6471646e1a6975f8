"""Looking at a directory from outside its sweep, and deleting runs from it."""

import contextlib
import itertools
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

import sgjax
from launch import remove, report, status
from sgjax import files
from sgjax.store import orbax_io
from tests.engine.extendable import CONSTANT, FAMILY, size
from tests.engine.test_observing import sweep
from tests.helpers import ROOT, snapshot, start, wait_for

pytestmark = pytest.mark.usefixtures("no_pictures")


def printed(capsys, launcher, *arguments):
    capsys.readouterr()
    launcher.main(arguments)
    return capsys.readouterr().out


def test_status_loads_neither_jax_nor_pandas():
    program = "import sys, launch.status; assert not {'jax', 'pandas'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.slow
def test_status_follows_a_sweep_through_training_and_a_kill(capsys):
    flags = ["--out=out", "--noise=0.1,0.3", "--seeds=0-1", "--steps=1000000000", "--layout=cores"]
    process = start("tests.toy", *flags, "--checkpoint_every=0.2")
    try:
        wait_for(lambda: any(Path("out/checkpoints/state").glob("*/wave.json")), process)
        wait_for(lambda: "left." in printed(capsys, status, "out"), process)
        head, *rows, totals = printed(capsys, status, "out").splitlines()
    finally:
        process.kill()
        process.communicate()
    assert head.split()[:5] == ["run_id", "model", "noise", "seed", "status"] and len(rows) == 4
    assert "training" in rows[0] and "/1,000,000,000" in rows[0] and "waiting" in totals
    *rows, totals = printed(capsys, status, "out").splitlines()[1:]
    assert totals.startswith("4 stopped.") and any(" 0/" not in row for row in rows)


def test_status_lists_finished_runs_and_refuses_another_directory(capsys):
    sweep(poisoned_step=[3, 99], seeds=0)
    assert printed(capsys, status, "out").splitlines()[-1] == "1 diverged, 1 done."
    with pytest.raises(SystemExit, match="2"):
        status.main(["."])


def contents(directory):
    """By seed, all that its run can be asked for."""
    return {
        run.settings.seed: [
            (run.at(s).params["weights"].tolist(), run.at(s).metrics) for s in run.kept_steps
        ]
        for run in sgjax.load(directory, family=FAMILY)
    }


def rows_of_weights(directory):
    folders = [path for path in Path(directory, "checkpoints/weights").iterdir() if path.is_dir()]
    return sum(len(next(iter(orbax_io.load(files.as_path(p)).values()))) for p in folders)


FLAGS = {"seeds": "0-2", "layout": "mesh", "measure": size, "keep_steps": [3], **CONSTANT}


def test_remove_lists_first_and_then_frees_only_those_runs(capsys, caplog):
    ids = sweep(**FLAGS).run_id
    before, files_before, rows = contents("out"), snapshot("out"), rows_of_weights("out")
    listed = printed(capsys, remove, "out", "--where=seed=1")
    assert ids[1] in listed and ids[0] not in listed and snapshot("out") == files_before
    assert "Deleted 1 runs" in printed(capsys, remove, "out", "--where=seed=1", "--yes")
    assert contents("out") == {0: before[0], 2: before[2]}
    assert rows_of_weights("out") == rows * 2 // 3
    assert not any(ids[1] in str(path) for path in snapshot("out"))
    assert list(pd.read_csv("out/results.csv").seed) == [0, 2]
    with caplog.at_level("INFO", "sgjax"):
        longer = sweep(**FLAGS | {"seeds": "0,2", "steps": 60, "evaluate_at": "20,40"})
    assert "2 runs go on from" in caplog.text and not Path("out/lost.csv").exists()
    fresh = sweep("fresh", **FLAGS | {"seeds": "0,2", "steps": 60, "evaluate_at": "20,40"})
    pd.testing.assert_series_equal(longer.error, fresh.error, rtol=1e-5)


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_after_a_kill_at_any_write_the_other_runs_are_whole_and_the_command_ends_it(monkeypatch):
    sweep("whole", **FLAGS)
    before, rows = contents("whole"), rows_of_weights("whole")
    monkeypatch.setattr("sgjax.commands.reporting.publish", mock.Mock())
    for last in itertools.count():
        shutil.copytree("whole", out := f"out{last}")
        left = [last]

        def counted(function, left=left):
            def call(*arguments, **named):
                left[0] -= 1
                if left[0] < 0:  # And so is every later write, as no handler would run.
                    raise Killed
                return function(*arguments, **named)

            return call

        with monkeypatch.context() as patch:
            for owner, name in [
                (files, "write_atomically"),
                (files, "remove_tree"),
                (orbax_io, "save"),
            ]:
                patch.setattr(owner, name, counted(getattr(owner, name)))
            try:
                remove.main([out, "--where=seed=1", "--yes"])
                break
            except Killed:
                pass
        assert contents(out) in (before, {0: before[0], 2: before[2]})
        with contextlib.suppress(SystemExit):  # No run may match any longer.
            remove.main([out, "--where=seed=1", "--yes"])
        assert contents(out) == {0: before[0], 2: before[2]}
        assert rows_of_weights(out) == rows * 2 // 3 and not Path(out, "lost.csv").exists()
    assert last > 15


def test_removing_every_run_leaves_a_directory_that_a_sweep_can_use():
    first = sweep()
    remove.main(["out", "--where=seeds=0,1", "--yes"])
    assert not list(Path("out/checkpoints/weights").iterdir())
    assert sweep().equals(first) and not Path("out/lost.csv").exists()


def test_a_users_family_opens_without_its_script_and_keeps_its_own_report(capsys):
    results = sweep(noise=[0.1, 0.5])
    page = Path("out/report.html").read_bytes()
    assert "general/report.html" in printed(capsys, report, "out")
    assert Path("out/report.html").read_bytes() == page
    assert pd.read_csv("out/general/results.csv").equals(pd.read_csv("out/results.csv"))
    (line,) = (
        line for line in sgjax.plot("out", "noise", "error").lines if line.get_label() == "linear"
    )
    assert list(line.get_ydata()) == pytest.approx(list(results.groupby("noise").error.mean()))
    (run,) = sgjax.load("out", noise=0.5, seed=1)
    assert run.params["weights"].shape == (4,) and run.settings.noise == 0.5
    with pytest.raises(sgjax.UsageError, match="family="):
        _ = run.data
    with pytest.raises(sgjax.UsageError, match="family="):
        sgjax.merge("out", out="merged")
