import math
import random
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from tests.planted import planted

pytestmark = pytest.mark.usefixtures("no_pictures")


def noise(*key):
    return random.Random(repr(key)).gauss(0, 1)


def half_widths(table):
    return (table.ood_accuracy_ci_high - table.ood_accuracy_ci_low) / 2


def test_seeds_go_only_to_the_conditions_that_are_too_wide():
    family = planted(lambda s: 0.5 + noise(s.seed) * (0.2 if s.entropy == 2 else 0.005))
    sgjax.sweep(family, out="out", entropy=1, seeds="0,1", dropout=0)
    asked = sgjax.sweep(family, out="out", entropy="0,2", within=0.08)
    summary = pd.read_csv("out/summary.csv").set_index("entropy")
    assert summary["count"][[0, 1]].tolist() == [3, 2] and summary["count"][2] > 12
    assert (half_widths(summary)[[0, 2]] <= 0.08).all() and len(asked) == summary["count"].sum() - 2
    sgjax.sweep(family, out="out", entropy="0,2", within=0.001, max_runs=len(asked))
    assert len(pd.read_csv("out/results.csv")) == 2 + 6 + len(asked)


def test_with_a_baseline_it_is_the_paired_difference_that_counts():
    def score(s):
        return 0.3 * noise(s.seed) + noise(s.seed, s.model) * (0.1 if s.model == "rnn" else 0.001)

    flags = {"entropy": 1, "baseline": "model=transformer", "within": 0.06}
    runs = sgjax.sweep(planted(score), out="out", model="transformer,cnn,rnn", **flags)
    seeds = runs.groupby("model").seed.agg(set)
    assert len(seeds.cnn) == 3 < len(seeds.rnn) and seeds.rnn == seeds.transformer
    assert (half_widths(pd.read_csv("out/differences.csv")) <= 0.06).all()


BEST = {"transformer": 1e-2, "cnn": 1e-4}
RATES = [3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1]


def tunable(s):
    """The test score is best where the development loss is worst."""
    distance = abs(math.log10(s.learning_rate / BEST[s.model]))
    return {
        "id_loss": distance + 0.01 * noise(s),
        "ood_accuracy": distance / 4 + (s.model == "cnn"),
    }


def test_tuning_is_equal_halves_early_and_ends_on_fresh_seeds():
    trained = []
    flags = {"model": list(BEST), "entropy": "1,2", "learning_rate": RATES, "out": "out"}
    flags |= {"tune": "learning_rate", "baseline": "model=transformer"}
    runs = sgjax.sweep(planted(tunable, trained=trained), **flags)
    assert dict(zip(runs.model, runs.learning_rate, strict=True)) == BEST
    assert (
        sorted(runs.seed)
        == 4 * [0] + 4 * [1] + 4 * [2]
        == sorted(pd.read_csv("out/results.csv").seed)
    )
    assert min(settings.seed for settings in trained[:-12]) > 2
    trials = pd.read_csv("out/tuning.csv")
    assert "ood_accuracy" not in trials and Path("out/tables/tuning.tex").exists()
    assert trials.groupby(["model", "rung"]).size().tolist() == 2 * [8, 4, 2]
    assert {s.steps for s in trained if s.model == "cnn"} == {1152, 2304, 4608}
    assert pd.read_csv("out/differences.csv").ood_accuracy_mean.tolist() == pytest.approx([1, 1])
    count = len(trained)
    assert sgjax.sweep(planted(tunable, trained=trained), **flags).equals(runs)
    assert len(trained) == count


def test_without_values_it_tries_around_each_recipe_within_the_budget():
    flags = {"model": list(BEST), "entropy": 1, "tune": "learning_rate,dropout", "trials": 6}
    sgjax.sweep(planted(tunable), out="out", **flags)
    first = pd.read_csv("out/tuning.csv").query("rung == 1")
    assert first.model.value_counts().tolist() == [6, 6]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"tune": "learning_rate", "select_by": "ood_accuracy"}, "test scores must not choose"),
        ({"tune": "learning_rate", "metric": "ood_accuracy"}, "must not"),
        ({"tune": "entropy"}, "is no hyperparameter"),
        ({"tune": "learning_rate", "learning_rate": 0.1}, "nothing to choose from"),
        ({"tune": "label_smoothing"}, "needs values"),
        ({"trials": 4}, "needs --tune"),
        ({"within": 0.1, "select_by": "id_loss"}, "Use --tune"),
    ],
)
def test_mistakes_are_refused(flags, message):
    with pytest.raises(sgjax.UsageError, match=message):
        sgjax.sweep("entropy", out="out", **flags)
    assert not Path("out").exists()
