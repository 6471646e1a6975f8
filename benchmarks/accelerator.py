"""Checks an accelerator within a time limit: the engine's tests, two sweeps, and PyTorch's speed.

  python -m benchmarks.accelerator --out=runs/h100

The folder gets each part's log, speed.json, addition.json, the paper's sweep in study/, and
overview.json with each part's outcome and time. A part that runs out of time is stopped. To finish
a stopped study, run its command, which overview.json gives.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_CHECKOUT = Path(__file__).resolve().parents[1]
_SECONDS_TO_SAVE = 10


def run_part(arguments: Sequence[str], log: Path, seconds: float) -> dict[str, Any]:
    started = time.monotonic()
    with log.open("w") as file:
        command = [sys.executable, "-m", *arguments]
        process = subprocess.Popen(
            command, cwd=_CHECKOUT, stdout=file, stderr=file, start_new_session=True
        )
    try:
        outcome = "failed" if process.wait(max(0, seconds - _SECONDS_TO_SAVE)) else "passed"
    except subprocess.TimeoutExpired:
        outcome = "out of time"
    finally:
        _stop(process)
    return {"outcome": outcome, "seconds": round(time.monotonic() - started, 1), "ran": arguments}


def _stop(process: subprocess.Popen) -> None:
    """Ends a part and its children, after letting a sweep save."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        try:
            process.wait(_SECONDS_TO_SAVE)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator"))
    parser.add_argument("--seconds", type=float, default=570, help="limit for all parts together")
    parser.add_argument("--preset", default="paper", choices=["smoke", "quick", "paper"])
    parser.add_argument("--precision", default="float32", help="of the study, and of its peers")
    parser.add_argument("--peers", nargs="+", default=["eager", "compile", "vmap", "processes"])
    options = parser.parse_args(arguments)
    out = options.out.resolve()
    recipe = [f"--preset={options.preset}", f"--precision={options.precision}"]
    if (out / "study").exists():  # It would resume, and its time would be no study's.
        parser.error(f"{out} holds an earlier check. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    # The tests that start processes simulate CPU devices, so they say nothing of an accelerator.
    tests = ["pytest", "-nauto", "--maxprocesses=12", "tests/engine", "tests/seq2seq"]
    tests += ["-k", "not test_processes and not test_cluster"]
    study = ["launch.entropy_sweep", *recipe, f"--out={out / 'study'}", "--compilation_cache=off"]
    small = "smoke" if options.preset == "smoke" else "quick"
    addition = ["benchmarks.addition", f"--preset={small}", f"--json={out}/addition.json"]
    speed = ["benchmarks.speed", *recipe, "--rounds=3", "--seconds=2", f"--json={out}/speed.json"]
    speed += ["--peers", *options.peers]
    parts = {
        "tests": (tests, 0.35),
        "study": (study, 0.35),
        "addition": (addition, 0.5),
        "speed": (speed, 1.0),
    }
    deadline = time.monotonic() + options.seconds
    overview = {}
    for name, (command, share) in parts.items():  # Each may use that share of the time left.
        overview[name] = run_part(
            command, out / f"{name}.log", share * (deadline - time.monotonic())
        )
        print("{}: {outcome} after {seconds} s".format(name, **overview[name]), flush=True)
        (out / "overview.json").write_text(json.dumps(overview, indent=1) + "\n")
    if any(part["outcome"] != "passed" for part in overview.values()):
        raise SystemExit(f"Not every part passed. The logs are in {out}.")


if __name__ == "__main__":
    main()
