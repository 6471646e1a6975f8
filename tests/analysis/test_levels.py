"""Which metrics get a threshold, and at which level."""

from pathlib import Path

import pandas as pd
import pytest

import sgjax
from tests.planted import planted

pytestmark = pytest.mark.usefixtures("no_pictures")


def scores(settings):
    rise = settings.entropy / 3 + settings.seed / 1000
    return {"ood_accuracy": 0.99 * rise, "ood_loss": 0.4 * rise, "steps_taken": 100 * rise}


FAMILY = planted(scores)
FLAGS = {"out": "out", "entropy": [0, 0.5, 1, 1.5, 2, 2.5, 3], "seeds": "0-2"}


@pytest.mark.parametrize("metric", ["ood_loss", "steps_taken"])
def test_only_a_score_between_0_and_1_has_a_default_level(metric):
    sgjax.sweep(FAMILY, **FLAGS)
    found = pd.read_csv("out/thresholds.csv")
    assert found.level.item() == 0.5
    assert found.value.item() == pytest.approx(1.5, abs=0.05)
    sgjax.report("out", family=FAMILY, metric=metric)
    assert "threshold" not in Path("out/report.html").read_text()
    assert not Path("out/thresholds.csv").exists()


def test_a_loss_has_a_threshold_at_a_given_level():
    sgjax.sweep(FAMILY, metric="ood_loss", level=0.1, **FLAGS)
    assert pd.read_csv("out/thresholds.csv").value.item() == pytest.approx(0.75, abs=0.05)
