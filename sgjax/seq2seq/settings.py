"""The settings of an encoder-decoder and its optimiser, and the model that they describe."""

import dataclasses
from typing import Self

import flax.linen as nn

from sgjax.engine.settings import setting
from sgjax.engine.task import TrainingSettings
from sgjax.errors import UsageError
from sgjax.models.transformer import Transformer

MODELS = ("transformer",)
_HEAD_WIDTH = 64


@dataclasses.dataclass(frozen=True)
class Seq2SeqSettings(TrainingSettings):
    model: str = setting("transformer", "Architectures.", choices=MODELS)
    width: int = setting(128, "Width of the hidden states.", minimum=1, maximum=8192)
    layers: int = setting(3, "Layers of the encoder, and of the decoder.", minimum=1, maximum=64)
    heads: int | None = setting(
        None, "Attention heads. By default one for every 64 of width.", minimum=1
    )
    dropout: float = setting(0.1, "Dropout rate.", traced=True, minimum=0, below=1)
    warmup: float = setting(
        0.06, "Share of the steps in which the rate rises.", traced=True, minimum=0, maximum=1
    )
    clip_norm: float = setting(5.0, "Largest norm of the gradient.", traced=True, above=0)

    def resolved(self) -> Self:
        heads = self.heads or max(1, self.width // _HEAD_WIDTH)
        if self.width % heads:
            raise UsageError(
                f"--width={self.width} does not divide among {heads} heads. "
                "Give --heads a divisor of the width."
            )
        return dataclasses.replace(self, heads=heads, evaluations=min(self.evaluations, self.steps))


def build_model(settings: Seq2SeqSettings, vocabulary: int) -> nn.Module:
    assert settings.heads is not None, "The settings must be resolved."
    return Transformer(vocabulary, settings.width, settings.layers, settings.heads)
