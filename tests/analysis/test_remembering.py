"""A directory remembers how its report was asked for."""

from pathlib import Path

import pandas as pd
import pytest

import sgjax
from launch import report
from tests.planted import planted

pytestmark = pytest.mark.usefixtures("no_pictures")


def scores(s):
    rise = s.entropy / 3.1 + s.seed % 3 / 100
    return {"id_loss": s.learning_rate, "id_accuracy": rise / 2, "ood_accuracy": rise}


FAMILY = planted(scores)
FLAGS = {"model": "transformer,cnn", "entropy": "0,1,3", "learning_rate": "0.1,0.2"}
ASKED = {"select_by": "id_loss", "baseline": "model=cnn", "metric": "id_accuracy", "level": 0.25}


def shown(directory):
    tables = {path.stem: pd.read_csv(path) for path in Path(directory).glob("*.csv")}
    (crossing,) = set(tables["thresholds"][["metric", "level"]].itertuples(False, None))
    return crossing, [set(tables[n]["count"]) for n in ("selection", "differences") if n in tables]


@pytest.mark.slow
def test_flags_hold_until_one_changes_or_clears_them():
    sgjax.sweep(FAMILY, out="a", seeds="0,1", **FLAGS, **ASKED)
    assert sgjax.report("a", family=FAMILY).equals(sgjax.merge("a", out="b", family=FAMILY))
    assert shown("a") == shown("b") == (("id_accuracy", 0.25), [{2}, {2}])
    sgjax.sweep(FAMILY, out="a", seeds=2, level=0.3, **FLAGS)
    assert shown("a") == (("id_accuracy", 0.3), [{3}, {3}])
    sgjax.report("a", family=FAMILY, baseline="", forget="metric")
    sgjax.report("a", family=FAMILY)
    assert shown("a") == (("ood_accuracy", 0.3), [{3}])
    sgjax.report("a", family=FAMILY, forget="all")
    assert shown("a") == (("ood_accuracy", 0.5), [])


def test_a_mistake_is_not_remembered_and_a_flag_that_no_longer_applies_is_named():
    sgjax.sweep(FAMILY, out="a", seeds=0, select_by="id_loss", **FLAGS)
    for mistake, message in (
        ({"metric": "id_acuracy"}, "is no metric"),
        ({"forget": "x"}, "no part"),
    ):
        with pytest.raises(sgjax.UsageError, match=message):
            sgjax.report("a", family=FAMILY, **mistake)
    sgjax.sweep(FAMILY, out="a", seeds=1, **FLAGS | {"learning_rate": 0.3})
    page = Path("a/report.html").read_text()
    assert "An earlier --select_by is left out" in page and "id_acuracy" not in page


@pytest.mark.slow
def test_a_tuning_and_a_verdict_outlive_reports_merges_and_more_seeds(capsys):
    def kept(directory):
        page = Path(directory, "report.html").read_text()
        tuned = [f"Tuned, {model}: learning_rate=0.1." in page for model in ("transformer", "cnn")]
        return tuned, Path(directory, "tuning.csv").exists(), "Search, transformer" in page

    trained = []
    family = planted(scores, trained=trained)
    tuning = {"tune": "learning_rate", "learning_rate": "0.1,0.2"}
    sgjax.find(family, "entropy", within=0.5, out="a", **tuning)
    sgjax.sweep(family, out="a", model="cnn", entropy=1, **tuning)
    sgjax.sweep(family, out="a", seeds=77)
    sgjax.report("a", family=family)
    sgjax.merge("a", out="b", family=family)
    assert kept("a") == kept("b") == ([True, True], True, True)
    assert "at which ood_accuracy crosses 0.5:" in Path("b/report.html").read_text()
    trained.clear()
    sgjax.find(family, "entropy", within=0.5, out="b", **tuning)
    assert not trained
    sgjax.report("a", family=family, forget=["tuning", "search"])
    sgjax.report("a", family=family)
    assert kept("a") == ([False, False], False, False)
    with pytest.raises(SystemExit, match="2"):
        report.main(["a", "--forget=tunin"])
    assert "Did you mean tuning" in capsys.readouterr().err
