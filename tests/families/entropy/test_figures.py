"""The report, from made-up accuracies whose crossings are known."""

import dataclasses
import itertools
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from sgjax.config.runs import Result
from sgjax.families.entropy import FAMILY
from sgjax.store.directory import Store
from sgjax.store.tabulate import read_tables

pytestmark = pytest.mark.usefixtures("no_pictures")


def made_up(accuracy, out="out", **flags):
    def execute(job):
        for run in job.pending:
            value = accuracy(run.settings)
            if value is None:
                yield Result(run, {}, {"curves": []}, "diverged")
                continue
            scores = {"id_accuracy": 1.0, "ood_accuracy": value}
            metrics = {**scores, "ood_accuracy_test_selected": value}
            yield Result(run, metrics, {"curves": [{"step": run.settings.steps, **scores}]})

    sgjax.sweep(dataclasses.replace(FAMILY, execute=execute), out=out, **flags)
    return FAMILY.present(read_tables(Store(out), FAMILY.settings))[0]


def legend(section):
    return [text.get_text().split("\n")[0] for text in section.figure.legends[0].get_texts()]


@pytest.mark.parametrize(
    ("accuracy", "finding"),
    [
        (lambda s: min(1, 0.4 * s.entropy), "critical entropy 1.25 bits"),
        (lambda s: 0.1 * s.entropy, "does not cross one half: it is below it from 0 to 3 bits"),
        (lambda s: 0.9, "does not cross one half: it starts at or above it"),
        (lambda s: None, "every run diverged"),
    ],
)
def test_the_critical_entropy_or_its_absence(accuracy, finding):
    made_up(accuracy)
    assert finding in Path("out/report.html").read_text()


def test_the_figure_holds_each_seed_and_the_mean():
    axes = made_up(lambda s: 0.2 * s.entropy + 0.05 * s.seed).figure.axes[0]
    (mean,) = (line for line in axes.lines if line.get_label() == "transformer")
    assert list(mean.get_ydata()) == pytest.approx([0.1, 0.3, 0.5, 0.7])
    assert len(axes.collections[-1].get_offsets()) == 20


@pytest.mark.slow
def test_lines_that_outnumber_the_colours_get_a_panel_each():
    widths = range(16, 144, 16)
    figure = made_up(lambda s: s.width / 200, width=list(widths), seeds=[0]).figure
    for axes, width in zip(figure.axes, widths, strict=True):
        assert axes.get_title() == f"transformer, width={width}"
        (mean,) = (line for line in axes.lines if line.get_label() == axes.get_title())
        assert list(mean.get_ydata()) == pytest.approx([width / 200] * 4)
    keys = [text.get_text() for text in figure.legends[0].get_texts()]
    assert keys == ["one seed", "95% t interval", "in distribution"]


def test_unlike_conditions_get_their_own_lines_and_horizontal_levels_one():
    flags = {"preset": "paper", "scaling": "vertical,horizontal", "seeds": 0, "dropout": "0,0.2"}
    findings = made_up(lambda s: s.entropy / 3, **flags).findings
    assert [finding.split(":")[0] for finding in findings] == [
        f"transformer, scaling={scaling}, dropout={dropout}"
        for scaling in ("horizontal", "vertical")
        for dropout in (0, 0.2)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "drawn"),
    [
        ({"preset": "paper"}, True),
        ({"preset": "paper", "scaling": "horizontal"}, True),
        ({"preset": "paper", "width": 64}, False),
        ({"preset": "paper", "train_size": 5000}, False),
        ({"preset": "quick"}, False),
        ({"preset": "paper", "model": "rnn"}, True),
        ({"preset": "paper", "model": "rnn", "teacher_forcing": True}, False),
    ],
)
def test_published_values_appear_only_beside_the_papers_recipe(flags, drawn):
    labels = legend(made_up(lambda s: 0.5, seeds=0, **flags))
    assert any(label.endswith(", published") for label in labels) == drawn


def test_ticks_cover_a_published_curve_that_is_wider_than_ours():
    axes = made_up(lambda s: 0.5, preset="paper", entropy="1.5,2", seeds=0).figure.axes[0]
    assert {"0", "3"} <= {label.get_text() for label in axes.get_xticklabels()}


def test_growing_a_horizontal_sweep_by_a_fixed_size_keeps_its_curve_whole():
    made_up(lambda s: s.entropy / 3, scaling="horizontal")
    findings = made_up(lambda s: s.entropy / 3, scaling="horizontal", train_size=3000).findings
    assert [finding.split(" bits")[0] for finding in findings] == [
        f"transformer, train_size={size}: critical entropy 1.50" for size in (3000, "auto")
    ]


def test_an_overlay_keeps_sweeps_apart_and_their_names_as_text():
    name = "<b>$x_$"
    made_up(lambda s: 0.2, out="a", entropy=1)
    made_up(lambda s: 0.8, out=name, entropy=1)
    summary = sgjax.report("a", name, out="both")
    means = dict(zip(summary.sweep, summary.ood_accuracy_mean, strict=True))
    assert means == pytest.approx({"a": 0.2, name: 0.8})
    assert len(pd.read_csv("both/results.csv")) == 10
    assert "<b>" not in Path("both/report.html").read_text()
    with pytest.raises(sgjax.UsageError, match="holds something else"):
        sgjax.report("a", name, out="a")


def test_the_knobs_get_figures_of_their_own():
    made_up(lambda s: s.entropy / 6, num_verbs="4,64", seeds=0)
    assert "Against the share of the maximum" in Path("out/report.html").read_text()
    assert "differ in train_size too" in Path("out/report.html").read_text()


@pytest.mark.parametrize("levels", ["0,1,2,3", "0,1,1.02,3"])
def test_the_labels_of_the_levels_never_collide(levels):
    figure = made_up(lambda settings: 0.5, entropy=levels, seeds=0).figure
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) >= 4
    assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))
