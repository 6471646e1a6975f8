"""Faster code must still compute the same, unless it renews the runs."""

import json

import numpy as np
import pytest

from tests import pins

RELEASED = json.loads((pins.FIXTURES / "losses.json").read_text())
QUICK = ("entropy-transformer", "rules-lstm")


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
