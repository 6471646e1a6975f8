"""Model-steps a second on users' tasks, through `sgjax.sweep`, beside a PyTorch script.

  python -m benchmarks.tasks --json=tasks.json
  python -m benchmarks.tasks --random=8 --seed=1 --precisions float32

It is for a CPU. Each side trains one model on each core, without dropout. Run nothing else.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import itertools
import os
import random
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import shapes
from benchmarks.contender import Contender, call_elsewhere
from benchmarks.figures import publish
from benchmarks.shapes import Shape

_ROUNDS = 3
_PEERS = ("eager", "compile")
_PRECISIONS = ("float32", "bfloat16")


def generate(rng: random.Random, source: int = 1, target: int = 1, words: int = 2) -> dict:
    """Random words. The tests are tiny, so that evaluating takes none of the timed seconds."""

    def text(length: int) -> str:
        return " ".join(f"w{rng.randrange(words)}" for _ in range(length))

    sizes = {"train": max(1024, 2 * words), "id": 1, "ood": 1}
    return {
        split: [(text(source), text(max(target, 1))) for _ in range(size)]
        for split, size in sizes.items()
    }


def flags_of(shape: Shape) -> dict[str, Any]:
    flags = {
        "generator": "benchmarks.tasks:generate",
        "generator.source": shape.source,
        "generator.target": shape.target,
        "generator.words": shape.words,
        "output": "sequence" if shape.target else "label",
        "model": shape.model,
        "width": shape.width,
        "layers": shape.layers,
        "batch_size": shape.batch_size,
        "learning_rate": shapes.LEARNING_RATE,
        "clip_norm": shapes.CLIP_NORM,
    }
    if shape.model != "decoder_only_lstm":
        flags["heads"] = shape.heads
    if shape.is_built_in:
        flags["dropout"] = 0
    return flags


def time_sweep(shape: Shape, precision: str, cores: int, steps_in_a_round: int) -> float:
    """A round lies between two evaluations. Each run's median round counts."""
    import sgjax

    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as out:
        sgjax.sweep(
            "pairs",
            out=out,
            seeds=list(range(cores)),
            precision=precision,
            steps=(_ROUNDS + 1) * steps_in_a_round,
            evaluations=_ROUNDS + 1,
            quiet=True,
            on_evaluation=lambda row: times.setdefault(row["run_id"], []).append(time.time()),
            **flags_of(shape),
        )
    rounds = [[end - start for start, end in itertools.pairwise(own)] for own in times.values()]
    return sum(steps_in_a_round / statistics.median(own) for own in rounds)


def time_peer(shape: Shape, precision: str, peer: str, cores: int, seconds: float) -> float:
    arguments = (shape, precision, peer == "compile")
    contender = Contender("benchmarks.torch_tasks:training", *arguments, processes=cores)
    with contextlib.closing(contender):
        for _ in range(_ROUNDS):
            contender.take_turn(seconds)
        return contender.finish()["per_second"]


def compare(
    shape: Shape, precision: str, peers: Sequence[str], cores: int, seconds: float
) -> dict[str, Any]:
    rates = {peer: time_peer(shape, precision, peer, cores, seconds) for peer in peers}
    best = max(rates.values())
    steps = max(2, round(seconds * best / cores))
    ours = call_elsewhere("benchmarks.tasks:time_sweep", shape, precision, cores, steps)
    return {"precision": precision, **shape._asdict(), "sgjax": ours, **rates, "lead": ours / best}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--random", type=int, default=0, help="shapes to draw, for the usual ones")
    parser.add_argument("--seed", type=int, default=0, help="of that draw")
    parser.add_argument("--precisions", nargs="+", default=_PRECISIONS, choices=_PRECISIONS)
    parser.add_argument("--peers", nargs="+", default=_PEERS, choices=_PEERS)
    parser.add_argument("--seconds", type=float, default=1, help="length of a peer's round")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    if options.random < 0 or not options.seconds > 0:
        parser.error("--seconds must be above 0, and --random 0 or more")
    if importlib.util.find_spec("torch") is None:
        parser.error('the peer needs PyTorch: pip install ".[torch]"')
    os.environ["JAX_PLATFORMS"] = "cpu"
    rng = random.Random(options.seed)
    tasks = [shapes.drawn(rng) for _ in range(options.random)] or shapes.USUAL
    machine = call_elsewhere("benchmarks.jax_forms:describe_machine")
    machine["versions"]["torch"] = importlib.metadata.version("torch")
    figures: dict[str, Any] = {"machine": machine, "tasks": []}
    for precision in options.precisions:
        leads = []
        for shape in tasks:
            row = compare(shape, precision, options.peers, machine["cores"], options.seconds)
            rates = ", ".join(f"{name} {row[name]:.1f}" for name in ("sgjax", *options.peers))
            print(f"{precision}, {shape}: {rates}: {row['lead']:.2f}×", flush=True)
            figures["tasks"].append(row)
            publish(figures, options.json, printed=False)
            if shape.is_built_in:
                leads.append(row["lead"])
        mean = statistics.geometric_mean(leads)
        print(f"{precision}, built-in models: geometric mean {mean:.2f}×, least {min(leads):.2f}×")


if __name__ == "__main__":
    main()
