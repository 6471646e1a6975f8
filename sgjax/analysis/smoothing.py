"""The mean of a curve between its levels, and where that is clearly not zero."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

_LEAST_WEIGHT = 0.05  # Of the two nearest levels, however far they are.
_STEPS_BETWEEN_LEVELS = 8
# One-sided. A search looks at its interval after every round, which gives chance more tries.
_CONFIDENCE = 0.975
_CONFIDENCE_OF_A_SEARCH = 0.9925
_TINY = 1e-12


class Curve(NamedTuple):
    """The runs of one condition that have a score, as arrays [run]."""

    values: np.ndarray  # Of the knob.
    scores: np.ndarray
    seeds: np.ndarray
    searched: bool = False  # Whether runs were added because of earlier runs' scores.


class _Fit(NamedTuple):
    """A straight line around each of several places."""

    heights: np.ndarray  # [place]
    slopes: np.ndarray  # [place]
    kernel: np.ndarray  # [place, level]: how much each level counts in the fit.
    weights: np.ndarray  # [place, level]: what each run there adds to the height.
    pulls: np.ndarray  # [place, seed]: what each seed's residuals add to the height.


class Smoother:
    """Local linear regression. With no other level in its radius, it joins the nearest two."""

    def __init__(self, curve: Curve, positions: np.ndarray, radius: float) -> None:
        self._positions = positions
        self._radius = max(radius, _TINY)
        self._scores = curve.scores
        self._confidence = _CONFIDENCE_OF_A_SEARCH if curve.searched else _CONFIDENCE
        self.seeds, seed = np.unique(curve.seeds, return_inverse=True)
        self._level = np.unique(curve.values, return_inverse=True)[1]
        self.counts, self._sums = np.zeros((2, len(self.seeds), len(positions)))  # [seed, level]
        np.add.at(self.counts, (seed, self._level), 1)
        np.add.at(self._sums, (seed, self._level), curve.scores)

    def fit(self, places: np.ndarray) -> _Fit:
        offsets = self._positions - places[:, None]  # [place, level]
        kernel = 1 - np.minimum(np.abs(offsets) / self._radius, 1) ** 4
        nearest = (
            np.arange(len(places))[:, None],
            upper_end(self._positions, places)[:, None] - [1, 0],
        )
        kernel[nearest] = np.maximum(kernel[nearest], _LEAST_WEIGHT)
        runs = self.counts.sum(0)
        sums = self._sums.sum(0)
        total = (kernel @ runs)[:, None]
        centre = (kernel * offsets @ runs)[:, None] / total
        tilts = kernel * (offsets - centre) / (kernel * (offsets - centre) ** 2 @ runs)[:, None]
        weights = kernel / total - centre * tilts
        heights = weights @ sums
        slopes = tilts @ sums
        fitted = heights[:, None] + slopes[:, None] * offsets
        pulls = weights @ self._sums.T - (weights * fitted) @ self.counts.T
        return _Fit(heights, slopes, kernel * runs, weights, pulls)

    def invert(self, near: float) -> tuple[float, float, float]:
        """The zero that is `near`, and the nearest places where the mean is clearly not zero."""
        places = subdivided(self._positions, _STEPS_BETWEEN_LEVELS * (len(self._positions) - 1) + 1)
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
        return quantile(seeds, self._confidence) * np.sqrt(np.maximum(variances, least))

    def _noise(self, at: float) -> float:
        """The variance of one run around the line through `at`."""
        fit = self.fit(np.array([at]))
        near = fit.kernel[0, self._level] > 0
        fitted = fit.heights + fit.slopes * (self._positions[self._level] - at)
        return ((self._scores - fitted)[near] ** 2).sum() / max(near.sum() - 2, 1)


def _first_zero(places: np.ndarray, values: np.ndarray, allowed: np.ndarray) -> float:
    """Where `values` first rise above zero among the `allowed` places, or else the last place."""
    above = np.flatnonzero(allowed & (values > 0))
    if len(above) == 0:
        return float(places[-1])
    index = above[0]
    step = slice(max(index - 1, 0), index + 1)
    return float(np.interp(0, np.minimum(values[step], values[index]), places[step]))


def upper_end(rising: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """The index of the upper end of the interval that holds each value."""
    return np.clip(np.searchsorted(rising, values), 1, len(rising) - 1)


def subdivided(positions: np.ndarray, count: int) -> np.ndarray:
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(positions)), positions)


def quantile(seeds: np.ndarray | int, confidence: float = _CONFIDENCE) -> np.ndarray:
    return special.stdtrit(seeds - 1, confidence)
