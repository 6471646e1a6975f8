import shutil
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

import sgjax
from sgjax import extend, files
from sgjax.analysis import knob_figures
from sgjax.analysis.export import figures
from sgjax.store.directory import Store
from sgjax.store.tabulate import read_tables
from tests.planted import planted

FAMILY = planted(
    lambda s: {"id_accuracy": 1 - 6e-8, "ood_accuracy": s.entropy * s.width / 1000},
    present=extend.accuracy_against("entropy"),
)


def test_many_lines_are_drawn_without_names_and_where_narrows_them(no_pictures):
    sgjax.sweep(FAMILY, out="out", width=range(2, 142, 2), entropy="0,1", seeds=0)
    page = Path("out/report.html").read_text()
    assert "learning_curves is left out" in page and "--where=" in page
    figure = FAMILY.present(read_tables(Store("out"), FAMILY.settings))[0].figure
    assert sum("width=" in line.get_label() for line in figure.axes[0].lines) == 70
    summary = sgjax.report("out", family=FAMILY, where="width=2,4,entropy=1", out="some")
    assert summary.width.tolist() == [2, 4]
    assert "left out" not in Path("some/report.html").read_text()
    assert (pd.read_csv("some/curves.csv").id_accuracy == 1).all()


def test_two_knobs_get_a_heat_map_of_the_means(no_pictures):
    sgjax.sweep(FAMILY, out="out", width="100,200", entropy="0,1,3", seeds="0-2")
    tables = read_tables(Store("out"), FAMILY.settings)
    axes = knob_figures.sections(tables, "ood_accuracy", 0.5, [])[0][0].figure.axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("entropy", "width")
    assert axes.images[0].get_array().ravel().tolist() == pytest.approx([0, 0.1, 0.3, 0, 0.2, 0.6])
    thresholds = pd.read_csv("out/thresholds.csv").dropna(subset="value")
    # Along the width there are only six runs.
    assert dict(zip(thresholds.knob, thresholds.value, strict=True)) == {"entropy": 2.5}


def test_dollar_signs_in_any_label_stay_text_and_a_log_axis_keeps_its_powers():
    figure = Figure()
    axes = figure.subplots()
    axes.set(xscale="log", xlim=(1, 1e4), xlabel="cost_$1_2_$", title="$^$")
    figure.colorbar(axes.scatter(1, 1, c=1), label="$_$")
    assert figures.save_figure(figure, files.as_path("."), "name").startswith(b"\x89PNG")
    assert all(label.get_parse_math() for label in axes.get_xticklabels())


def test_letters_that_no_font_has_get_one_line_of_advice(caplog):
    figure = Figure()
    figure.text(0, 0, "\U000103a0\U000103a1\U0010fffd")
    figures.save_figure(figure, files.as_path("."), "name")
    assert caplog.text.count("name.png: no font here") == 1


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_many_metrics_draw_no_warning_from_pandas(no_pictures):
    names = [f"length_{length}_accuracy" for length in range(110)]  # Pandas warns beyond 100.

    def scores(settings):
        accuracy = settings.entropy / 4 + settings.seed / 100
        return {"id_loss": settings.learning_rate, **dict.fromkeys(names, accuracy)}

    family = planted(scores, headline=tuple(names))
    flags = {"entropy": [0, 3], "learning_rate": [0.1, 0.2], "seeds": [0, 1]}
    sgjax.sweep(family, out="a", select_by="id_loss", baseline="entropy=0", **flags)
    differences = pd.read_csv("a/differences.csv")
    assert differences.length_109_accuracy_mean.item() == pytest.approx(0.75)
    shutil.copytree("a", "b")
    assert len(sgjax.report("a", "b", out="both", family=family)) == 8
