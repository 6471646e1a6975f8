"""Made-up curves whose crossings are known, and searches and even grids on them."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from sgjax.analysis.crossing import Crossing, locate
from sgjax.analysis.smoothing import Curve
from sgjax.search.placement import Question, Width

# Each rises from about 0 to about 1 as its argument goes from about -1 to 1.
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logistic": lambda z: special.expit(3 * z),
    "lopsided": lambda z: np.exp(-np.exp(-2.5 * z - 0.4)),
    "ramp": lambda z: np.clip(0.5 + z / 2, 0, 1),
    "low ceiling": lambda z: 0.1 + 0.6 * special.expit(3 * z),
    "two steps": lambda z: (
        0.35 * special.expit(8 * (z + 0.8)) + 0.65 * special.expit(5 * (z - 0.3))
    ),
    "cliff": lambda z: 0.1 + 0.03 * np.clip(z, -3, 3) + 0.8 * (z > 0.0137),
    "falling": lambda z: special.ndtr(-2 * z),
}
NOISES = ("even", "shifted", "bimodal", "bimodal by seed")
_EVEN_NOISE = 0.12
_SHIFT = 0.35
_JITTER = 0.03
_QUANTILES = stats.norm.ppf((np.arange(200) + 0.5) / 200)
WITHIN = {"even": 0.06, "shifted": 0.1, "bimodal": 0.2, "bimodal by seed": 0.2}  # Of the rise.


@dataclasses.dataclass
class World:
    """A knob from 0 to 1. The curve rises over about twice `rise`, around `centre`."""

    shape: str
    noise: str
    rise: float
    centre: float
    random: np.random.Generator

    def __post_init__(self) -> None:
        self._traits = self.random.normal(size=2**14)  # One for each seed.

    @property
    def question(self) -> Question:
        return Question(0, 1, Width(WITHIN[self.noise] * self.rise))

    @property
    def truth(self) -> float:
        shifts = _SHIFT * _QUANTILES if self.noise == "shifted" else np.zeros(1)
        at = optimize.brentq(lambda z: SHAPES[self.shape](z + shifts).mean() - 0.5, -3, 3)
        return self.centre + self.rise * at

    def run(self, values: np.ndarray, seeds: np.ndarray) -> Curve:
        z = (values - self.centre) / self.rise
        traits = self._traits[seeds]
        shift = _SHIFT * traits if self.noise == "shifted" else 0
        means = SHAPES[self.shape](z + shift)
        if self.noise == "bimodal":
            means = self.random.random(len(z)) < means
        elif self.noise == "bimodal by seed":
            means = special.ndtr(traits) < means
        spread = _EVEN_NOISE if self.noise == "even" else _JITTER
        return Curve(values, means + spread * self.random.normal(size=len(z)), seeds)


class Outcome(NamedTuple):
    runs: int
    covered: bool
    reached: bool  # The width that was asked for.


def worlds(shape: str, noise: str, rise: float, count: int, seed: int = 0) -> list[World]:
    random = np.random.default_rng([seed, list(SHAPES).index(shape), NOISES.index(noise)])
    return [World(shape, noise, rise, random.uniform(0.3, 0.7), random) for _ in range(count)]


def search(world: World, max_runs: int = 600) -> Outcome:
    question = world.question
    values = question.first_values()
    curve = Curve(np.zeros(0), np.zeros(0), np.zeros(0, int))
    while values := values[: max_runs - len(curve.seeds)]:
        more = world.run(np.array(values), len(curve.seeds) + np.arange(len(values)))
        tried, scores, seeds = map(np.concatenate, zip(curve[:3], more[:3], strict=True))
        curve = Curve(tried, scores, seeds, searched=True)
        values = question.next_values(curve)
    return _judged(world, curve)


def even_grid(world: World, levels: int, seeds: int) -> Outcome:
    values, numbers = np.array(list(itertools.product(np.linspace(0, 1, levels), range(seeds)))).T
    return _judged(world, world.run(values, numbers.astype(int)))


def _judged(world: World, curve: Curve) -> Outcome:
    question = world.question
    found = locate(curve, question.level, question.scale)
    if not isinstance(found, Crossing):
        return Outcome(len(curve.seeds), False, False)
    reached = found.half_width <= question.within.amount
    return Outcome(len(curve.seeds), found.low <= world.truth <= found.high, reached)
