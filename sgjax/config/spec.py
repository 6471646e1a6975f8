"""The declaration of one setting or flag."""

import dataclasses
from collections.abc import Sequence
from typing import Any

MAX_SEED = 2**32 - 1


@dataclasses.dataclass(frozen=True)
class Spec:
    """All that is declared about one setting."""

    name: str
    kind: type
    default: Any
    help: str
    flag: str
    traced: bool = False
    choices: Sequence[str] | None = None
    minimum: float | None = None
    maximum: float | None = None
    above: float | None = None
    below: float | None = None
    hyperparameter: bool = False
    derived: bool = False
    derived_from: Sequence[str] | None = None
    hashed_as: str | None = None
    incidental: bool = False
    prefix: str | None = None
    scoring: bool = False
    on_host: bool = False
    conditional: bool = False
    optional: bool = False  # Whether it takes None.

    @property
    def unsigned(self) -> bool:
        """Whether a traced integer needs all 32 bits, as a seed does."""
        return (
            self.minimum is not None
            and self.minimum >= 0
            and 2**31 <= (self.maximum or 0) <= MAX_SEED
        )

    def allows(self, value: float) -> bool:
        return not (
            (self.minimum is not None and value < self.minimum)
            or (self.maximum is not None and value > self.maximum)
            or (self.above is not None and value <= self.above)
            or (self.below is not None and value >= self.below)
        )
