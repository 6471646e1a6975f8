"""The rule-extrapolation family's settings."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

from sgjax.config.built_in import built_in
from sgjax.config.settings import setting, specs
from sgjax.engine.optim import NetworkSettings
from sgjax.families.rules.languages import LANGUAGES
from sgjax.families.rules.words import BLOCKS
from sgjax.seq2seq.settings import SequenceSettings

# The paper's networks, and their names among all architectures.
_NETWORKS = {
    "linear": "rules_linear",
    "lstm": "rules_lstm",
    "transformer": "rules_transformer",
    "mamba": "rules_mamba",
    "xlstm": "xlstm",
}
NETWORKS = tuple(_NETWORKS)
SOLOMONOFF = "solomonoff"
MODELS = (*NETWORKS, SOLOMONOFF)


@built_in
@dataclasses.dataclass(frozen=True)
class RulesSettings(SequenceSettings):
    model: str = setting(
        "transformer",
        f"The paper's {', '.join(NETWORKS)}; solomonoff, our approximation of a simplicity prior; "
        "any decoder-only model of dataset_sweep; or your own, as package.module:Class.",
    )
    language: str = setting("L3", "Formal languages.", choices=tuple(LANGUAGES), on_host=True)
    max_length: int = setting(
        256,
        "Symbols in the longest training word. The paper's is 256.",
        minimum=16,
        maximum=1024,
        traced=True,
    )
    train_size: int = setting(
        512,
        "Training words. L3 and L5 always have one of each length.",
        minimum=1,
        maximum=10**5,
        on_host=True,
    )
    as_published: bool = setting(
        False,
        "Reproduce the authors' three faults: a Transformer without positions, an anti-causal "
        "linear model, and a first rule of L2 that counts only the trailing a.",
    )
    decode_at: str = setting("evaluations", "Always.", derived=True, incidental=True)

    @property
    def architecture(self) -> str:
        if self.model == "linear" and self.as_published:
            return "rules_linear_published"
        return _NETWORKS.get(self.model, self.model)

    @property
    def lacks_positions(self) -> bool:
        """Whether it is the published Transformer, whose one position is its row in the batch."""
        return self.as_published and self.model == "transformer"

    @property
    def words_per_batch(self) -> int:
        return min(self.batch_size, self.train_size)

    @property
    def decodes(self) -> bool:
        return True

    @property
    def new_tokens(self) -> int:
        """The longest completion: 300 for the paper's words, and in proportion for others."""
        return -(-300 * self.max_length // 256)

    def resolved(self) -> Self:
        changes: dict[str, Any] = {}
        if self.language in BLOCKS:
            changes["train_size"] = self.max_length // BLOCKS[self.language]
        if self.model != SOLOMONOFF:
            if self.model == "linear":
                changes["layers"] = 1
            if self.lacks_positions:  # Its one id is read by sinusoids.
                changes["positions"] = "sinusoid"
            return dataclasses.replace(super().resolved(), **changes)
        declared = specs(type(self))
        changes |= {
            name: declared[name].default
            for name in specs(SequenceSettings)
            if name not in specs(NetworkSettings)
        }
        untrained = [name for name, spec in specs(NetworkSettings).items() if spec.hyperparameter]
        changes |= dict.fromkeys([*untrained, "precision", "evaluations"]) | {"decoding": "sample"}
        return dataclasses.replace(NetworkSettings.resolved(self), **changes)

    def patch(self) -> int:
        # Networks train on packed batches, with no loss on padding.
        return super().patch() + (self.model != SOLOMONOFF)

    def curve_row(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        return row  # Its accuracies are the verifier's already.

    @classmethod
    def model_names(cls) -> Sequence[str]:
        return list(dict.fromkeys([*MODELS, *super().model_names()]))

    @classmethod
    def metric_range(cls, name: str) -> tuple[float, float] | None:
        return None if re.match(r"(id|test|train)_loss|steps_taken", name) else (0, 1)

    def development_metrics(self) -> Sequence[str]:
        return ("id_accuracy", "id_loss")
