"""Steps a second on a stream beside a list of the same examples, and its memory over more steps.

  python -m benchmarks.streams

The default model trains on all cores, each sweep in a new process. Run nothing else.
"""

import argparse
import functools
import random
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.contender import call_elsewhere, peak_memory_mib
from benchmarks.figures import publish


def generate(rng: random.Random, stream: bool = True, shortest: int = 1) -> dict[str, Any]:
    """Lists of up to 16 letters, to be reversed."""

    def example(rng: random.Random, step: int = 0) -> tuple[str, str]:
        letters = rng.choices("abcdefghij", k=rng.randint(shortest, 16))
        return " ".join(letters), " ".join(reversed(letters))

    splits = {name: [example(rng) for _ in range(32)] for name in ("id", "ood")}
    return {**splits, "train": example if stream else [example(rng) for _ in range(6000)]}


def measure(stream: bool, shortest: int, steps: int) -> dict[str, float]:
    """Times the steps from the first evaluation to the last."""
    import sgjax

    times: dict[str, list[float]] = {}
    knobs = {"generator.stream": stream, "generator.shortest": shortest}
    flags: Any = {"generator": f"{__name__}:generate", "steps": steps, "seeds": "0,1", **knobs}
    started = time.perf_counter()
    sgjax.plan("pairs", **flags)
    planning = time.perf_counter() - started
    with tempfile.TemporaryDirectory() as out:
        sgjax.sweep(
            "pairs",
            out=out,
            evaluations=4,
            quiet=True,
            on_evaluation=lambda row: times.setdefault(row["run_id"], []).append(time.time()),
            **flags,
        )
    rate = sum(0.75 * steps / (own[-1] - own[0]) for own in times.values())
    return {"rate": rate, "planning_seconds": planning, "peak_memory_mib": peak_memory_mib()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=1600)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    elsewhere = functools.partial(call_elsewhere, "benchmarks.streams:measure")
    figures = {
        f"{name} of {shortest} to 16": elsewhere(name == "stream", shortest, options.steps)
        for shortest in (1, 16)
        for name in ("list", "stream")
    }
    figures["ten times the steps"] = elsewhere(True, 1, 10 * options.steps)
    publish(figures, options.json)


if __name__ == "__main__":
    main()
