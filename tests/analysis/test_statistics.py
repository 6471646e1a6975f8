import numpy as np
import pandas as pd
import pytest

from sgjax.analysis.stats import summarise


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
    expected = {"mean": 0.4, "std": 0.2, "ci_low": 0.4 - margin, "ci_high": 0.4 + margin}
    assert {part: several[f"score_{part}"] for part in expected} == pytest.approx(expected, 1e-5)
    assert (several["count"], several["diverged"]) == (3, 1)
    assert single["score_mean"] == 0.9
    assert np.isnan(single["score_ci_low"])
