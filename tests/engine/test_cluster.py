"""Sweeps cut into jobs: on submitit's local executor, and on a real SLURM."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import pandas as pd
import pytest

import sgjax
from sgjax.config import grid
from sgjax.engine.cluster import ClusterSweep, cut_into_jobs
from tests.engine.slurm import assert_same_results, checkpointed
from tests.helpers import ROOT, finish, start, wait_for
from tests.toy import TOY, ToyTask, toy_family

LONG = ("tests.toy", "--seeds=0-1", "--steps=3200", "--checkpoint_every=0", "--out=out")


@hypothesis.given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 8))
def test_jobs_share_the_runs_and_split_only_large_cohorts(sizes, jobs):
    points = [{"features": n + 1, "seeds": f"0-{size - 1}"} for n, size in enumerate(sizes)]
    runs = grid.expand(TOY, "quick", {}, points)
    shares = cut_into_jobs(runs, jobs)
    fair = math.ceil(len(runs) / jobs)
    assert sorted(run.id for share in shares for run in share) == sorted(run.id for run in runs)
    assert len(shares) <= jobs and all(0 < len(share) < 2 * fair for share in shares)
    for features, size in enumerate(sizes, 1):
        holders = [any(run.settings.features == features for run in share) for share in shares]
        assert size > fair or sum(holders) == 1


@pytest.mark.slow
def test_jobs_train_a_family_as_it_was_passed_and_end_in_one_directory():
    offset = 3

    class Shifted(ToyTask):
        def evaluate(self, params, data):
            return {"error": super().evaluate(params, data)["error"] + offset}

    flags = {"seeds": "0-1", "features": [2, 3], "progress": False}
    through_jobs = sgjax.sweep(toy_family(Shifted), out="out", cluster="local", jobs=2, **flags)
    here = sgjax.sweep(toy_family(Shifted), out="here", **flags)
    pd.testing.assert_frame_equal(through_jobs, here, rtol=1e-5)
    assert len(json.loads(Path("out/manifest.json").read_text())["commands"]) == 2
    assert Path("out/report.html").exists()
    assert not [*Path("out/jobs").rglob("*.json"), *Path("out").rglob("*.pkl")]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"jobs": 2}, "Add --cluster"),
        ({"cluster": "local", "within": 0.1}, "A search trains in rounds"),
        ({"cluster": "local", "tune": "learning_rate"}, "A search trains in rounds"),
        ({"cluster": "local", "time": "1h"}, "--time=1h is no limit"),
        ({"cluster": "local", "time": "0:30"}, "2 minutes or more"),
        ({"cluster": "local", "partition": "gpu"}, "--partition is SLURM's"),
        ({"cluster": "slurm"}, "finds no sbatch"),
        ({"sbatch": "--mem=1G"}, "Add --cluster"),
        ({"cluster": "local", "sbatch": "--mem=1G"}, "--sbatch is SLURM's"),
        ({"cluster": "slurm", "sbatch": "-A lab"}, "-A.*in its long form"),
        ({"cluster": "slurm", "sbatch": "--account lab"}, "lab.*is not --name or --name=value"),
        ({"cluster": "slurm", "sbatch": "--comment='a"}, "Mend its quotes"),
        ({"cluster": "slurm", "sbatch": "--comment='a\nb'"}, "is not --name or"),
        ({"cluster": "slurm", "sbatch": "--job=mine"}, "finds its jobs by their name"),
        ({"cluster": "slurm", "sbatch": "--time=5"}, "Give our --time"),
        ({"cluster": "slurm", "sbatch": "--cpus-per-task=2", "cpus": 2}, "only one of them"),
        ({"cluster": "local", "jobs": 3, "gpus": 1}, "needs 3 cards.*=4,5 has 2"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(flags, complaint, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    with pytest.raises(sgjax.UsageError, match=complaint):
        sgjax.sweep(TOY, out="out", **flags)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("2:30", 3), ("1:30:00", 90), ("2-12", 3600), ("1-0:05", 1445)],
)
def test_a_time_limit_is_read_as_sbatch_reads_it(text, minutes):
    assert TOY.options(time=text).minutes == minutes


@pytest.mark.slow
def test_a_job_refuses_code_that_was_edited_while_it_waited(monkeypatch):
    source = "def generate(rng, a=[('a', 'a')]):\n return dict(train=a, id=a, ood=[('a', '{}')])"
    Path("queued.py").write_text(source.format("a"))
    monkeypatch.syspath_prepend(Path.cwd())
    submit = ClusterSweep._submit

    def editing(*arguments):
        Path("queued.py").write_text(source.format("a a"))
        return submit(*arguments)

    monkeypatch.setattr(ClusterSweep, "_submit", editing)
    flags = {"generator": "queued:generate", "seeds": 0, "preset": "smoke"}
    with pytest.raises(sgjax.UsageError, match="queued:generate is not the same in the job"):
        sgjax.sweep("pairs", out="out", cluster="local", **flags)
    assert not list(Path("out").glob("records/*"))


def job_processes():
    pids = [path.name.partition("_")[0] for path in Path("out/jobs").rglob("*_submitted.pkl")]
    return [int(Path(f"/proc/{pid}/task/{pid}/children").read_text()) for pid in sorted(pids)]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="finds the jobs' processes in /proc")
def test_the_same_command_goes_on_after_a_job_and_the_submitter_have_died():
    submitter = start(*LONG, "--cluster=local", "--jobs=2")
    wait_for(lambda: len(checkpointed("out")) == 2, submitter)
    killed, paused = job_processes()
    submitter.kill()
    os.kill(killed, signal.SIGKILL)
    os.kill(paused, signal.SIGSTOP)
    submitter.wait()  # It holds the directory's lock until it is gone.
    try:
        with pytest.raises(sgjax.UsageError, match=r"1 jobs of sgjax-\w+ still train"):
            sgjax.sweep(TOY, out="out")
        again = start(*LONG, "--cluster=local", "--jobs=2", "--checkpoint_every=60")
        wait_for(lambda: len(list(Path("out/jobs").iterdir())) == 2, again)
    finally:
        os.kill(paused, signal.SIGCONT)
    assert "Submitted 1 jobs" in finish(again)[1]
    submitter.communicate()
    sgjax.sweep(TOY, out="unbroken", seeds="0-1", steps=3200)
    assert_same_results("out", "unbroken")


def can_start_slurm():
    found = all(map(shutil.which, ("slurmctld", "slurmd", "munged", "unshare", "ip")))
    return found and not subprocess.run(["unshare", "--net", "true"], check=False).returncode


@pytest.mark.slow
@pytest.mark.skipif(not can_start_slurm(), reason="needs SLURM's daemons and a network namespace")
def test_slurm_runs_an_array_of_which_one_job_is_killed_and_one_requeued():
    isolated = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    command = [*isolated, sys.executable, "-m", "tests.engine.slurm"]
    subprocess.run(command, env=environment, check=True, timeout=600)
    sgjax.sweep(TOY, out="unbroken", seeds="0-1", features=[2, 3], steps=3200)
    assert_same_results("out", "unbroken")
