import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import intervals
from sgjax.analysis.stats import SHARE, bound, estimates, of_differences, summarise


def test_the_interval_is_students_and_diverged_runs_are_counted_apart():
    results = pd.DataFrame(
        {
            "level": [1, 1, 1, 1, None],
            "status": ["done", "done", "done", "diverged", "done"],
            "score": [0.2, 0.4, 0.6, np.nan, 0.9],
        }
    )
    several, single = summarise(results, ["level"], ["score"]).to_dict("records")
    margin = 4.302653 * 0.2 / 3**0.5  # From a table of t, with two degrees of freedom.
    expected = {"mean": 0.4, "std": 0.2, "ci_low": 0, "ci_high": 0.4 + margin}
    assert {part: several[f"score_{part}"] for part in expected} == pytest.approx(expected, 1e-5)
    assert (several["count"], several["diverged"]) == (3, 1)
    assert single["score_mean"] == 0.9
    assert np.isnan(single["score_ci_low"])


def summary_of(ranges=SHARE, **scores):
    results = pd.DataFrame(scores).assign(level=1, status="done")
    return summarise(results, ["level"], list(scores), ranges)


@pytest.mark.parametrize(("ones", "seeds"), [(0, 1), (3, 3), (2, 5), (19, 20), (40, 100)])
def test_on_zeros_and_ones_the_bound_is_clopper_and_pearsons(ones, seeds):
    exact = stats.binomtest(ones, seeds).proportion_ci(method="exact")
    scores = (np.arange(seeds) < ones).astype(float)
    assert bound(scores, SHARE) == pytest.approx(exact)
    assert bound(4 * scores - 1, (-1, 3)) == pytest.approx(4 * np.array(exact) - 1)


def test_the_bound_is_close_to_the_bayesian_bootstrap_that_it_stands_for():
    random = np.random.default_rng(0)
    scores = random.beta(2, 1, 12)
    weights = random.dirichlet(np.ones(13), 50_000)
    ends = [np.quantile(weights @ [*scores, end], tail) for end, tail in ((0, 0.025), (1, 0.975))]
    row = summary_of(score=scores).iloc[0]
    assert [row.score_bound_low, row.score_bound_high] == pytest.approx(ends, abs=0.015)


def test_seeds_that_agree_get_a_bound_and_no_t_interval():
    summary = summary_of(score=[0.1, 0.1, 0.1])
    assert summary[["score_ci_low", "score_ci_high"]].isna().all(axis=None)
    assert 0 < summary.score_bound_low[0] < 0.1 < 0.5 < summary.score_bound_high[0]
    assert estimates(summary, [], ["score"]).score[0] == "0.100"


@pytest.mark.parametrize("ranges", [{}, SHARE])
def test_a_score_without_a_range_or_outside_it_has_an_uncut_t_interval_and_no_bound(ranges):
    row = summary_of(ranges, score=[10, 50, 90]).iloc[0]
    assert row.score_ci_low < 0 < 100 < row.score_ci_high and np.isnan(row.score_bound_low)


def test_a_count_is_that_of_the_values_averaged():
    summary = summary_of(score=[0.2, 0.4, 0.6, np.nan], onset=[0.5, np.nan, np.nan, np.nan])
    assert summary[["count", "score_count", "onset_count"]].iloc[0].tolist() == [3, 3, 1]
    assert estimates(summary, [], ["onset"]).onset[0] == "0.500 of 1"


@pytest.mark.parametrize("differences", [False, True])
def test_within_holds_the_truth_for_recorded_and_for_failing_runs(differences):
    """A part of `python -m benchmarks.intervals`."""
    recorded = [each for each in intervals.recorded(differences) if each[0] == "masking/fair"]
    limits = of_differences(SHARE) if differences else SHARE
    random = np.random.default_rng(0)
    for _, scores in [*recorded, *list(intervals.failing(differences))[::3]]:
        held = [intervals.until_settled(scores, limits, 0.15, random)[0] for _ in range(300)]
        assert np.mean(held) >= 0.92
    assert recorded
