import math
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sgjax
from tests.planted import planted

pytestmark = pytest.mark.usefixtures("no_pictures")


def noise(*key):
    return random.Random(repr(key)).gauss(0, 1)


def reaches(table):
    mean = table.ood_accuracy_mean
    return np.maximum(mean - table.ood_accuracy_bound_low, table.ood_accuracy_bound_high - mean)


def test_seeds_go_only_to_the_conditions_that_are_too_wide():
    family = planted(lambda s: float(noise(s.seed) > 0) if s.entropy == 2 else 0.5)
    sgjax.sweep(family, out="out", entropy=1, seeds="0,1", dropout=0)
    asked = sgjax.sweep(family, out="out", entropy="0,2", within=0.2)
    summary = pd.read_csv("out/summary.csv").set_index("entropy")
    assert summary["count"][1] == 2 and 6 < summary["count"][0] < 12 < summary["count"][2]
    assert (reaches(summary)[[0, 2]] <= 0.2).all() and len(asked) == summary["count"].sum() - 2
    sgjax.sweep(family, out="out", entropy="0,2", within=0.001, max_runs=len(asked))
    assert len(pd.read_csv("out/results.csv")) == 2 + 10 + len(asked)


def test_with_a_baseline_it_is_the_paired_difference_that_counts(capsys):
    def score(s):
        return float(noise(s.seed, s.model == "rnn") > 0)

    flags = {"entropy": 1, "baseline": "model=transformer", "within": 0.3}
    runs = sgjax.sweep(planted(score), out="out", model="transformer,cnn,rnn", **flags)
    seeds = runs.groupby("model").seed.agg(set)
    assert len(seeds.cnn) < len(seeds.rnn) and seeds.rnn == seeds.transformer
    assert (reaches(pd.read_csv("out/differences.csv")) <= 0.3).all()
    said = capsys.readouterr().out
    assert said.count("not settled") == 2 and "2 of 2 differences" in said


def test_a_score_without_a_range_gets_many_seeds_and_its_assumption_is_stated(capsys):
    family = planted(lambda s: {"id_loss": 3.0, "ood_accuracy": 1.0})
    assert len(sgjax.sweep(family, out="out", entropy=1, metric="id_loss", within=1)) == 30
    assert "assumes no run beyond those seen" in capsys.readouterr().out


def test_a_tuning_in_which_every_trial_diverges_chooses_nothing():
    with pytest.raises(sgjax.UsageError, match="Every trial of transformer diverged"):
        sgjax.sweep(planted(lambda s: None), out="out", entropy=1, tune="learning_rate")
    assert not Path("out/tuning.csv").exists()


@pytest.mark.parametrize(("seeds", "settled"), [("0-2", False), ("0-11", True)])
def test_a_selection_says_whether_its_choice_is_settled(seeds, settled, capsys):
    family = planted(lambda s: {"id_accuracy": 9 * s.learning_rate, "ood_accuracy": 0.5})
    flags = {"learning_rate": [0.001, 0.1], "select_by": "id_accuracy", "entropy": 1}
    sgjax.sweep(family, out="out", seeds=seeds, **flags)
    assert pd.read_csv("out/selection.csv").settled.tolist() == [settled]
    assert ("1 of 1 choices are not settled" in capsys.readouterr().out) != settled


def test_a_call_ends_as_a_launcher_does_unless_it_is_quiet(capsys):
    family = planted(lambda s: None if s.seed == 2 else 0.25)
    sgjax.sweep(family, out="out", entropy=1, quiet=True)
    assert capsys.readouterr().out == ""
    sgjax.sweep(family, out="out", entropy=1)
    said = capsys.readouterr().out
    assert "0.250" in said and "Warning: 1 of 5 runs diverged" in said
    assert said.endswith(f"Report: {Path('out/report.html').resolve()}\n")


BEST = {"transformer": 1e-2, "cnn": 1e-4}
RATES = [3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1]


def tunable(s):
    """The test score is best where the development loss is worst."""
    distance = abs(math.log10(s.learning_rate / BEST[s.model]))
    return {
        "id_loss": distance + 0.01 * noise(s),
        "ood_accuracy": distance / 4 + (1 if s.model == "cnn" else 0),
    }


def test_tuning_is_equal_halves_early_and_ends_on_fresh_seeds():
    trained = []
    flags = {"model": list(BEST), "entropy": "1,2", "learning_rate": RATES, "out": "out"}
    flags |= {"tune": "learning_rate", "baseline": "model=transformer"}
    runs = sgjax.sweep(planted(tunable, trained=trained), **flags)
    assert dict(zip(runs.model, runs.learning_rate, strict=True)) == BEST
    assert sorted(runs.seed) == sorted(4 * [0, 1, 2, 3, 4])
    assert sorted(runs.seed) == sorted(pd.read_csv("out/results.csv").seed)
    assert min(settings.seed for settings in trained[:-20]) > 4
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
