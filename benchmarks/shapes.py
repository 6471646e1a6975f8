"""The tasks of `benchmarks.tasks`. Importing this loads neither JAX nor PyTorch."""

import math
import random
from typing import NamedTuple

USERS_MODELS = {
    "Flax GPT": "benchmarks.flax_gpt:GPT",
    "NNX GPT": "benchmarks.nnx_gpt:GPT",
    "Equinox GPT": "benchmarks.equinox_gpt:GPT",
}
LEARNING_RATE, CLIP_NORM = 1e-3, 5.0
FEATURES = 8  # Of each vector of a source, where the output is values.


class Shape(NamedTuple):
    """A model, and examples that all have one length.

    Attributes:
        target: The words of an output that is a sequence, and otherwise 0.
        data: "generator", "file" or "stream".
        work: What is timed: "training", "evaluation" or "decoding", each in batches a second.
    """

    model: str
    width: int
    layers: int
    source: int
    target: int
    batch_size: int
    words: int
    output: str = "sequence"
    data: str = "generator"
    work: str = "training"

    @property
    def heads(self) -> int:
        return max(2, self.width // 32)

    @property
    def is_built_in(self) -> bool:
        return self.model not in USERS_MODELS

    def __str__(self) -> str:
        parts = [
            f"{self.model} {self.width} × {self.layers}",
            f"{self.source} + {self.target or self.output}",
            str(self.batch_size),
            str(self.words),
        ]
        unusual = [n for n in ("data", "work") if getattr(self, n) != self._field_defaults[n]]
        return ", ".join([*parts, *(getattr(self, name) for name in unusual)])


_MIDDLE = Shape("decoder_only", 64, 2, 16, 16, 64, 20)

USUAL = (
    Shape("decoder_only", 128, 1, 3, 1, 512, 100),  # As in modular arithmetic.
    Shape("decoder_only", 128, 2, 3, 1, 256, 4000),
    _MIDDLE,
    Shape("decoder_only", 256, 4, 64, 64, 8, 20),
    Shape("decoder_only", 64, 2, 512, 512, 4, 20),
    Shape("decoder_only_lstm", 256, 1, 40, 0, 128, 4, "label"),
    _MIDDLE._replace(model="Flax GPT"),
)

# Each changes one thing. The models from "llama" on have no peer.
WIDE = (
    *(_MIDDLE._replace(model=name) for name in ("NNX GPT", "Equinox GPT")),
    *(_MIDDLE._replace(output=name, target=0) for name in ("label", "tags", "values")),
    *(_MIDDLE._replace(data=name) for name in ("file", "stream")),
    *(_MIDDLE._replace(work=name, words=1000) for name in ("evaluation", "decoding")),
    *(_MIDDLE._replace(model=name) for name in ("transformer", "cnn", "gru", "lstm")),
    *(_MIDDLE._replace(model=name) for name in ("llama", "t5", "mamba", "xlstm")),
)


def drawn(rng: random.Random) -> Shape:
    """A built-in model at a shape that no code was tuned to."""

    def between(least: int, most: int) -> int:
        return round(math.exp(rng.uniform(math.log(least), math.log(most))))

    source = between(3, 200)
    target = rng.choice([0, between(1, 200), source])
    tokens_in_a_batch = between(500, 4000)
    return Shape(
        model=rng.choice(["decoder_only", "decoder_only_lstm"]),
        width=32 * between(1, 8),
        layers=between(1, 4),
        source=source,
        target=target,
        batch_size=max(2, tokens_in_a_batch // (source + target)),
        words=between(4, 4000),
        output="sequence" if target else "label",
    )
