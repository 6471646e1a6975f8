"""Batches a second on users' tasks, through `sgjax.sweep`, beside a PyTorch script.

  python -m benchmarks.tasks --json=tasks.json
  python -m benchmarks.tasks --shapes random --count=8 --seed=1 --precisions float32
  python -m benchmarks.tasks --shapes wide --peers eager
  python -m benchmarks.tasks --baseline=../older-checkout

It is for a CPU. Each side trains one model on each core, without dropout. Run nothing else.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import math
import os
import random
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import shapes
from benchmarks.contender import Contender, call_elsewhere
from benchmarks.figures import publish
from benchmarks.sgjax_tasks import ROUNDS
from benchmarks.shapes import Shape

_PEERS = ("eager", "compile")
_PRECISIONS = ("float32", "bfloat16")
_WITHOUT_PEER = ("llama", "t5", "mamba", "xlstm")
_HOPED_LEAD = 4
_BATCHES_WITHOUT_PEER = 50  # In a second, to size the rounds by.


def time_peer(shape: Shape, precision: str, peer: str, cores: int, seconds: float) -> float:
    arguments = (shape, precision, peer == "compile")
    contender = Contender(f"benchmarks.torch_tasks:{shape.work}", *arguments, processes=cores)
    with contextlib.closing(contender):
        for _ in range(ROUNDS):
            contender.take_turn(seconds)
        return contender.finish()["per_second"]


def compare(
    shape: Shape, precision: str, options: argparse.Namespace, cores: int
) -> dict[str, float]:
    """Each contender's batches a second, and our lead over the best peer."""
    peers = () if shape.model in _WITHOUT_PEER else options.peers
    rates = {peer: time_peer(shape, precision, peer, cores, options.seconds) for peer in peers}
    best = max(rates.values(), default=cores * _BATCHES_WITHOUT_PEER)
    batches = math.ceil(options.seconds * best / cores)
    ours = "benchmarks.sgjax_tasks:batches_per_second", shape, precision, cores
    found = {"sgjax": call_elsewhere(*ours, _HOPED_LEAD * batches), **rates}
    if options.baseline:
        found["baseline"] = call_elsewhere(*ours, 2 * batches, options.baseline.resolve())
    return found | {"lead": found["sgjax"] / best} if peers else found


def parsed(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", default="usual", choices=("usual", "random", "wide"))
    parser.add_argument("--count", type=int, default=8, help="of the random shapes")
    parser.add_argument("--seed", type=int, default=0, help="of their draw")
    parser.add_argument("--precisions", nargs="+", default=_PRECISIONS, choices=_PRECISIONS)
    parser.add_argument("--peers", nargs="+", default=_PEERS, choices=_PEERS)
    parser.add_argument("--baseline", type=Path, help="a checkout of another sgjax, to time too")
    parser.add_argument("--seconds", type=float, default=0.7, help="length of a peer's round")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    if options.count < 1 or not options.seconds > 0:
        parser.error("--seconds and --count must be above 0")
    if options.baseline and not (options.baseline / "sgjax").is_dir():
        parser.error(f"{options.baseline} has no folder sgjax. Give --baseline a checkout.")
    if importlib.util.find_spec("torch") is None:
        parser.error('the peer needs PyTorch: pip install ".[torch]"')
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parsed(arguments)
    os.environ["JAX_PLATFORMS"] = "cpu"
    rng = random.Random(options.seed)
    drawn = tuple(shapes.drawn(rng) for _ in range(options.count))
    tasks = {"usual": shapes.USUAL, "random": drawn, "wide": shapes.WIDE}[options.shapes]
    machine = call_elsewhere("benchmarks.jax_forms:describe_machine")
    machine["versions"]["torch"] = importlib.metadata.version("torch")
    figures: dict[str, Any] = {"machine": machine, "tasks": []}
    for precision in options.precisions:
        leads = []
        for shape in tasks:
            found = compare(shape, precision, options, machine["cores"])
            shown = ", ".join(f"{name} {value:.2f}" for name, value in found.items())
            print(f"{precision}, {shape}: {shown}", flush=True)
            figures["tasks"].append({"precision": precision, **shape._asdict(), **found})
            publish(figures, options.json, printed=False)
            if shape.is_built_in and "lead" in found:
                leads.append(found["lead"])
        mean = statistics.geometric_mean(leads)
        print(f"{precision}, built-in models: geometric mean {mean:.2f}×, least {min(leads):.2f}×")


if __name__ == "__main__":
    main()
