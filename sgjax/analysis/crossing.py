"""Where a mean over seeds crosses a level, with a 95% interval. docs/finding.md has the method."""

import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

_RATIO_OF_A_LOG_SCALE = 50
_STRAIGHT_WIDTHS = 1.8  # Of a logistic curve, either way from its middle.
_HALF_WIDTHS_IN_WINDOW = 4
_LEAST_WEIGHT = 0.05  # Of the two nearest levels, however far they are.
_STEPS_BETWEEN_LEVELS = 8
_STEP = (0.55, 0.8)  # Shares of the whole rise between which a window starts to look like a step.
# One-sided. A search looks at its interval after every round, which gives chance more tries.
_CONFIDENCE, _CONFIDENCE_OF_A_SEARCH = 0.975, 0.99
_LEAST_ALLOWANCE = 0.02  # Of the gap between the two nearest levels.
_TINY = 1e-12
_CLEAR_ERRORS, FEWEST_CLEAR = 3, 3  # Standard errors and runs that put a mean on one side.


class Scale(NamedTuple):
    """The axis on which a knob's curve is taken to be smooth."""

    logarithmic: bool = False
    whole: bool = False

    @classmethod
    def spanning(cls, low: float, high: float, whole: bool = False) -> Self:
        return cls(bool(low > 0 and high / low > _RATIO_OF_A_LOG_SCALE - _TINY), whole)

    def position(self, value: np.ndarray | float) -> np.ndarray:
        return np.log(value) if self.logarithmic else np.asarray(value, float)

    def value(self, position: np.ndarray | float) -> np.ndarray:
        return np.exp(position) if self.logarithmic else np.asarray(position, float)


class Curve(NamedTuple):
    """The runs of one condition that have a score, as arrays [run]."""

    values: np.ndarray  # Of the knob.
    scores: np.ndarray
    seeds: np.ndarray
    searched: bool = False  # Whether runs were added because of earlier runs' scores.


@dataclasses.dataclass(frozen=True)
class Crossing:
    """In the knob's units. One seed gives no interval.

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


class _Levels(NamedTuple):
    """Arrays [level], by rising value. Scores are counted from the level that is to be crossed."""

    values: np.ndarray
    means: np.ndarray
    counts: np.ndarray
    clear: np.ndarray  # Whether its mean is surely on its side.


def locate(curve: Curve, level: float, scale: Scale) -> Crossing | NoCrossing:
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
    margin = _quantile(min(len(first.seeds), len(second.seeds))) * error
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
    after = _after(monotone, 0)
    start = np.interp(0, monotone[after - 1 : after + 1], positions[after - 1 : after + 1])
    floor, ceiling, reach = _outline(positions, levels)
    smoother = _Smoother(curve, positions, reach)
    at, low, high = smoother.invert(start)
    if (radius := _HALF_WIDTHS_IN_WINDOW * (high - low) / 2) < reach:
        smoother = _Smoother(curve, positions, radius)
        at, low, high = smoother.invert(at)
    fit = smoother.fit(np.array([at]))
    weights, pulls = fit.kernel[0], fit.pulls[0]
    window = levels.values[weights > 0]
    neighbours = scale.whole and np.ptp(window) <= 1
    below, above = (
        (0, 0) if neighbours else _allowance(positions - at, weights, fit.slopes[0], floor, ceiling)
    )
    ends = np.clip([at, low - below, high + above], positions[0], positions[-1])
    value, lowest, highest = scale.value(ends).tolist()
    stretch = scale.value(at) if scale.logarithmic else 1
    used = smoother.counts @ weights > 0
    error = stretch * (high - low) / 2 / _quantile(used.sum())
    return Crossing(
        *(value, lowest, highest),
        window=(float(window[0]), float(window[-1])),
        radius=float(np.fmin(radius, reach)),
        seeds=smoother.seeds[used],
        pulls=error * pulls[used] / max(np.linalg.norm(pulls), _TINY),
        allowance=(stretch * below, stretch * above),
    )


def _outline(positions: np.ndarray, levels: _Levels) -> tuple[float, float, float]:
    """The floor and ceiling of the closest logistic curve, and how far it is about straight."""
    centres = _subdivided(positions, 49)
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


class _Fit(NamedTuple):
    """A straight line around each of several places."""

    heights: np.ndarray  # [place]
    slopes: np.ndarray  # [place]
    kernel: np.ndarray  # [place, level]: how much each level counts in the fit.
    weights: np.ndarray  # [place, level]: what each run there adds to the height.
    pulls: np.ndarray  # [place, seed]: what each seed's residuals add to the height.


class _Smoother:
    """Local linear regression. With no other level in its radius, it joins the nearest two."""

    def __init__(self, curve: Curve, positions: np.ndarray, radius: float) -> None:
        self._positions, self._radius, self._scores = positions, max(radius, _TINY), curve.scores
        self._confidence = _CONFIDENCE_OF_A_SEARCH if curve.searched else _CONFIDENCE
        self.seeds, seed = np.unique(curve.seeds, return_inverse=True)
        self._level = np.unique(curve.values, return_inverse=True)[1]
        self.counts, self._sums = np.zeros((2, len(self.seeds), len(positions)))  # [seed, level]
        np.add.at(self.counts, (seed, self._level), 1)
        np.add.at(self._sums, (seed, self._level), curve.scores)

    def fit(self, places: np.ndarray) -> _Fit:
        offsets = self._positions - places[:, None]  # [place, level]
        kernel = 1 - np.minimum(np.abs(offsets) / self._radius, 1) ** 4
        nearest = np.arange(len(places))[:, None], _after(self._positions, places)[:, None] - [1, 0]
        kernel[nearest] = np.maximum(kernel[nearest], _LEAST_WEIGHT)
        runs, sums = self.counts.sum(0), self._sums.sum(0)
        total = (kernel @ runs)[:, None]
        centre = (kernel * offsets @ runs)[:, None] / total
        tilts = kernel * (offsets - centre) / (kernel * (offsets - centre) ** 2 @ runs)[:, None]
        weights = kernel / total - centre * tilts
        heights, slopes = weights @ sums, tilts @ sums
        fitted = heights[:, None] + slopes[:, None] * offsets
        pulls = weights @ self._sums.T - (weights * fitted) @ self.counts.T
        return _Fit(heights, slopes, kernel * runs, weights, pulls)

    def invert(self, near: float) -> tuple[float, float, float]:
        """The zero that is `near`, and the nearest places where the mean is clearly not zero."""
        places = _subdivided(
            self._positions, _STEPS_BETWEEN_LEVELS * (len(self._positions) - 1) + 1
        )
        fit = self.fit(places)
        rising = np.flatnonzero((fit.heights[:-1] < 0) & (fit.heights[1:] >= 0))
        at = near
        if len(rising):
            first = rising[np.abs(places[rising] - near).argmin()]
            at = float(np.interp(0, fit.heights[first : first + 2], places[first : first + 2]))
        if len(self.seeds) < 2:
            return at, math.nan, math.nan
        margins = self._margins(fit, at)
        low = _first_zero(places[::-1], -(fit.heights + margins)[::-1], places[::-1] <= at)
        high = _first_zero(places, fit.heights - margins, places >= at)
        return at, min(low, at), max(high, at)

    def _margins(self, fit: _Fit, at: float) -> np.ndarray:
        """[place]: half of the height's 95% interval, with each seed as one observation."""
        by_seed = np.abs(fit.weights) @ self.counts.T
        seeds = np.maximum(by_seed.sum(1) ** 2 / (by_seed**2).sum(1), 1.2)  # Kish's count.
        variances = (fit.pulls**2).sum(1) * seeds / (seeds - 1)
        # A few bimodal seeds often agree by chance, so none count as quieter than at the crossing.
        least = self._noise(at) * (fit.weights**2 @ self.counts.sum(0))
        return _quantile(seeds, self._confidence) * np.sqrt(np.maximum(variances, least))

    def _noise(self, at: float) -> float:
        """The variance of one run around the line through `at`."""
        fit = self.fit(np.array([at]))
        near = fit.kernel[0, self._level] > 0
        fitted = fit.heights + fit.slopes * (self._positions[self._level] - at)
        return ((self._scores - fitted)[near] ** 2).sum() / max(near.sum() - 2, 1)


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
    least = _LEAST_ALLOWANCE * np.diff(offsets)[_after(offsets, 0) - 1]
    return max(-shift, -as_a_step[0], least), max(shift, as_a_step[1], least)


def _first_zero(places: np.ndarray, values: np.ndarray, allowed: np.ndarray) -> float:
    """Where `values` first rise above zero among the `allowed` places, or else the last place."""
    for index in np.flatnonzero(allowed & (values > 0))[:1]:
        step = slice(max(index - 1, 0), index + 1)
        return float(np.interp(0, np.minimum(values[step], values[index]), places[step]))
    return float(places[-1])


def _after(rising: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """The index of the upper end of the interval that holds each value."""
    return np.clip(np.searchsorted(rising, values), 1, len(rising) - 1)


def _subdivided(positions: np.ndarray, count: int) -> np.ndarray:
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(positions)), positions)


def _quantile(seeds: np.ndarray | int, confidence: float = _CONFIDENCE) -> np.ndarray:
    return special.stdtrit(seeds - 1, confidence)
