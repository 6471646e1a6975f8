"""Sweeps in real processes: kills, signals, device counts and several hosts."""

import contextlib
import json
import os
import signal
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests import faults
from tests.helpers import finish, snapshot, start, wait_for

ENTROPY = ("launch.entropy_sweep", "--preset=smoke", "--num_verbs=4")
LONG_TOY = ("tests.toy", "--seeds=0-4", "--steps=640", "--evaluations=4", "--checkpoint_every=0")


def checkpointed(out):
    try:
        return any(Path(out).glob("checkpoints/state/*/wave.json"))
    except FileNotFoundError:  # An old checkpoint went while we looked.
        return False


def finished_runs(out):
    return list(Path(out).glob("records/*.json"))


def kill(process, number=signal.SIGKILL):
    process.send_signal(number)
    return process.communicate(timeout=200)[1]


def assert_same_losses(one, other, tolerance):
    one, other = (pd.read_csv(f"{out}/curves.csv") for out in (one, other))
    assert one[["run_id", "step"]].equals(other[["run_id", "step"]])
    np.testing.assert_allclose(one.filter(like="loss"), other.filter(like="loss"), 0, tolerance)


def start_hosts(*command):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = (f"--coordinator={address}", "--num_processes=2")
    return [start(*command, *flags, f"--process_id={index}", devices=2) for index in (0, 1)]


@pytest.mark.slow
def test_a_killed_sweep_equals_an_unbroken_one():
    faults.survive(3, ".", (*faults.SWEEP, "--num_verbs=4", "--seeds=0"))
    assert len(finished_runs("killed-0")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_says_how_to_go_on(number):
    process = start("tests.toy", "--out=out", "--steps=1e9", "--checkpoint_every=1")
    wait_for(lambda: checkpointed("out"), process)
    errors = kill(process, number)
    assert process.returncode == 130
    assert "Traceback" not in errors
    steps = [json.loads(p.read_text())["step"] for p in Path("out").rglob("wave.json")]
    assert f"saved at step {max(steps):,}. Run the same command" in errors


@pytest.mark.slow
def test_one_device_four_devices_a_wide_wave_and_two_hosts_agree():
    command = (*ENTROPY, "--entropy=1.5", "--seeds=0-4", "--steps=20", "--evaluations=1")
    finish(start(*command, "--out=alone", devices=1))
    finish(start(*command, "--out=four", devices=4))
    finish(start(*command, "--out=wide", "--parallel=3", devices=1))
    for host in start_hosts(*command, "--out=hosts"):
        finish(host)
    for out, devices in {"four": 4, "wide": 1, "hosts": 4}.items():
        assert_same_losses("alone", out, 1e-4)
        assert json.loads(Path(out, "manifest.json").read_text())["device_count"] == devices


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    finish(start(*LONG_TOY, f"--out={out}", "--checkpoint_every=60", devices=None))
    return out


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_every_core_is_used_unasked(unbroken):
    manifest = json.loads((unbroken / "manifest.json").read_text())
    assert manifest["device_count"] == len(os.sched_getaffinity(0))


@pytest.mark.slow
def test_a_sweep_begun_on_four_devices_finishes_on_one(unbroken):
    process = start(*LONG_TOY, "--out=out", devices=4)
    wait_for(lambda: checkpointed("out"), process)
    kill(process)
    assert not finished_runs("out")
    finish(start(*LONG_TOY, "--out=out", "--checkpoint_every=60", devices=1))
    assert_same_losses(unbroken, "out", 1e-4)


@pytest.mark.slow
def test_eight_cohorts_train_at_once_on_eight_devices_as_they_do_on_one():
    flags = ("--features=1,2,3,4,5,6,7,8", "--steps=64")
    output, _ = finish(start("tests.engine.meeting", 8, *flags, "--out=eight", devices=8))
    assert "met on devices [0, 1, 2, 3, 4, 5, 6, 7]" in output
    finish(start("tests.toy", *flags, "--out=one", devices=1))
    assert_same_losses("one", "eight", 0)


@pytest.mark.slow
def test_two_hosts_train_four_cohorts_at_once_and_save_on_a_signal_to_either():
    flags = ("--features=1,2,3,4", "--steps=1e9", "--checkpoint_every=1", "--out=out")
    leader, follower = start_hosts("tests.toy", *flags)

    def saved_runs():
        with contextlib.suppress(FileNotFoundError):  # An old checkpoint went while we looked.
            waves = Path("out").glob("checkpoints/state/*/wave.json")
            return len({run for path in waves for run in json.loads(path.read_text())["run_ids"]})

    wait_for(lambda: saved_runs() == 4, leader)  # None of them can have finished.
    errors = [kill(follower, signal.SIGTERM), leader.communicate(timeout=200)[1]]
    assert (leader.returncode, follower.returncode) == (130, 130)
    assert all("saved at step" in text and socket.gethostname() in text for text in errors)


@pytest.mark.slow
def test_joined_hosts_carry_large_arrays_and_still_hear_sigterm():
    for host in start_hosts("tests.engine.two_hosts"):
        output, errors = host.communicate(timeout=200)
        assert "heard SIGTERM" in output, errors


@pytest.mark.slow
def test_a_refusal_on_process_0_ends_every_host():
    Path("out").write_text("A file.")
    for host in start_hosts("tests.toy", "--out=out"):
        assert "is a file" in host.communicate(timeout=200)[1]
        assert host.returncode == 2


@pytest.mark.slow
def test_killing_one_of_two_hosts_loses_no_finished_run(unbroken):
    leader, follower = start_hosts(*LONG_TOY, "--out=out")
    wait_for(lambda: len(finished_runs("out")) >= 4 and checkpointed("out"), leader)
    kill(follower)
    kill(leader)  # As a scheduler does. Left alone, it fails once it misses the other.
    before = snapshot("out/records")
    for host in start_hosts(*LONG_TOY, "--out=out", "--checkpoint_every=60"):
        finish(host)
    assert len(before) == 4
    assert before.items() <= snapshot("out/records").items()
    assert_same_losses(unbroken, "out", 1e-4)


@pytest.mark.slow
def test_a_damaged_compilation_cache_is_named():
    command = ("tests.toy", "--compilation_cache=cache", "--features=300", "--parallel=2")
    finish(start(*command, "--out=first"))
    for entry in Path("cache").iterdir():
        entry.write_bytes(b"damaged")
    _, errors = finish(start(*command, "--out=second"))
    assert errors.count("The compilation cache in cache is damaged") == 1


@pytest.mark.slow
def test_two_hosts_search_as_one_does():
    command = ("tests.toy", "--find=noise", "--between=0,2", "--within=0.2", "--max_runs=12")
    command += ("--metric=error", "--level=1", "--steps=160")
    for process in start_hosts(*command, "--out=out"):
        finish(process)
    (row,) = pd.read_csv("out/thresholds.csv").itertuples()
    assert row.runs == 12 and row.ci_low < 1.02 < row.ci_high
