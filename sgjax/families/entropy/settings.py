"""The entropy family's settings, and the combinations of them that cannot exist."""

import dataclasses
import functools
from typing import Self

from sgjax.config.built_in import built_in
from sgjax.config.settings import setting
from sgjax.errors import UsageError
from sgjax.families.entropy.grammar import VERBS, Language
from sgjax.families.entropy.scalings import SCALINGS
from sgjax.families.entropy.splits import CONSTITUENTS, Design
from sgjax.seq2seq.settings import Seq2SeqSettings

_ROUNDING = 0.0075  # 1.585 may stand for 1.58, but not 1.59.
_design = functools.cache(Design)
_language = functools.cache(Language)


@built_in
@dataclasses.dataclass(frozen=True)
class EntropySettings(Seq2SeqSettings):
    scaling: str = setting(
        "vertical",
        "Raise the entropy by evening out the verbs (vertical), by adding verbs (horizontal), or "
        "by flattening a power law (zipf).",
        choices=SCALINGS,
    )
    entropy: float = setting(
        3.0,
        "Bits in the verbs of the free slot. Horizontal levels are log2 k to two decimals.",
        traced=True,
        minimum=0,
    )
    train_size: int = setting(6000, "Distinct training commands.", minimum=1, maximum=10**6)
    held_out_verb: str = setting("jump", "The verb barred from one slot.", choices=VERBS)
    barred_slot: str | None = setting(
        None,
        "By order of execution. auto is the paper's: second if horizontal, or else first.",
        choices=("first", "second"),
    )
    num_verbs: int = setting(len(VERBS), "Verbs in the language.", minimum=4, maximum=64)
    constituent: str = setting(
        "verb",
        "Bar a verb, the direction 'around left', or the repetition 'thrice'.",
        choices=CONSTITUENTS,
    )

    @property
    def design(self) -> Design:
        slot = self.barred_slot or ("second" if self.scaling == "horizontal" else "first")
        language = _language(self.num_verbs)
        return _design(language, self.scaling, slot, self.constituent, self.held_out_verb)

    def resolved(self) -> Self:
        verb = self.held_out_verb if self.constituent == "verb" else "jump"
        verbs = self.design.language.verbs
        if verb not in verbs:
            raise UsageError(
                f"--held_out_verb={verb} is not among the --num_verbs={self.num_verbs} verbs. "
                f"Choose from: {', '.join(verbs)}."
            )
        entropy = self.level()
        largest = self.design.scaling.largest_train_size(entropy)
        if self.train_size > largest:
            raise UsageError(
                f"--train_size={self.train_size} cannot exist at --entropy={entropy:g} "
                f"({self.scaling}), as commands are distinct. The largest size there is {largest}."
            )
        return dataclasses.replace(
            super().resolved(),
            entropy=entropy,
            held_out_verb=verb,
            barred_slot=self.design.barred_slot,
        )

    def level(self) -> float:
        """Returns the entropy in canonical form."""
        levels = self.design.scaling.uniform_levels
        if self.entropy > levels[-1] + _ROUNDING:
            raise UsageError(
                f"--entropy={self.entropy:g} is out of range. With {len(levels)} "
                f"{self.constituent}s, give a number that is at least 0 and at most {levels[-1]:g}."
            )
        if self.scaling != "horizontal":
            return min(self.entropy, levels[-1])
        nearest = min(levels, key=lambda level: abs(level - self.entropy))
        if abs(nearest - self.entropy) > _ROUNDING:
            raise UsageError(
                f"--entropy={self.entropy:g} is no level of horizontal scaling. Choose from "
                f"{','.join(f'{level:g}' for level in levels)}, or use --scaling=vertical."
            )
        return nearest
