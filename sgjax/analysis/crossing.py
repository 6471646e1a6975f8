"""Where a mean over seeds crosses a level, with a 95% interval.

docs/reference/statistics.md has the method.
"""

import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from sgjax.analysis import evidence
from sgjax.analysis.evidence import FEWEST_CLEAR
from sgjax.analysis.smoothing import Curve, Smoother, quantile, subdivided, upper_end

_RATIO_OF_A_LOG_SCALE = 50
_STRAIGHT_WIDTHS = 1.8  # Of a logistic curve, either way from its middle.
_HALF_WIDTHS_IN_WINDOW = 4
_STEP = (0.55, 0.8)  # Shares of the total rise between which a window starts to look like a step.
_LEAST_ALLOWANCE = 0.02  # Of the gap between the two nearest levels.
_TINY = 1e-12
_CLEAR_ERRORS = 3  # Standard errors that put one value's mean on one side.


class Scale(NamedTuple):
    """The axis on which a knob's curve is taken to be smooth."""

    logarithmic: bool = False
    integer: bool = False

    @classmethod
    def spanning(cls, low: float, high: float, integer: bool = False) -> Self:
        return cls(bool(low > 0 and high / low > _RATIO_OF_A_LOG_SCALE - _TINY), integer)

    def position(self, value: np.ndarray | float) -> np.ndarray:
        return np.log(value) if self.logarithmic else np.asarray(value, float)

    def value(self, position: np.ndarray | float) -> np.ndarray:
        return np.exp(position) if self.logarithmic else np.asarray(position, float)


@dataclasses.dataclass(frozen=True)
class Crossing:
    """In the knob's units. A guess from one seed has no interval.

    Attributes:
        window: The lowest and highest value of the runs that place it.
        radius: Of the line that was fitted, as a distance on the scale.
        seeds: Those of the runs in the window.
        pulls: [seed]: how far each moves the crossing. Their norm is the seeds' standard error.
        allowance: What the interval adds below and above for the curve's shape between levels.
    """

    value: float
    low: float
    high: float
    window: tuple[float, float]
    radius: float
    seeds: np.ndarray
    pulls: np.ndarray
    allowance: tuple[float, float]
    rising: bool = True

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2


class NoCrossing(NamedTuple):
    reason: str
    doubtful: tuple[float, ...] = ()  # Values at which more runs might overturn it.
    needs_runs: bool = False  # Whether it seems to cross, on too little evidence.


class _Levels(NamedTuple):
    """Arrays [level], by rising value. Scores are counted from the level that is to be crossed."""

    values: np.ndarray
    means: np.ndarray
    counts: np.ndarray
    clear: np.ndarray  # Whether its mean is surely on its side.


def locate(curve: Curve, level: float, scale: Scale) -> Crossing | NoCrossing:
    """The crossing if the runs support one, or else what is missing."""
    found = best_guess(curve, level, scale)
    return (isinstance(found, Crossing) and missing_evidence(curve, level, found)) or found


def missing_evidence(curve: Curve, level: float, found: Crossing) -> NoCrossing | None:
    rising = curve._replace(scores=(curve.scores - level) * (1 if found.rising else -1))
    if reason := evidence.too_few(rising):
        return NoCrossing(reason, found.window, True)
    for sign, end in ((-1, curve.values.min()), (1, curve.values.max())):
        if not evidence.is_clear(sign * curve.values, sign * rising.scores):
            side = "above" if (sign > 0) == found.rising else "below"
            reason = f"is nowhere clearly {side} the level, and needs more runs"
            return NoCrossing(reason, (end,), True)
    reason = evidence.too_few_near(rising, found.window, (found.low, found.high))
    return NoCrossing(reason, found.window, True) if reason else None


def best_guess(curve: Curve, level: float, scale: Scale) -> Crossing | NoCrossing:
    """Estimates the crossing from however few runs, for a search to place its next ones."""
    if len(np.unique(curve.values)) < 2:
        return NoCrossing("has scores at fewer than two values")
    curve = curve._replace(scores=curve.scores - level)
    levels = _levels(curve)
    above = levels.means >= 0
    sides = above[levels.clear]
    # A lone seed's curve is taken as it is, but other seeds may see it otherwise.
    doubtful = tuple(levels.values[[0, -1]]) if len(set(curve.seeds)) == 1 else ()
    if np.count_nonzero(np.diff(sides)) > 1:
        return NoCrossing("crosses more than once", doubtful)
    if len(set(sides)) < 2:
        sides = above
    if sides[0] == sides[-1]:
        found = _same_side(levels)
        return found._replace(doubtful=found.doubtful or doubtful)
    if not sides[0]:
        return _rising(curve, levels, scale)
    mirrored = curve._replace(scores=-curve.scores), levels._replace(means=-levels.means)
    return dataclasses.replace(_rising(*mirrored, scale), rising=False)


def difference(first: Crossing, second: Crossing) -> tuple[float, float, float]:
    """`first` minus `second`, and its interval. A seed that both have pulls on both."""
    _, place = np.unique(np.hstack([first.seeds, second.seeds]), return_inverse=True)
    error = np.linalg.norm(np.bincount(place, np.hstack([first.pulls, -second.pulls])))
    margin = quantile(min(len(first.seeds), len(second.seeds))) * error
    value = first.value - second.value
    low = value - margin - math.hypot(first.allowance[0], second.allowance[1])
    high = value + margin + math.hypot(first.allowance[1], second.allowance[0])
    return value, float(low), float(high)


def _levels(curve: Curve) -> _Levels:
    values, place, counts = np.unique(curve.values, return_inverse=True, return_counts=True)
    means = np.bincount(place, curve.scores) / counts
    squares = np.bincount(place, (curve.scores - means[place]) ** 2)
    every_seed = len(set(curve.seeds))
    # A few bimodal seeds often agree by chance, so every level counts as noisy as the noisiest.
    variance = (squares / np.maximum(counts - 1, 1)).max()
    clear = np.abs(means) > _CLEAR_ERRORS * np.sqrt(variance / counts)
    return _Levels(values, means, counts, clear & (counts >= min(FEWEST_CLEAR, every_seed)))


def _same_side(levels: _Levels) -> NoCrossing:
    above = levels.means >= 0
    nearest = int(np.argmin(levels.means) if above[0] else np.argmax(levels.means))
    doubtful = tuple(levels.values[at] for at in sorted({0, nearest, len(above) - 1}))
    doubtful = () if levels.clear[[0, nearest, -1]].all() else doubtful
    if (above != above[0]).any():
        return NoCrossing("crosses more than once", doubtful)
    return NoCrossing(
        "stays at or above the level" if above[0] else "stays below the level", doubtful
    )


def _rising(curve: Curve, levels: _Levels, scale: Scale) -> Crossing:
    positions = scale.position(levels.values)
    monotone = optimize.isotonic_regression(levels.means, weights=levels.counts).x
    after = upper_end(monotone, 0)
    start = np.interp(0, monotone[after - 1 : after + 1], positions[after - 1 : after + 1])
    floor, ceiling, reach = _outline(positions, levels)
    smoother = Smoother(curve, positions, reach)
    at, low, high = smoother.invert(start)
    if (radius := _HALF_WIDTHS_IN_WINDOW * (high - low) / 2) < reach:
        smoother = Smoother(curve, positions, radius)
        at, low, high = smoother.invert(at)
    fit = smoother.fit(np.array([at]))
    weights = fit.kernel[0]
    pulls = fit.pulls[0]
    window = levels.values[weights > 0]
    neighbours = scale.integer and np.ptp(window) <= 1
    below, above = (
        (0, 0) if neighbours else _allowance(positions - at, weights, fit.slopes[0], floor, ceiling)
    )
    ends = np.clip([at, low - below, high + above], positions[0], positions[-1])
    value, lowest, highest = scale.value(ends).tolist()
    stretch = scale.value(at) if scale.logarithmic else 1
    used = smoother.counts @ weights > 0
    error = stretch * (high - low) / 2 / quantile(used.sum())
    return Crossing(
        value,
        lowest,
        highest,
        window=(float(window[0]), float(window[-1])),
        radius=float(np.fmin(radius, reach)),
        seeds=smoother.seeds[used],
        pulls=error * pulls[used] / max(np.linalg.norm(pulls), _TINY),
        allowance=(stretch * below, stretch * above),
    )


def _outline(positions: np.ndarray, levels: _Levels) -> tuple[float, float, float]:
    """The floor and ceiling of the closest logistic curve, and how far it is about straight."""
    centres = subdivided(positions, 49)
    widths = np.geomspace(np.diff(positions).min() / 8, np.ptp(positions) / 2, 32)
    rises = special.expit((positions - centres[:, None, None]) / widths[:, None])
    shares = levels.counts / levels.counts.sum()
    centred = rises - (rises @ shares)[..., None]  # [centre, width, level]
    variances = centred**2 @ shares + 1e-12
    heights = np.maximum(centred @ (shares * levels.means), 0) / variances
    best = np.unravel_index((heights**2 * variances).argmax(), heights.shape)
    floor, ceiling = (shares @ levels.means + heights[best] * centred[best])[[0, -1]]
    if not floor < 0 < ceiling:
        floor, ceiling = levels.means.min(), levels.means.max() + _TINY
    reach = _STRAIGHT_WIDTHS * widths[best[1]] * (ceiling - floor) / max(-floor, ceiling) / 2
    return floor, ceiling, reach


def _allowance(
    offsets: np.ndarray, weights: np.ndarray, slope: float, floor: float, ceiling: float
) -> tuple[float, float]:
    """How far below and above the crossing might lie, if the curve is a logistic one or a step."""
    ends = offsets[weights > 0]
    if len(ends) > 2:  # Two levels that would hold the runs as these do.
        centre = np.average(offsets, weights=weights)
        spread = np.average((offsets - centre) ** 2, weights=weights) ** 0.5
        ends = centre + spread * np.array([-1, 1])
    shares = (np.array([*slope * ends, 0]) - floor) / (ceiling - floor)
    left, right, level = special.logit(np.clip(shares, 0.01, 0.99))
    shift = np.interp(level, [left, right], ends) - np.clip(0, *ends) if left < right else 0
    as_a_step = np.interp(shares[1] - shares[0], _STEP, [0, 1]) * ends
    least = _LEAST_ALLOWANCE * np.diff(offsets)[upper_end(offsets, 0) - 1]
    return max(-shift, -as_a_step[0], least), max(shift, as_a_step[1], least)
