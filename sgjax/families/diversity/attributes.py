"""CLEVR's attributes and answers, and the 29 pairs that Berlot-Attwell et al. (2024) hold out."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from sgjax.errors import UsageError, did_you_mean, shown

TYPES = {
    "size": ("large", "small"),
    "color": ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
    "material": ("rubber", "metal"),
    "shape": ("cube", "sphere", "cylinder"),
}
SIZE, COLOR, MATERIAL, SHAPE = range(4)
VALUES = tuple(itertools.chain(*TYPES.values()))
TYPE_OF = np.repeat(np.arange(4), [len(values) for values in TYPES.values()])  # By value.
KINDS = np.array(list(itertools.product(*(np.flatnonzero(own == TYPE_OF) for own in range(4)))))
RELATIONS = ("left", "right", "behind", "front")
ANSWERS = (*map(str, range(11)), "no", "yes", *VALUES)
NO = ANSWERS.index("no")
FIRST_VALUE = ANSWERS.index(VALUES[0])

# In the authors' order.
_PAIRS = """
rubber_cylinder cyan_rubber large_rubber cyan_cylinder large_cylinder large_cyan
rubber_sphere brown_rubber small_rubber brown_sphere small_sphere small_brown
metal_cylinder red_metal small_metal red_cylinder small_cylinder small_red
metal_cube gray_metal large_metal gray_cube large_cube large_gray
rubber_cube purple_rubber purple_sphere small_cube small_purple
"""
PAIRS = tuple(_PAIRS.split())
CONTROLS = {4: (2, 2), 6: (2, 3), 8: (4, 2), 16: (8, 2), 24: (8, 3)}  # Colours and shapes.


class Pair(NamedTuple):
    """Two values, as places in VALUES."""

    first: int
    second: int

    @classmethod
    def named(cls, name: str) -> "Pair":
        """Parses two values in either order, such as "rubber cylinder", or the authors' index."""
        indices = {str(index): pair for index, pair in enumerate(PAIRS)}
        words = re.split(r"[\s_-]+", indices.get(str(name), str(name)).strip().lower())
        values = sorted(VALUES.index(word) for word in words if word in VALUES)
        if len(words) != 2 or len(set(TYPE_OF[values])) != 2:
            raise UsageError(
                f"--pair={shown(str(name))} is no pair.{did_you_mean(str(name), PAIRS)} Join "
                "values of two types, as in rubber_cylinder, or give the paper's index, 0 to 28."
            )
        return cls(*values)

    @property
    def name(self) -> str:
        return "_".join(VALUES[value] for value in self)

    @property
    def types(self) -> tuple[int, int]:
        return int(TYPE_OF[self.first]), int(TYPE_OF[self.second])

    @property
    def diversity(self) -> int:
        """The combinations of its two types."""
        return int(np.bincount(TYPE_OF)[list(self.types)].prod())

    def kinds(self) -> np.ndarray:
        """Returns whether each of KINDS has both values."""
        return np.isin(KINDS, self).sum(1) == 2

    def values_at(self, diversity: int) -> np.ndarray:
        """Masks the values that exist. The control keeps the pair's own and their neighbours."""
        exists = np.ones(len(VALUES), bool)
        if diversity != self.diversity:
            for value, count in zip(self, CONTROLS[diversity], strict=True):
                own = np.flatnonzero(TYPE_OF[value] == TYPE_OF)
                exists[own] = (own - value) % len(own) < count
        return exists
