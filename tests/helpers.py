"""What several test modules need."""

import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from sgjax.engine.runner import Runner
from sgjax.engine.wave import Wave

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = Path(os.environ.get("SGJAX_REFERENCE", ROOT.parent / "shared" / "reference"))


def reference_file(name):
    path = REFERENCE / name
    if not path.exists():
        pytest.skip(f"{name} is third-party data: set SGJAX_REFERENCE (see BUILD_NOTES.md)")
    return path


def start(module, *arguments, devices=2, **variables):
    """Starts a launcher in a process of its own, on simulated CPU devices."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu", **variables}
    environment["JAX_NUM_CPU_DEVICES"] = str(devices)
    if devices is None:
        del environment["JAX_NUM_CPU_DEVICES"]
    command = [sys.executable, "-m", module, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def finish(process):
    try:
        output, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors


def wait_for(condition, process):
    deadline = time.monotonic() + 400
    while not condition():
        assert process.poll() is None, f"It ended too early: {process.communicate()}"
        assert time.monotonic() < deadline, "It never got there."
        time.sleep(0.005)


def snapshot(directory):
    """Every file under a directory, with its content."""
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def write_pairs(name, rows):
    Path(name).write_text("".join("\t".join(row) + "\n" for row in rows))
    return Path(name)


def launchers():
    """Each launcher's `main`, by name."""
    names = sorted(path.stem for path in (ROOT / "launch").glob("[a-z]*.py"))
    return {name: importlib.import_module(f"launch.{name}").main for name in names}


def run_with_a_stop(main, flags):
    """Sends the sweep SIGTERM in its first wave, and checks that it goes on from there."""
    stopped, restored, first = [], [], threading.Lock()
    take_steps, restore = Runner._take_steps, Wave.restore

    def signalling(runner, wave):
        if first.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGTERM)
        assert runner._stop.wait(60)
        try:
            take_steps(runner, wave)
        finally:
            stopped.append(wave.step)

    def restoring(wave, *checkpoint):
        accepted = restore(wave, *checkpoint)
        restored.append(wave.step)
        return accepted

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(Runner, "_take_steps", signalling)
        main(flags)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Wave, "restore", restoring)
        main(flags)
    assert sorted(restored) == sorted(stopped) != []
