"""How a run was asked for. Its id says what it is; this says which of that was chosen."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Provenance:
    """One command's view of one run. Settings go by their columns' names, without the seed.

    Attributes:
        preset: It filled in every setting that is neither `given` nor `swept`.
        given: The user's values, as they were before the family resolved them.
        swept: The values that the run took from the preset's lists.
        usual: The given settings for which the preset had the same value.
        search: The knob whose value a search picked, after it had seen other runs.
    """

    preset: str
    given: Mapping[str, Any]
    swept: Mapping[str, Any]
    usual: Sequence[str]
    search: str | None = None

    @functools.cached_property
    def chosen(self) -> Mapping[str, Any]:
        """The conditions of the run. All else is a recipe that followed from them."""
        return {**self.swept, **self.given}

    @functools.cached_property
    def overrides(self) -> frozenset[str]:
        """The chosen settings that the recipe alone would not have given."""
        return frozenset(self.chosen.keys() - self.usual)
