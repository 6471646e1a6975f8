"""`sgjax.plot` and the figures by attribute, on made-up scores."""

import dataclasses
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import sgjax
from sgjax.analysis import attributes, overview, plots
from sgjax.analysis.lines import Line, split_lines
from sgjax.config.runs import Result
from sgjax.families import entropy
from sgjax.store.directory import Store
from sgjax.store.tabulate import read_tables


def execute(job):
    for run in job.pending:
        reach = 5 + run.settings.seed if run.settings.model == "lstm" else 0
        rows = [("train", n, 9, np.nan) for n in (1, 3)] + [("id", n, 9, 1.0) for n in (1, 3)]
        rows += [(f"length{n}", n, 10, float(n <= reach)) for n in range(4, 12)]
        rows += [("ood", 4, 30, 0.6)]
        names = ("split", "value", "count", "accuracy")
        table = [{"attribute": "length", **dict(zip(names, row, strict=True))} for row in rows]
        for row in table:
            row |= {"count_unseen": row["count"], "accuracy_unseen": row["accuracy"]}
            row["chance_unseen"] = 0.0
        table += [row | {"attribute": name} for name in ("status", "layers") for row in table]
        score = run.settings.entropy / 4 + run.settings.seed / 10
        curves = [{"step": step, "ood_accuracy": score * step / 20} for step in (10, 20)]
        yield Result(run, {"ood_accuracy": score}, {"curves": curves, "by_attribute": table})


FAMILY = dataclasses.replace(entropy.FAMILY, execute=execute, present=lambda _: [])


@pytest.fixture(autouse=True)
def _a_sweep(_work_in_a_scratch_directory, no_pictures):
    sgjax.sweep(FAMILY, out="out", model="lstm,cnn", entropy="1,2", seeds="0-2", quiet=True)
    yield
    pyplot.close("all")


def drawn(axes):
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    named = [line for line in axes.lines if line.get_label()[:1] not in ("", "_")]
    return {label: line.get_ydata().tolist() for label, line in zip(labels, named, strict=True)}


def test_a_setting_the_step_and_an_attribute_are_drawn_without_pooling_conditions():
    axes = sgjax.plot("out", "entropy", labels={"entropy": "Bits", "cnn": "CNN"})
    assert drawn(axes) == dict.fromkeys(["CNN", "lstm"], pytest.approx([0.35, 0.6]))
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Bits", "OOD accuracy")
    by_step = drawn(sgjax.plot("out", "step", by="entropy"))
    assert len(by_step) == 4 and by_step["2, model=cnn"] == pytest.approx([0.3, 0.6])
    axes = sgjax.plot("out", "length", where={"entropy": 1})
    assert drawn(axes)["lstm"] == pytest.approx([0.7, 1, 2 / 3, 1 / 3, 0, 0, 0, 0])
    for name in ("status", "layers"):  # Each is also a column of the results.
        assert drawn(sgjax.plot("out", name, where="entropy=1")) == drawn(axes)
    assert [(patch.get_x(), patch.get_width()) for patch in axes.patches] == [(1, 2)]
    axes = sgjax.plot("out", "model", by="entropy")
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["cnn", "lstm"]
    with pytest.raises(sgjax.UsageError, match="Did you mean length"):
        sgjax.plot("out", "lenght")


def test_a_figure_fits_a_column_embeds_truetype_and_obeys_rcparams():
    figure = sgjax.plot("out", "entropy").figure
    figure.savefig("a.pdf")
    assert figure.get_figwidth() <= 3.3
    assert b"/FontFile2" in (pdf := Path("a.pdf").read_bytes()) and b"/Type3" not in pdf
    theirs = {"figure.figsize": (5, 2), "axes.prop_cycle": matplotlib.cycler(color=["r", "g"])}
    with matplotlib.rc_context(theirs):
        axes = sgjax.plot("out", "entropy")
    assert axes.figure.get_figwidth() == 5 and axes.lines[-1].get_color() == "g"
    assert sgjax.plot("out", "entropy", ax=axes) is axes


def test_each_run_extrapolates_as_far_as_its_first_fall():
    tables = read_tables(Store("out"), FAMILY.settings)
    tables = tables.only(tables.results.query("entropy == 1"))
    lines = [attributes.scored(tables, line, "length") for line in split_lines(tables)]
    table = attributes.extrapolation(lines, 0.5).set_index("model")
    assert table.holds_to.to_dict() == {"cnn": "3.0", "lstm": "6.0 [3.5, 8.5]"}


def test_many_splits_still_get_a_figure():
    scores = [("model", f"split{n}", n / 99) for n in range(100)]
    figure = overview.dot_plot(pd.DataFrame(scores, columns=["row", "series", "accuracy"]))
    assert figure.axes[0].images[0].get_array()[0].tolist() == [n / 99 for n in range(100)]


def test_a_label_loses_the_prefix_of_a_knob_and_none_of_a_users_text():
    label = "generator.rare=3, train=generator.tsv, generator.kind=my_generator.x"
    assert plots.wrapped(label, 80) == "rare=3, train=generator.tsv, kind=my_generator.x"


@pytest.mark.parametrize("draw", [plots.draw_lines, plots.draw_bands])
@pytest.mark.parametrize("step", [1, 0.5])
def test_only_whole_values_get_whole_ticks(draw, step):
    runs = pd.DataFrame({"x": [step * n for n in range(1, 20)], "y": 0.5, "status": "done"})
    axes = Figure().add_subplot()
    draw(axes, [Line("one", runs)], "x", "y", None, (0, 1))
    axes.set_xlim(1, 3)
    assert all(tick % 1 == 0 for tick in axes.get_xticks()) == (step == 1)
