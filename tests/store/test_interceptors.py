"""A Flax interceptor acts on the calls of a loaded run that it surrounds, and on no other."""

import shutil

import flax.linen as nn
import numpy as np
import pytest

import sgjax
from tests.helpers import ROOT

pytestmark = pytest.mark.slow


def last_word(call, args, kwargs, context):
    """Makes every dense layer return 1 for its last unit, and 0 for the others."""
    result = call(*args, **kwargs)
    is_dense = context.method_name == "__call__" and type(context.module).__name__ == "Dense"
    return (0 * result).at[..., -1].set(1) if is_dense else result


@pytest.fixture(autouse=True)
def _trained():
    shutil.copytree(ROOT / "tests/fixtures/second_release", ".", dirs_exist_ok=True)


def test_apply_follows_it_whether_or_not_the_shape_was_seen_before():
    (run,) = sgjax.load("rules", model="lstm")
    rows = run.data.validation.astype(int)[:4, :8]
    clean = run.apply(rows)
    with nn.intercept_methods(last_word):
        assert not np.allclose(run.apply(rows), clean, atol=0.01)
        run.apply(rows[:2])
    np.testing.assert_allclose(run.apply(rows[:2]), clean[:2], atol=1e-4)


def test_a_users_model_and_its_translations_follow_it_from_the_first_call():
    (run,) = sgjax.load("own_model", model="old_mine:Lookup")
    with nn.intercept_methods(last_word):
        assert not run.apply("a twice", "A A")[..., :-1].any()
        (forced,) = run.translate(["a twice"])
    assert set(forced.split()) == {run.vocabulary.words[-1]}
    assert run.apply("a twice", "A A")[..., :-1].any()
    assert run.translate(["a twice"]) != [forced]
    with nn.intercept_methods(last_word):
        assert run.translate(["a twice"]) == [forced]
