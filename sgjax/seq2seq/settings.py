"""The settings of an encoder-decoder and its optimiser."""

import dataclasses
from typing import Self

from sgjax.engine.settings import setting
from sgjax.engine.task import TrainingSettings
from sgjax.errors import UsageError
from sgjax.seq2seq.architectures import MODELS, TRANSFORMERS

_HEAD_WIDTH = 64
_KERNEL_SIZE = 5


@dataclasses.dataclass(frozen=True)
class Seq2SeqSettings(TrainingSettings):
    model: str = setting("transformer", "Architectures.", choices=MODELS)
    width: int = setting(128, "Width of the hidden states.", minimum=1, maximum=8192)
    layers: int = setting(
        3, "Layers of each stack. A recurrent decoder always has one.", minimum=1, maximum=64
    )
    heads: int | None = setting(
        None, "A Transformer's attention heads. auto is one for every 64 of width.", minimum=1
    )
    kernel_size: int | None = setting(
        None, "Tokens that the CNN's convolutions span. By default 5.", minimum=1, maximum=64
    )
    dropout: float = setting(0.1, "Dropout rate.", traced=True, minimum=0, below=1)
    label_smoothing: float = setting(
        0.0, "Share of each label spread over the vocabulary.", traced=True, minimum=0, below=1
    )
    warmup: float = setting(
        0.06, "Share of the steps in which the rate rises.", traced=True, minimum=0, maximum=1
    )
    clip_norm: float = setting(5.0, "Largest norm of the gradient.", traced=True, above=0)

    def resolved(self) -> Self:
        return dataclasses.replace(
            self,
            heads=self._resolved_heads() if self.model in TRANSFORMERS else None,
            kernel_size=self.kernel_size or _KERNEL_SIZE if self.model == "cnn" else None,
            evaluations=min(self.evaluations, self.steps),
        )

    def _resolved_heads(self) -> int:
        heads = self.heads or max(1, self.width // _HEAD_WIDTH)
        if self.width % heads:
            raise UsageError(
                f"--width={self.width} does not divide among {heads} heads. "
                "Give --heads a divisor of the width."
            )
        if "rope" in self.model and self.width // heads % 2:
            raise UsageError(
                f"--model={self.model} turns pairs of channels, but --width={self.width} gives "
                f"each head {self.width // heads}. Choose a multiple of {2 * heads}."
            )
        return heads
