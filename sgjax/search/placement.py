"""Where a search for a crossing puts its next runs. It sees numbers alone, and trains nothing."""

import dataclasses
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import special

from sgjax.analysis.crossing import Crossing, NoCrossing, Scale, best_guess, missing_evidence
from sgjax.analysis.evidence import FEWEST_CLEAR
from sgjax.analysis.smoothing import Curve

FIRST_LEVELS = 5
_SMALLEST_ROUND = 4
_FEWEST_SEEDS = 12  # Near the crossing. Fewer bimodal ones agree by chance too often.
_BY_CHANCE = 0.004  # Eight of eight.
_EARLY_RUNS = 24  # Until then, evidence that is missing will most likely come by itself.
_ENOUGH_TO_GROW_FROM = 200
_MOST_WHEN_IN_DOUBT = 24  # Runs at one value.
_LEAST_SHARE_OF_RANGE = 1e-3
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
    integer: bool = False

    @property
    def scale(self) -> Scale:
        return Scale.spanning(self.low, self.high, self.integer)

    def first_values(self) -> list[float]:
        ends = self.scale.position(np.array([self.low, self.high]))
        inner = np.linspace(ends[0], ends[1], FIRST_LEVELS)[1:-1]
        return [self.low, *(self._round(at, np.ptp(ends) / 60) for at in inner), self.high]

    def next_values(self, curve: Curve, failed: Collection[float] = ()) -> list[float]:
        """A value for each run of the next round, or none to stop.

        Args:
            failed: The values at which every run so far has diverged.
        """
        found = best_guess(curve, self.level, self.scale)
        if isinstance(found, NoCrossing):
            values = _undecided(curve, found)
            # It may cross between the last value that trains and the first that does not.
            return 2 * [*values, *self._possible(failed, curve, failed)]
        repeats = 2 * self._strays(curve, found)
        settled = self.is_settled(curve, found)
        if settled or len(curve.seeds) >= _EARLY_RUNS:
            repeats += 2 * _undecided(curve, missing_evidence(curve, self.level, found))
        if settled or not (values := self._possible(self._around(found), curve, failed)):
            return repeats
        return [*np.resize(values, self._round_size(found, len(curve.seeds))).tolist(), *repeats]

    def is_settled(self, curve: Curve, found: Crossing) -> bool:
        wanted = self._wanted(found.value)
        if not found.half_width <= wanted:
            return False
        # A steep curve leaves few seeds in the window. Those just outside must then clearly agree.
        offsets = (curve.values - found.value) / wanted
        right = (curve.scores >= self.level) == ((offsets > 0) == found.rising)
        sides = (right[(side * offsets >= 0.5) & (side * offsets <= 2)] for side in (-1, 1))
        chances = (
            special.bdtrc(side.sum() - 1, len(side), 0.5) if len(side) else 1 for side in sides
        )
        return len(found.seeds) >= _FEWEST_SEEDS or max(chances) < _BY_CHANCE

    def _wanted(self, value: float) -> float:
        """Returns the target half-width. A relative one has a floor, for a crossing near zero."""
        least = _LEAST_SHARE_OF_RANGE * (self.high - self.low)
        near_zero = self.within.relative and not self.scale.logarithmic
        return max(self.within.at(value), least if near_zero else 0)

    def _strays(self, curve: Curve, found: Crossing) -> list[float]:
        """Values far from the crossing whose few runs are on the wrong side of the level."""
        values, place, counts = np.unique(curve.values, return_inverse=True, return_counts=True)
        above = np.bincount(place, curve.scores) / counts >= self.level
        wrong = above != ((values > found.value) == found.rising)
        far = (values < found.window[0]) | (values > found.window[1])
        return values[wrong & far & (counts < FEWEST_CLEAR)].tolist()

    def _possible(
        self, values: Collection[float], curve: Curve, failed: Collection[float]
    ) -> list[float]:
        """Moves a value among diverged ones to halfway from those to the nearest that trains."""
        scale = self.scale
        scored = np.unique(curve.values)
        found = []
        if len(scored) == 0:
            return []
        for value in values:
            nearest = scored[np.abs(scored - value).argmin()]
            blocking = [v for v in failed if abs(v - value) < abs(nearest - value)]
            if not blocking:
                found.append(value)
                continue
            edge = min(
                failed,
                key=lambda v: abs(v - nearest) if (v > nearest) == (value > nearest) else math.inf,
            )
            if abs(edge - nearest) > max(self._wanted(nearest), self.integer):
                ends = scale.position(np.array([nearest, edge]))
                found.append(self._round(ends.mean(), np.ptp(ends) / 8))
        return list(dict.fromkeys(found))

    def _round_size(self, found: Crossing, runs: int) -> int:
        """Sizes the next round at half of the runs that seem to be missing."""
        runs = min(runs, max(2 * len(found.seeds), _ENOUGH_TO_GROW_FROM))  # Not a large grid's.
        ratio = found.half_width / self._wanted(found.value)
        missing = len(found.seeds) * np.nan_to_num(min(ratio, 2) ** 2 - 1)
        return max(_SMALLEST_ROUND, 2 * int(np.clip(missing / 2, *np.multiply(_GROWTH, runs)) / 2))

    def _around(self, found: Crossing) -> list[float]:
        """Picks a value on each side: far enough to show the slope, near enough to be on it."""
        scale = self.scale
        at = float(scale.position(found.value))
        wanted = self._wanted(found.value) / (found.value if scale.logarithmic else 1)
        known = np.nan_to_num(np.ptp(scale.position(np.array([found.low, found.high]))) / 2)
        offset = min(max(_OFFSET * wanted, known), _OFFSET_IN_RADII * found.radius)
        offset = max(offset, _LEAST_OFFSET * wanted)
        values = [self._round(at + side * offset, 0.3 * offset) for side in (-1, 1)]
        if self.integer and values[0] == values[1]:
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
        step = max(step, 1) if self.integer else step
        return min(max(float(f"{step * round(value / step):.12g}"), self.low), self.high)


def _undecided(curve: Curve, doubt: NoCrossing | None) -> list[float]:
    """The values at which more runs may yet remove the doubt."""
    values = doubt.doubtful if doubt else ()
    return [value for value in values if (curve.values == value).sum() < _MOST_WHEN_IN_DOUBT]
