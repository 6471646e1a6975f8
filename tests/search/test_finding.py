import dataclasses
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import sgjax
from sgjax import cli
from sgjax.analysis.crossing import locate
from sgjax.analysis.smoothing import Curve
from sgjax.config.settings import setting
from sgjax.families import pairs
from sgjax.search.placement import Question, Width
from tests.planted import planted
from tests.toy import ToySettings, toy_family

pytestmark = pytest.mark.usefixtures("no_pictures")
TRUTH = {"transformer": 1.8, "cnn": 1.4}
ASKED = {"between": (0, 3), "within": 0.1, "max_runs": 300}


def shifted(settings):
    shift = random.Random(settings.seed).gauss(0, 0.15)
    return special.expit(3 * (settings.entropy - TRUTH[settings.model] - shift))


def test_a_search_answers_for_each_model_and_the_report_agrees():
    trained = []
    family = planted(shifted, trained=trained)
    found = sgjax.find(family, "entropy", out="out", model=list(TRUTH), **ASKED)
    assert found.outcome.tolist() == ["reached"] * 2 and found.runs.sum() == len(trained)
    for row in found.itertuples():
        assert row.ci_low < TRUTH[row.model] < row.ci_high <= row.ci_low + 0.2
    table = pd.read_csv("out/thresholds.csv").set_index("model").loc[found.model]
    np.testing.assert_allclose(table[["value", "ci_low"]], found[["value", "ci_low"]])
    (between,) = pd.read_csv("out/threshold_differences.csv").itertuples()
    assert between.ci_low < -0.4 < between.ci_high < 0
    assert all(
        Path(f"out/tables/{n}.tex").exists() for n in ("thresholds", "threshold_differences")
    )
    again = sgjax.find(family, "entropy", out="out", model=list(TRUTH), **ASKED)
    assert again.equals(found) and found.runs.sum() == len(trained)


def test_it_stops_at_its_budget_and_goes_on_with_a_larger_one(capsys):
    flags = ["--find=entropy", "--within=0.05", "--out=out"]
    for budget in (13, 13, 20):
        cli.launch(planted(shifted), "", [*flags, f"--max_runs={budget}"])
        assert f"budget of --max_runs={budget} was spent" in capsys.readouterr().out
        assert len(pd.read_csv("out/results.csv")) == budget


def test_it_reuses_the_runs_of_its_condition_and_no_others():
    trained = []
    family = planted(lambda s: shifted(s) if s.dropout else 0.99, trained=trained)
    sgjax.sweep(family, out="out", entropy="0,1,1.6,2,3", seeds="0-29", dropout="0,0.1")
    (row,) = sgjax.find(family, "entropy", out="out", **{**ASKED, "within": 0.15}).itertuples()
    assert (row.runs, len(trained)) == (150, 300) and row.ci_low < 1.8 < row.ci_high


def test_a_search_that_is_killed_at_random_ends_the_same():
    expected = sgjax.find(planted(shifted), "entropy", out="whole", **ASKED)
    rng = random.Random(1)
    kills = 0

    def fragile(settings):
        if rng.random() < 0.4:
            raise SystemError
        return shifted(settings)

    while True:
        try:
            found = sgjax.find(planted(fragile), "entropy", out="killed", **ASKED)
            break
        except SystemError:
            kills += 1
    assert kills > 5 and found.equals(expected)
    assert Path("killed/results.csv").read_text() == Path("whole/results.csv").read_text()


def test_whole_and_logarithmic_knobs_and_any_metric():
    def scores(s):
        noise = random.Random(repr(s)).gauss(0, 0.02)
        return {"id_loss": 2 - np.log10(s.learning_rate / 3e-4) / 4 + noise - s.width / 45}

    family = planted(scores)
    flags = {"entropy": 1, "metric": "id_loss", "level": 1}
    rate = sgjax.find(family, "learning_rate", between=(1e-6, 1), within="20%", width=44, **flags)
    assert rate.ci_low[0] < 3.68e-4 < rate.ci_high[0] < 1.6 * rate.ci_low[0]
    width = sgjax.find(family, "width", between=(8, 100), within=1, learning_rate=3e-4, **flags)
    assert width.ci_low[0] < 45 < width.ci_high[0] <= width.ci_low[0] + 2  # Odd ones are refused.


@pytest.mark.parametrize(
    ("score", "reason"),
    [(lambda s: 0.1, "stays below"), (lambda s: np.sin(s.entropy), "more than once")],
)
def test_a_curve_without_one_crossing_gets_no_number_and_few_runs(score, reason):
    (row,) = sgjax.find(planted(score), "entropy", **ASKED).itertuples()
    assert np.isnan(row.value) and reason in row.outcome and row.runs < 30


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"between": (3, 0)}, "is reversed. Write 0,3"),
        ({"between": (1, 1)}, "two different ends"),
        ({"between": (0, 9)}, "out of range"),
        ({"knob": "entropi"}, "Did you mean entropy"),
        ({"knob": "scaling"}, "not a numeric knob"),
        ({"knob": "seeds"}, "not a numeric knob"),
        ({"knob": "heads", "model": "cnn", "between": (1, 4)}, "no number that the model cnn has"),
        ({"knob": "dropout", "between": None}, "Give --between"),
        ({"max_runs": 9, "model": "cnn,rnn"}, "Give at least 10"),
        ({"within": 0}, "above 0"),
        ({"entropy": 1}, "Give one"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(changes, message):
    with pytest.raises(sgjax.UsageError, match=message):
        sgjax.find("entropy", **{"knob": "entropy", "out": "out", **ASKED, **changes})
    assert not Path("out").exists()


@pytest.mark.slow
def test_all_rounds_of_a_users_family_share_one_program(compiled):
    @dataclasses.dataclass(frozen=True)
    class Settings(ToySettings):
        level: float = setting(1.0, "A name that the search has too.")

    family = toy_family(settings=Settings)
    asked = {"between": (0, 2), "within": 0.1, "metric": "error", "level": 1, "out": "out"}
    (row,) = sgjax.find(family, "noise", steps=160, max_runs=60, **asked).itertuples()
    assert row.runs > 12 and row.ci_low < 1.02 < row.ci_high  # The error is the noise's variance.
    assert compiled.count("train") == 1


@pytest.mark.parametrize("slope", [3, 30, 1e6])
@pytest.mark.parametrize("spread", [0, 0.03])
def test_a_quiet_or_steep_curve_is_settled_soon_and_rightly(slope, spread):
    rng = np.random.default_rng(0)
    misses = 0
    for truth in rng.uniform(0.5, 2.5, 8):
        question = Question(0, 3, Width(0.05))
        tried = np.zeros(0)
        values = question.first_values()
        scores = np.zeros(0)
        while values and len(tried) < 120:
            made = special.expit(slope * (np.array(values) - truth)) + rng.normal(
                0, spread, len(values)
            )
            tried = np.append(tried, values)
            scores = np.append(scores, made)
            values = question.next_values(
                curve := Curve(tried, scores, np.arange(len(tried)), True)
            )
        found = locate(curve, 0.5, question.scale)
        assert not values
        misses += not found.low <= truth <= found.high
    assert misses <= 1


def test_a_crossing_next_to_divergence_is_found():
    def score(s):
        return (
            None if s.learning_rate > 0.03 else special.expit(-3 * np.log(s.learning_rate / 0.015))
        )

    asked = {"between": (1e-5, 1), "within": "20%", "entropy": 1}
    (row,) = sgjax.find(planted(score), "learning_rate", **asked).itertuples()
    assert row.ci_low < 0.015 < row.ci_high and row.outcome == "reached"


def test_further_crossings_in_the_first_round_are_followed_up():
    family = planted(lambda s: 0.5 + 0.4 * np.sin(3 * (s.entropy - 0.3)))
    assert "more than once" in sgjax.find(family, "entropy", **ASKED).outcome[0]


def test_a_float_knob_whose_preset_writes_whole_numbers():
    preset = {"noise": [0, 0.5, 1]}
    family = planted(lambda s: s.noise / 0.4, toy_family(), preset=lambda *_: preset)
    assert sgjax.find(family, "noise", within=0.02).value[0] == pytest.approx(0.2)


def noisy(rng, noise=0):
    return {"train": [("a", "a")], "id": [("a", "a")], "ood": [("a", "a" if noise < 1 else "a a")]}


def repeated(rng, noise=0):
    return {**noisy(rng), "ood": [("a", "a")] * (1 + noise)}


@pytest.mark.parametrize(("generator", "real"), [(noisy, True), (repeated, False)])
def test_a_knob_whose_default_is_written_0_is_real_unless_its_code_refuses_that(generator, real):
    family = planted(lambda s: max(0, 1 - 5 * s.generator_knobs[0][1]), pairs.FAMILY)
    flags = {"between": (0, 5), "within": 0.05, "generator": generator, "out": "out"}
    (found,) = sgjax.find(family, "generator.noise", **flags).itertuples()
    assert (pd.read_csv("out/results.csv")["generator.noise"] % 1).any() == real
    assert found.value == pytest.approx(0.1 if real else 0.5, abs=0.05)
