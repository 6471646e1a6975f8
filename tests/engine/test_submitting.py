"""What a submitter hands to sbatch, squeue and local jobs. All of those are stand-ins here."""

import os
import subprocess
from pathlib import Path

import jax
import pytest
from etils import epath

import sgjax
from sgjax.store import submissions
from tests.toy import TOY


@pytest.fixture
def program(monkeypatch):
    """Puts a shell script first on the PATH."""
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)

    def write(name, text):
        Path("bin", name).write_text(f"#!/bin/sh\n{text}\n")
        Path("bin", name).chmod(0o755)

    return write


@pytest.fixture
def submit(program):
    """Returns the options in the script that a sweep gives sbatch, which then refuses it."""
    program("srun", "true")
    program("squeue", "true")
    program("sbatch", 'cp "$1" script; env > variables; echo no such account >&2; exit 1')

    def options_of(**flags):
        with pytest.raises(sgjax.UsageError, match=r"SLURM refused .*no such account"):
            sgjax.sweep(TOY, out="out", cluster="slurm", jobs=2, **flags)
        lines = Path("script").read_text().splitlines()
        return {line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH ")}

    platforms = jax.config.values["jax_platforms"]
    yield options_of
    jax.config.update("jax_platforms", platforms)


def test_any_option_reaches_the_script(submit):
    found = submit(sbatch="--account=lab --exclude=a1,a2 --comment='x y' --exclusive", time=90)
    assert found >= {"--account=lab", "--exclude=a1,a2", "--comment='x y'", "--exclusive"}
    assert found >= {"--requeue", "--time=90", "--signal=USR2@90"}
    assert "--requeue" not in submit(sbatch="--no-requeue")


@pytest.mark.parametrize(
    ("flags", "cores"),
    [
        ({}, set()),
        ({"gpus": 2}, {"--cpus-per-task=8"}),
        ({"gpus": 2, "cpus": 3}, {"--cpus-per-task=3"}),
        ({"gpus": 2, "sbatch": "--cpus-per-gpu=6"}, {"--cpus-per-gpu=6"}),
        ({"sbatch": "--gres=tmp:10G,gpu:a100:1"}, {"--cpus-per-task=4"}),
        ({"sbatch": "--gpus=h100:1"}, {"--cpus-per-task=4"}),
        ({"sbatch": "--gres=tmp:10G,gpu:0"}, set()),
    ],
)
def test_a_job_with_gpus_asks_for_cores(submit, flags, cores):
    assert {option for option in submit(**flags) if option.startswith("--cpus")} == cores


def test_the_shortest_job_trains_before_it_is_warned(submit):
    assert "--signal=USR2@30" in submit(time=2)


def test_sbatch_sees_the_users_defaults_but_not_the_submitters_job(submit, monkeypatch):
    kept = {"SLURM_CONF", "SBATCH_ACCOUNT", "SBATCH_PARTITION"}
    of_a_job = {"SLURM_CPU_BIND", "SLURM_CPUS_PER_TASK", "CUDA_VISIBLE_DEVICES"}
    beating = {"SBATCH_JOB_NAME", "SBATCH_TIMELIMIT", "SBATCH_MEM_PER_NODE", "SBATCH_NO_REQUEUE"}
    everything = kept | of_a_job | beating
    for name in everything:
        monkeypatch.setenv(name, "1")
    submit(sbatch="--mem=1G")
    seen = {line.partition("=")[0] for line in Path("variables").read_text().splitlines()}
    assert seen & everything == kept
    assert everything <= os.environ.keys()


def test_the_submitter_keeps_to_the_cpu_and_its_jobs_do_not(submit, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    jax.config.update("jax_platforms", None)
    submit(gpus=1)
    assert jax.config.values["jax_platforms"] == "cpu"
    assert "JAX_PLATFORMS" not in Path("variables").read_text()


@pytest.mark.parametrize(("answer", "queued"), [("1", [1]), ("N/A", [0]), ("CLUSTER: two", [])])
def test_a_users_defaults_for_squeue_hide_no_job(program, monkeypatch, answer, queued):
    program("squeue", f'[ -n "$SQUEUE_STATES$SQUEUE_PARTITION" ] || echo "{answer}"')
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    jobs = [submissions.Submission(epath.Path("a"), n, "slurm", n, False, []) for n in range(2)]
    assert [job.index for job in submissions.unfinished(jobs)] == queued


@pytest.mark.parametrize(
    ("visible", "gpus", "cards"),
    [
        (None, 2, ["0,1", "2,3"]),
        ("4,5,7", 1, ["4", "5"]),
        ("GPU-a1, MIG-b2", 1, ["GPU-a1", "MIG-b2"]),
        ("4,5", 0, ["", ""]),
    ],
)
def test_local_jobs_share_out_the_visible_cards(monkeypatch, visible, gpus, cards):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    given = []

    def start_nothing(cuda_devices, **_):
        given.append(cuda_devices)
        return subprocess.Popen(["true"])

    monkeypatch.setattr("submitit.local.local.start_controller", start_nothing)
    with pytest.raises(OSError, match="2 of the jobs ended early"):
        sgjax.sweep(TOY, out="out", cluster="local", jobs=2, gpus=gpus, seeds="0-1")
    assert given == cards
