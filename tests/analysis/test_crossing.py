import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from benchmarks import intervals, simulated
from sgjax.analysis.crossing import Crossing, Scale, difference, locate
from sgjax.analysis.smoothing import Curve
from tests.helpers import ROOT

LEVELS = np.linspace(0, 3, 7)


def grid(score, levels=LEVELS, seeds=5):
    values, numbers = (part.ravel() for part in np.meshgrid(levels, range(seeds)))
    return Curve(values, score(values, numbers), numbers)


def test_between_two_levels_it_is_the_t_test_of_each_seeds_straight_line():
    shifts = np.random.default_rng(0).normal(0, 0.03, (5, 2))
    curve = grid(lambda x, s: 0.3 * x + 0.05 + shifts[s, 0] + shifts[s, 1] * x, np.arange(4.0))
    found = locate(curve, 0.5, Scale())
    assert found.window == (1, 2)
    below, above = found.allowance
    for at, p in ((found.value, 1), (found.low + below, 0.05), (found.high - above, 0.05)):
        heights = 0.3 * at + 0.05 + shifts[:, 0] + shifts[:, 1] * at
        assert stats.ttest_1samp(heights, 0.5).pvalue == pytest.approx(p, abs=0.015)


def test_a_seed_counts_once_however_many_levels_it_has():
    shifts = np.random.default_rng(1).normal(0, 0.3, 6)
    found = locate(grid(lambda x, s: (x - shifts[s]) / 3, np.linspace(0, 3, 31), 6), 0.5, Scale())
    expected = stats.ttest_1samp(1.5 + shifts, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=0.03)


def test_a_difference_is_paired_by_seed():
    shifts = np.random.default_rng(2).normal(0, 0.2, 8)
    first, second = (
        locate(
            grid(lambda x, s, at=at: special.expit(2 * (x - at - shifts[s])), seeds=8), 0.5, Scale()
        )
        for at in (1.7, 1.3)
    )
    value, low, high = difference(first, second)
    assert low < 0.4 < high and value == pytest.approx(0.4, abs=0.02)
    assert high - low < first.half_width / 2


@pytest.mark.parametrize(
    ("score", "reason"),
    [
        (lambda x, s: 0.1 * x, "stays below"),
        (lambda x, s: 0.9 + 0 * x, "stays at or above"),
        (lambda x, s: np.sin(x) + 0.01 * s, "more than once"),
        (lambda x, s: 0.5 - 0.4 * np.cos(np.pi * x + 0.3) + 0.01 * s, "more than once"),
    ],
)
@pytest.mark.parametrize("seeds", [1, 3])
def test_no_number_without_one_crossing(score, reason, seeds):
    assert reason in locate(grid(score, seeds=seeds), 0.5, Scale()).reason


def test_a_step_could_be_anywhere_between_two_levels():
    found = locate(grid(lambda x, s: np.where(x < 1.1, 1.0, 0.0)), 0.5, Scale())
    assert (found.low, found.value, found.high) == pytest.approx((1, 1.25, 1.5))


def test_a_knob_that_spans_decades_is_read_on_a_log_scale():
    rates = np.logspace(-5, -1, 5)
    curve = grid(lambda x, s: (np.log10(x) + 5) / 5, rates, seeds=3)
    found = locate(curve, 0.5, Scale.spanning(1e-5, 1e-1))
    assert isinstance(found, Crossing)
    assert found.value == pytest.approx(10**-2.5)


@pytest.mark.parametrize("noise", intervals.NOISES)
@pytest.mark.parametrize(("levels", "seeds"), [(2, 3), (3, 3), (4, 3), (12, 2)])
def test_noise_seldom_gets_a_threshold(noise, levels, seeds):
    """A part of `python -m benchmarks.intervals`."""
    assert intervals.false_thresholds(noise, levels, seeds, count=150, seed=1) < 0.05


def test_three_seeds_of_the_default_sweep_get_its_threshold():
    runs = pd.read_csv(ROOT / "experiments/entropy/quick/results.csv")
    curve = Curve(*(runs[name].to_numpy() for name in ("entropy", "ood_accuracy", "seed")))
    assert 1 < locate(curve, 0.5, Scale()).value < 2


def test_without_enough_evidence_it_says_what_is_missing():
    def reason(curve):
        return locate(curve, 0.5, Scale()).reason

    assert reason(grid(lambda x, s: x / 3, seeds=1)) == "has one seed, and needs more"
    assert reason(grid(lambda x, s: x, [0.0, 1.0], seeds=3)) == "has 6 runs, and needs 8"
    levelling_off = grid(lambda x, s: np.minimum(x / 3, 0.51) + 0.02 * (s - 2))
    assert reason(levelling_off).startswith("is nowhere clearly above the level")
    values = np.array([0, 0, 0, 0, 1.4, 1.5, 1.6, 3, 3, 3, 3])
    searched = Curve(values, special.expit(20 * (values - 1.52)), np.arange(11), searched=True)
    assert "runs near the level, and needs 10" in reason(searched)


def test_simulated_searches_cover_the_truth_and_beat_the_grid():
    """A part of `python -m benchmarks.search`."""
    outcomes = [
        simulated.search(world)
        for shape in simulated.SHAPES
        for noise in simulated.NOISES
        for world in simulated.worlds(shape, noise, 0.2, 3)
    ]
    assert np.mean([outcome.covered for outcome in outcomes]) >= 0.92
    worlds = simulated.worlds("logistic", "shifted", 0.1, 9)
    runs = np.median([simulated.search(world).runs for world in worlds])
    for levels in (5, 9, 13, 25):
        reached = [simulated.even_grid(world, levels, int(2 * runs / levels)) for world in worlds]
        assert np.mean([one.reached and one.covered for one in reached]) < 0.5
