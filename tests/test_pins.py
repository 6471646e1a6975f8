"""Faster code must still compute the same, unless it renews the runs."""

import json

import numpy as np
import pytest

from sgjax.config.runs import Result
from sgjax.engine.task import scalars
from tests import pins

RELEASED = json.loads((pins.FIXTURES / "losses.json").read_text())
QUICK = ("rules-lstm",)


@pytest.fixture(autouse=True)
def _only_the_curves(monkeypatch):
    """Checking and decoding take longer to compile than the steps do, and have their own tests."""

    def result_of(task, run, curve, findings, notes, trained):
        return Result(run, {"id_accuracy": 0}, {"curves": list(map(scalars, curve))}, "done", notes)

    monkeypatch.setattr("sgjax.engine.wave.result_of", result_of)
    monkeypatch.setattr("sgjax.engine.cohort.Cohort.inspect", lambda *_: {})
    monkeypatch.setattr("sgjax.seq2seq.leaks.find_leaks", lambda *_: [])


def assert_as_released(found, case):
    assert found.keys() == RELEASED[case].keys()
    for name, values in RELEASED[case].items():
        np.testing.assert_allclose(found[name], values, rtol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=() if c in QUICK else pytest.mark.slow) for c in pins.CASES]
)
def test_the_first_losses_are_the_releases(case):
    assert_as_released(pins.losses(case), case)


@pytest.mark.slow
def test_the_format_1_wave_goes_on_as_in_the_release():
    assert_as_released(pins.resumed_losses(), "format 1")
