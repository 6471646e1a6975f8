"""The tasks of `benchmarks.tasks`. Importing this loads neither JAX nor PyTorch."""

import math
import random
from typing import NamedTuple

FLAX_GPT = "benchmarks.flax_gpt:GPT"
LEARNING_RATE, CLIP_NORM = 1e-3, 5.0


class Shape(NamedTuple):
    """A model, and examples that all have one length. With a `target` of 0 they have a label."""

    model: str
    width: int
    layers: int
    source: int
    target: int
    batch_size: int
    words: int

    @property
    def heads(self) -> int:
        return max(2, self.width // 32)

    @property
    def is_built_in(self) -> bool:
        return self.model != FLAX_GPT

    def __str__(self) -> str:
        tokens = f"{self.source} + {self.target or 'label'}"
        model = self.model if self.is_built_in else "Flax GPT"
        return f"{model} {self.width} × {self.layers}, {tokens}, {self.batch_size}, {self.words}"


USUAL = (
    Shape("decoder_only", 128, 1, 3, 1, 512, 100),  # As in modular arithmetic.
    Shape("decoder_only", 128, 2, 3, 1, 256, 4000),
    Shape("decoder_only", 64, 2, 16, 16, 64, 20),
    Shape("decoder_only", 256, 4, 64, 64, 8, 20),
    Shape("decoder_only", 64, 2, 512, 512, 4, 20),
    Shape("decoder_only_lstm", 256, 1, 40, 0, 128, 4),
    Shape(FLAX_GPT, 64, 2, 16, 16, 64, 20),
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
    )
