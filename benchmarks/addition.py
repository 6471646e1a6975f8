"""A user's whole sweep from a cold cache, beside PyTorch's training steps alone.

  python -m benchmarks.addition --json=addition.json

The sweep is examples/addition.py: ten seeds at each of three lengths. Its time runs from the
command to the report. PyTorch's is what the same number of steps would take at its warm rate, with
no start-up, evaluation or report. Run nothing else.
"""

import argparse
import contextlib
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.contender import Contender, call_elsewhere
from benchmarks.figures import publish

_CHECKOUT = Path(__file__).resolve().parents[1]
_SEEDS = 10
FLAGS = {
    "generator": "examples.addition:generate",
    "generator.digits": "5,10,20",
    "model": "decoder_only",
    "seeds": f"0-{_SEEDS - 1}",
}


def time_sweep(preset: str) -> dict[str, Any]:
    flags = [f"--{name}={value}" for name, value in (FLAGS | {"preset": preset}).items()]
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "launch.dataset_sweep", *flags, "--compilation_cache=off"]
        started = time.perf_counter()
        subprocess.run([*command, f"--out={out}"], cwd=_CHECKOUT, stdout=sys.stderr, check=True)
        seconds = time.perf_counter() - started
        records = [json.loads(path.read_text()) for path in Path(out, "records").iterdir()]
    steps = sum(record["settings"]["steps"] for record in records)
    return {"runs": len(records), "model_steps": steps, "seconds": seconds}


def time_peers(study: dict[str, Any], rounds: int, seconds: float) -> dict[str, Any]:
    from benchmarks.torch_forms import Workload  # Here, since each contender imports this module.

    cores = study["machine"]["cores"]
    device = "cpu" if study["machine"]["hardware"]["platform"] == "cpu" else "cuda"
    works = [
        Workload(types.SimpleNamespace(**settings), words, source, target, device)
        for settings, words, source, target in study["conditions"]
    ]
    entries: dict[str, tuple] = {  # Processes, and then the form and its arguments.
        "eager": (1, "single", cores, False, False),
        "vmap": (1, "ensemble", cores, _SEEDS),
        "processes": (min(cores, 8), "single", 1, True, False),
    }
    found = {}
    for name, (processes, *form) in entries.items():
        peer = Contender("benchmarks.torch_forms:in_turn", works, *form, processes=processes)
        with contextlib.closing(peer):
            for _ in range(rounds):
                peer.take_turn(seconds)
            found[name] = peer.finish()
    return found


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--preset", default="quick", choices=["smoke", "quick", "paper"])
    parser.add_argument("--rounds", type=int, default=3, help="turns of each peer")
    parser.add_argument("--seconds", type=float, default=2, help="length of a turn")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    sweep = time_sweep(options.preset)
    study = call_elsewhere("benchmarks.jax_forms:describe_pairs", options.preset, FLAGS)
    study["machine"]["versions"]["torch"] = importlib.metadata.version("torch")
    peers = time_peers(study, options.rounds, options.seconds)
    for peer in peers.values():
        peer["seconds"] = sweep["model_steps"] / peer["per_second"]
    figures = {"preset": options.preset, **sweep, "peers": peers, "machine": study["machine"]}
    publish(figures, options.json)


if __name__ == "__main__":
    main()
