"""The evidence-masking family's settings."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from sgjax.config.built_in import built_in
from sgjax.config.settings import setting
from sgjax.engine.optim import NetworkSettings, tunable
from sgjax.errors import UsageError
from sgjax.families.masking import episodes
from sgjax.families.masking.sentences import TINY, text
from sgjax.models import hub
from sgjax.models.attention import head_count
from sgjax.models.language import llama_checkpoint

# Each arm, and the role markers that its cells can read.
ARMS = {
    "restricted": "plain",
    "global": "plain",
    "restricted_marked": "own",
    "global_marked": "all",
    "neutral_marked": "all",
    "restricted_shuffled": "own",
    "global_shuffled": "all",
    "centralized": "plain",
}


@built_in
@dataclasses.dataclass(frozen=True)
class MaskingSettings(NetworkSettings):
    model: str = setting("society", "The architecture.", choices=("society",))
    arm: str = setting(
        "restricted",
        "What a cell may read. The shuffled arms are marked, with their slots in random order. "
        "A centralized cell reads the slots up to its own.",
        choices=tuple(ARMS),
        traced=True,
    )
    headers: str = setting(
        "plain", "Arms with the same headers share a program.", derived=True, derived_from=["arm"]
    )
    base: str = setting(
        TINY,
        f"The frozen model: {TINY}, which is pretrained here, or a Llama or Qwen2 checkpoint as "
        "hf:NAME or a folder. --width, --layers and --heads are the tiny one's.",
        hashed_as="base_digest",
    )
    base_digest: str = setting(TINY, "A checkpoint's digest.", derived=True)
    world: int = setting(
        0, "Draws the operations and the split. 0 is the author's.", minimum=0, maximum=10**9
    )
    test_size: int | None = setting(
        None, "Most episodes of each test bank. auto is all.", minimum=2, maximum=10**6
    )
    seal: str = setting(
        "",
        "The digest of the world, the banks and the gates.",
        derived=True,
        derived_from=["world", "test_size"],
    )
    pretrain_steps: int | None = tunable(1000, "Steps of the tiny base.", minimum=1, maximum=10**7)
    pretrain_for: str | None = setting(
        "no_arm",
        "Whose job the tiny base learns: no cell's, as a language model of running text, a cell's "
        "in every arm alike, a cell's in the marked arms, or a restricted cell's.",
        choices=("no_arm", "every_arm", "marked_arms", "restricted"),
    )
    rank: int = tunable(8, "Rank of the adapter.", minimum=1, maximum=1024)
    adapt_feed_forward: bool = tunable(False, "Adapt the feed-forward layers too.")
    adapter_rate: float = tunable(1e-4, "The adapter's peak learning rate.", traced=True, above=0)
    write_scale: float = tunable(0.05, "How much a cell adds to the packet.", traced=True, above=0)
    readout_scale: float = tunable(0.003, "The scale of the logits, beta.", traced=True, above=0)

    def resolved(self) -> Self:
        if self.patience is not None:
            raise UsageError("--patience would give twins unequal steps. Leave it out.")
        changes: dict[str, Any] = {"headers": ARMS[self.arm], "dropout": None}
        changes |= {"seal": episodes.seal(self.world, self.test_size)}
        if self.base == TINY:
            changes["heads"] = head_count(self.width, self.heads, rotary=True)
        else:
            base = hub.canonical(self.base, "base", f"Give {TINY}, or hf:NAME.")
            llama_checkpoint.network(hub.outline(base))
            text(base, self.world)
            changes |= dict.fromkeys(("width", "layers", "heads", "pretrain_steps", "pretrain_for"))
            changes |= {"base": base, "base_digest": hub.digest(base)}
        return dataclasses.replace(super().resolved(), **changes)

    @classmethod
    def metric_range(cls, name: str) -> tuple[float, float] | None:
        return (0, 1) if name.startswith("audit_") else super().metric_range(name)

    def development_metrics(self) -> Sequence[str]:
        return ("id_accuracy", "train_accuracy")
