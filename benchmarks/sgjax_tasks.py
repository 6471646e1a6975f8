"""sgjax's side of `benchmarks.tasks`. It uses only `sgjax.sweep`, so an older one can run it."""

import importlib
import math
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import shapes
from benchmarks.shapes import Shape

ROUNDS = 3
# The first round compiles. A sweep reports up to two evaluations late, and so the last two at once.
_EVALUATIONS = 2 + ROUNDS + 2
_SHORTEST_ROUND = 0.6  # In seconds. A sweep looks for new evaluations ten times a second.
_FEWEST_EXAMPLES = 32  # sgjax 0.2 fills fewer up with blanks, and its batches then do less work.
_WITHOUT_HEADS = ("decoder_only_lstm", "cnn", "gru", "lstm", "mamba")
_WITHOUT_DROPOUT = ("mamba", "xlstm", *shapes.USERS_MODELS)


def generate(
    rng: random.Random,
    source: int = 1,
    target: int = 1,
    words: int = 2,
    output: str = "sequence",
    batch: int = 1,
    tests: int = 1,
    stream: bool = False,
) -> dict:
    """Random words or vectors, in as few batches as hold every word.

    Each evaluation also scores a sample of the training examples. With few of those and one test,
    it costs a few steps at most.
    """

    def example(rng: random.Random, step: int = 0) -> tuple[Any, Any]:
        if output == "values":
            numbers = np.random.default_rng(rng.getrandbits(32))
            return numbers.normal(size=(source, shapes.FEATURES)), numbers.normal(size=source)
        written = {"sequence": target, "label": 1, "tags": source}[output]
        return text(rng, source), text(rng, written)

    def text(rng: random.Random, length: int) -> str:
        drawn = (unused.pop() if unused else rng.randrange(words) for _ in range(length))
        return " ".join(f"w{word}" for word in drawn)

    unused = rng.sample(range(words), words)
    fewest = max(_FEWEST_EXAMPLES, words / source)
    sizes = {"train": batch * math.ceil(fewest / batch), "id": 1, "ood": tests}
    splits = {split: [example(rng) for _ in range(size)] for split, size in sizes.items()}
    return {**splits, "train": example} if stream else splits


def flags_of(shape: Shape, folder: Path, tests: int = 1) -> dict[str, Any]:
    flags: dict[str, Any] = {
        "output": shape.output,
        "model": shapes.USERS_MODELS.get(shape.model, shape.model),
        "width": shape.width,
        "layers": shape.layers,
        "batch_size": shape.batch_size,
        "learning_rate": shapes.LEARNING_RATE,
        "clip_norm": shapes.CLIP_NORM,
    }
    if shape.model not in _WITHOUT_HEADS:
        flags["heads"] = shape.heads
    if shape.model not in _WITHOUT_DROPOUT:
        flags["dropout"] = 0
    if shape.work == "decoding":
        # No untrained model ends all outputs of a batch early, so each batch takes every step.
        metric = "benchmarks.sgjax_tasks:same"
        flags |= {"metric": metric, "decode_at": "evaluations", "max_new_tokens": shape.target + 1}
    knobs = {name: getattr(shape, name) for name in ("source", "target", "words", "output")}
    knobs |= {"batch": shape.batch_size, "tests": tests, "stream": shape.data == "stream"}
    if shape.data != "file":
        named = {f"generator.{name}": value for name, value in knobs.items()}
        return flags | named | {"generator": "benchmarks.sgjax_tasks:generate"}
    splits = generate(random.Random(0), **knobs)
    for flag, pairs in zip(("train", "dev", "test"), splits.values(), strict=True):
        flags[flag] = folder / f"{flag}.tsv"
        flags[flag].write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    return flags


def same(output: str, target: str) -> bool:
    return output == target


def _sgjax_of(checkout: Path | None) -> Any:
    """Imports that package alone. The checkout's `benchmarks` must not hide ours."""
    paths = [str(checkout), *sys.path] if checkout else sys.path
    with mock.patch.object(sys, "path", paths):
        return importlib.import_module("sgjax")


def batches_per_second(
    shape: Shape, precision: str, cores: int, batches: int, checkout: Path | None = None
) -> float:
    """Times rounds of so many `batches`, or of more if those are too short to be timed."""
    sgjax = _sgjax_of(checkout)
    rounds = _seconds_of_rounds(sgjax, shape, precision, cores, batches)
    while rounds.min() < _SHORTEST_ROUND:
        batches *= 3
        rounds = _seconds_of_rounds(sgjax, shape, precision, cores, batches)
    return float((batches / rounds.mean(1)).sum())


def _seconds_of_rounds(
    sgjax: Any, shape: Shape, precision: str, cores: int, batches: int
) -> np.ndarray:
    """Returns [run, round]. A round lies between two evaluations."""
    steps, tests = (batches, 1) if shape.work == "training" else (1, batches * shape.batch_size)
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        sgjax.sweep(
            "pairs",
            out=Path(folder, "out"),
            seeds=list(range(cores)),
            precision=precision,
            steps=_EVALUATIONS * steps,
            evaluations=_EVALUATIONS,
            quiet=True,
            on_evaluation=lambda row: times.setdefault(row["run_id"], []).append(time.time()),
            **flags_of(shape, Path(folder), tests),
        )
    return np.diff([own[1:-2] for own in times.values()])
