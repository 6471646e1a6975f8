"""Where a search for a crossing puts its next runs. It sees numbers alone, and trains nothing."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from sgjax.analysis.crossing import Crossing, Curve, NoCrossing, Scale, locate

FIRST_LEVELS = 5
_SMALLEST_ROUND = 4
_FEWEST_SEEDS = 12  # Near the crossing. Fewer bimodal ones agree by chance too often.
_MOST_AT_A_DOUBTFUL_VALUE = 24
_OFFSET, _LEAST_OFFSET = 1.7, 0.8  # From the crossing, in the half-widths that are asked for.
_OFFSET_IN_RADII = 0.6
_GROWTH = (0.25, 0.5)  # Of the runs so far. Many small rounds would give chance many tries.


class Width(NamedTuple):
    """The half-width that is asked for."""

    amount: float
    relative: bool = False

    def at(self, value: float) -> float:
        return self.amount * abs(value) if self.relative else self.amount

    def __str__(self) -> str:
        return f"{100 * self.amount:g}%" if self.relative else f"{self.amount:g}"


@dataclasses.dataclass(frozen=True)
class Question:
    low: float
    high: float
    within: Width
    level: float = 0.5
    whole: bool = False

    @property
    def scale(self) -> Scale:
        return Scale.spanning(self.low, self.high, self.whole)

    def first_values(self) -> list[float]:
        ends = self.scale.position(np.array([self.low, self.high]))
        inner = np.linspace(ends[0], ends[1], FIRST_LEVELS)[1:-1]
        return [self.low, *(self._round(at, np.ptp(ends) / 60) for at in inner), self.high]

    def next_values(self, curve: Curve, multiple: int = 1) -> list[float]:
        """A value for each run of the next round, or none if the question is answered."""
        found = locate(curve, self.level, self.scale)
        if isinstance(found, NoCrossing):
            values = [
                v for v in found.doubtful if (curve.values == v).sum() < _MOST_AT_A_DOUBTFUL_VALUE
            ]
            count = 2 * len(values)
        elif self.is_settled(found):
            return []
        else:
            values, count = self._around(found), self._round_size(found, len(curve.seeds))
        return np.resize(values, multiple * math.ceil(count / multiple)).tolist()

    def is_settled(self, found: Crossing) -> bool:
        return found.half_width <= self.within.at(found.value) and len(found.seeds) >= _FEWEST_SEEDS

    def _round_size(self, found: Crossing, runs: int) -> int:
        """Half of what seems to be missing."""
        ratio = found.half_width / max(self.within.at(found.value), 1e-300)
        missing = len(found.seeds) * np.nan_to_num(min(ratio, 2) ** 2 - 1)
        return max(_SMALLEST_ROUND, 2 * int(np.clip(missing / 2, *np.multiply(_GROWTH, runs)) / 2))

    def _around(self, found: Crossing) -> list[float]:
        """One on either side: far enough to show the slope, and near enough to be on it."""
        scale = self.scale
        at = float(scale.position(found.value))
        wanted = self.within.at(found.value) / (found.value if scale.logarithmic else 1)
        known = np.nan_to_num(np.ptp(scale.position(np.array([found.low, found.high]))) / 2)
        offset = min(max(_OFFSET * wanted, known), _OFFSET_IN_RADII * found.radius)
        offset = max(offset, _LEAST_OFFSET * wanted)
        values = [self._round(at + side * offset, 0.3 * offset) for side in (-1, 1)]
        if self.whole and values[0] == values[1]:
            return [
                max(math.ceil(found.value) - 1, self.low),
                min(math.ceil(found.value), self.high),
            ]
        return values

    def _round(self, position: float, tolerance: float) -> float:
        """A round number nearby, so that runs share their levels."""
        scale = self.scale
        value = float(scale.value(position))
        tolerance *= value if scale.logarithmic else 1
        power = 10.0 ** math.floor(math.log10(tolerance))
        step = power * max(digit for digit in (1, 2, 5) if digit * power <= tolerance * 1.001)
        step = max(step, 1) if self.whole else step
        return min(max(float(f"{step * round(value / step):.12g}"), self.low), self.high)
