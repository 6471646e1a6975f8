"""Onsets, heat maps, tables and figures of several metrics, on made-up scores."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import sgjax
from sgjax.analysis import onsets
from sgjax.config.runs import Result
from sgjax.families import entropy

STEPS = range(10, 101, 10)


def execute(job):
    """A run's accuracy jumps at step 10 × (seed + 1) × entropy, if it gets that far."""
    for run in job.pending:
        jump = 10 * (run.settings.seed + 1) * run.settings.entropy
        curve = [
            {"step": step, "ood_accuracy": float(step >= jump), "id_loss": jump / step}
            for step in STEPS
        ]
        last = {"ood_accuracy": curve[-1]["ood_accuracy"], "id_loss": curve[-1]["id_loss"]}
        yield Result(run, last, {"curves": curve})


FAMILY = dataclasses.replace(entropy.FAMILY, execute=execute, present=lambda _: [])


@pytest.fixture
def out(no_pictures):
    sgjax.sweep(FAMILY, out="out", model="lstm,cnn", entropy="1,2,3", seeds="0-6", quiet=True)
    yield "out"
    pyplot.close("all")


def test_runs_that_never_cross_count_as_later_than_all_others(out):
    table = sgjax.onset(out, where={"model": "cnn"}).set_index("entropy")
    found = table[["step", "ci_low", "ci_high", "crossed"]].to_numpy().tolist()
    assert found == [[40, 0, 70, 7], [80, 10, math.inf, 5], [math.inf, 20, math.inf, 3]]
    falling = sgjax.onset(out, "id_loss", 1, where={"model": "cnn"})
    assert falling.direction[0] == "falls" and falling.step.tolist() == table.step.tolist()
    assert np.isnan(sgjax.onset(out, where={"seed": "0-4"}).ci_high).all()


@pytest.mark.parametrize("seeds", [6, 10, 25])
def test_the_interval_holds_the_median_though_many_runs_are_cut_short(seeds):
    times = np.random.default_rng(0).lognormal(np.log(60), 1, (2000, seeds))
    by = np.where(times > 100, np.inf, np.ceil(times / 10) * 10)
    ends = np.array(list(map(onsets.median, np.minimum(by - 10, 100), by)))
    assert 0.95 <= np.mean((ends[:, 1] <= 60) & (ends[:, 2] >= 60)) < 1


def test_a_report_has_onsets_once_a_level_is_named(out):
    assert not Path(out, "onsets.csv").exists()
    sgjax.report(out, level=0.9, family=FAMILY)
    assert len(pd.read_csv("out/onsets.csv")) == 6
    assert "after 100, if ever [20, never]" in Path(out, "report.html").read_text()


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_a_plot_goes_on_with_the_colours_and_the_legend_of_its_axes(out):
    where = {"model": "cnn", "entropy": 1}
    together = sgjax.plot(out, "step", ["ood_accuracy", "id_loss"], where=where, logx=True)
    assert legend(together) == ["OOD accuracy", "ID loss"] and together.get_xscale() == "log"
    assert together.get_ylim()[1] > 4  # That of an accuracy would hide the loss.
    _, axes = pyplot.subplots()
    axes.plot([1], [1], color="#0072B2", label="mine")
    for metric in ("ood_accuracy", "id_loss"):
        sgjax.plot(out, "entropy", metric, ax=axes, labels={"cnn": "CNN"})
    names = [f"{m}, {y}" for y in ("OOD accuracy", "ID loss") for m in ("CNN", "lstm")]
    assert legend(axes) == ["mine", *names]
    assert len({key.get_color() for key in axes.get_legend().legend_handles}) == 5


def test_a_heat_map_has_the_means_and_never_averages_unlike_conditions(out):
    axes = sgjax.heatmap(out, "entropy", "model")
    np.testing.assert_allclose(axes.images[0].get_array(), [[1, 5 / 7, 3 / 7]] * 2)
    assert [text.get_text() for text in axes.get_yticklabels()] == ["cnn", "lstm"]
    with pytest.raises(sgjax.UsageError, match="also differ in model"):
        sgjax.heatmap(out, "step", "entropy")
    by_step = sgjax.heatmap(out, "step", "entropy", where={"model": "cnn"})
    assert by_step.images[0].get_array()[0, 1] == pytest.approx(2 / 7)


def test_a_table_has_each_mean_and_half_of_its_interval(out):
    half = 2.4469 * np.std([1] * 5 + [0] * 2, ddof=1) / 7**0.5
    assert sgjax.table(out, "model", "entropy", format="markdown").splitlines()[::2] == [
        "| Model | Entropy = 1 | Entropy = 2 | Entropy = 3 |",
        f"| cnn | 1.00 | 0.71 ± {half:.2f} | 0.43 ± 0.49 |",
    ]
    labels = {"entropy": "$H$", "id_loss": "Loss"}
    latex = sgjax.table(out, "entropy", metrics="ood_accuracy,id_loss", labels=labels, digits=1)
    assert r"Model & $H$ & OOD accuracy & Loss \\" in latex
    assert r"lstm & 2 & 0.7 $\pm$ 0.5 & 0.8 $\pm$ 0.4 \\" in latex
    with pytest.raises(sgjax.UsageError, match="no metric"):
        sgjax.table(out, metrics="ood_acuracy")


def test_two_attributes_give_the_scores_of_each_combination(no_pictures):
    def generate(rng):
        def example(a, b, marks):
            source = ["x"] * a + ["y"] * b + ["z"] * marks
            return {"source": source, "target": "|" if b > a else "*", "a": a, "b$": b}

        grid = [(a, b) for a in range(3) for b in range(4)]
        train = [example(a, b, marks) for a, b in grid for marks in (0, 1)]
        return {"train": train, "id": train, "ood": [example(*n, m) for n in grid for m in (2, 3)]}

    flags = {"preset": "smoke", "output": "label", "seeds": 0, "steps": 4, "evaluations": 1}
    sgjax.sweep("pairs", generator=generate, out="out", quiet=True, **flags)
    (run,) = sgjax.load("out")
    tests = pd.DataFrame(run.examples())
    tests["right"] = tests.target == run.translate(run.examples())
    wanted = tests.pivot_table("right", "a", "b$")
    assert wanted.stack().nunique() > 1
    np.testing.assert_allclose(sgjax.heatmap("out", "b$", "a").images[0].get_array(), wanted)
    assert "| A | B\\$ = 0 |" in sgjax.table("out", "a", "b$", format="markdown")
    with pytest.raises(sgjax.UsageError, match="one is your own"):
        sgjax.table("out", ["a", "b$", "source_length"])
    pyplot.close("all")
