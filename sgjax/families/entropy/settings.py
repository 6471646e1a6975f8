"""The entropy family's settings, and the combinations of them that cannot exist."""

import dataclasses
from typing import Self

from sgjax.engine.settings import setting
from sgjax.errors import UsageError
from sgjax.families.entropy.grammar import VERBS
from sgjax.families.entropy.scalings import HORIZONTAL_LEVELS, largest_train_size
from sgjax.seq2seq.settings import Seq2SeqSettings


@dataclasses.dataclass(frozen=True)
class EntropySettings(Seq2SeqSettings):
    scaling: str = setting(
        "vertical",
        "Raise the entropy by evening out the verbs (vertical) or by adding verbs (horizontal).",
        choices=("vertical", "horizontal"),
    )
    entropy: float = setting(
        3.0,
        "Bits in the verbs of the free slot. Horizontal levels are log2 k to two decimals.",
        traced=True,
        minimum=0,
        maximum=3,
    )
    train_size: int = setting(6000, "Distinct training commands.", minimum=1)
    held_out_verb: str = setting("jump", "The verb barred from one slot.", choices=VERBS)

    def resolved(self) -> Self:
        entropy = self.entropy
        if self.scaling == "horizontal":
            entropy = min(HORIZONTAL_LEVELS, key=lambda level: abs(level - self.entropy))
            if abs(entropy - self.entropy) > 0.0075:  # 1.585 may stand for 1.58, but not 1.59.
                levels = ",".join(f"{level:g}" for level in HORIZONTAL_LEVELS)
                raise UsageError(
                    f"--entropy={self.entropy:g} is no level of horizontal scaling. "
                    f"Choose from {levels}, or use --scaling=vertical."
                )
        largest = largest_train_size(self.scaling, entropy)
        if self.train_size > largest:
            raise UsageError(
                f"--train_size={self.train_size} cannot exist at --entropy={entropy:g} "
                f"({self.scaling}), as commands are distinct. The largest size there is {largest}."
            )
        return dataclasses.replace(super().resolved(), entropy=entropy)
