"""The rule-extrapolation family's settings."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, Self

from sgjax.config.built_in import built_in
from sgjax.config.settings import setting, specs
from sgjax.engine.optim import NetworkSettings, tunable
from sgjax.errors import UsageError
from sgjax.families.rules.languages import LANGUAGES
from sgjax.families.rules.words import BLOCKS
from sgjax.models.attention import head_count

NETWORKS = ("linear", "lstm", "transformer", "mamba", "xlstm")
MODELS = (*NETWORKS, "solomonoff")


@built_in
@dataclasses.dataclass(frozen=True)
class RulesSettings(NetworkSettings):
    model: str = setting(
        "transformer",
        "Architectures. solomonoff is our approximation of a simplicity prior.",
        choices=MODELS,
    )
    language: str = setting("L3", "Formal languages.", choices=tuple(LANGUAGES))
    max_length: int = setting(
        256, "Symbols in the longest training word. The paper's is 256.", minimum=16, maximum=1024
    )
    train_size: int = setting(
        512, "Training words. L3 and L5 always have one of each length.", minimum=1, maximum=10**5
    )
    decoding: str = setting(
        "greedy",
        "How prompts are completed. solomonoff always samples.",
        choices=("greedy", "sample"),
    )
    as_published: bool = setting(
        False,
        "Reproduce the authors' three faults: a Transformer without positions, an anti-causal "
        "linear model, and a first rule of L2 that counts only the trailing a.",
    )
    feed_forward: int | None = tunable(
        None, "The Transformer's hidden units. auto is 4 × width.", minimum=1, maximum=65536
    )

    @property
    def new_tokens(self) -> int:
        """The longest completion: 300 for the paper's words, and in proportion for others."""
        return -(-300 * self.max_length // 256)

    def resolved(self) -> Self:
        changes: dict[str, Any] = {"heads": None, "feed_forward": None}
        if self.language in BLOCKS:
            changes["train_size"] = self.max_length // BLOCKS[self.language]
        changes["batch_size"] = min(self.batch_size, changes.get("train_size", self.train_size))
        if self.model in ("transformer", "xlstm"):
            changes["heads"] = head_count(self.width, self.heads)
        if self.model == "transformer":
            changes["feed_forward"] = self.feed_forward or 4 * self.width
        elif self.model != "lstm":
            changes["dropout"] = 0.0
        if self.model == "xlstm" and self.width % 2:
            raise UsageError(f"--width={self.width} is odd. Give xlstm an even one.")
        if self.model == "linear":
            changes["layers"] = 1
        if self.model == "solomonoff":
            untrained = [name for name, spec in specs(type(self)).items() if spec.hyperparameter]
            changes |= dict.fromkeys([*untrained, "precision", "evaluations"]) | {
                "decoding": "sample"
            }
        return dataclasses.replace(super().resolved(), **changes)

    @classmethod
    def metric_range(cls, name: str) -> tuple[float, float] | None:
        return None if re.match(r"(id|test|train)_loss|steps_taken", name) else (0, 1)

    def development_metrics(self) -> Sequence[str]:
        return ("id_accuracy", "id_loss")
