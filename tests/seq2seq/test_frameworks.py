import jax
import numpy as np
import pandas as pd
import pytest

import sgjax
from sgjax.data.examples import Tokens
from sgjax.models.dropout import DropoutRng
from sgjax.seq2seq.leaks import find_leaks
from tests.helpers import write_pairs
from tests.launch.test_dataset_sweep import TRAIN
from tests.seq2seq.test_user_models import task

pytest.importorskip("tests.seq2seq.ports", reason="needs Equinox and NNX", exc_type=ImportError)
PORTS = "tests.seq2seq.ports"


@pytest.mark.slow
def test_one_network_gives_the_same_losses_in_each_framework(no_pictures):
    models = [f"{PORTS}:{name}" for name in ("Linen", "Nnx", "Equinox")]
    files = dict.fromkeys(("train", "test"), write_pairs("train.tsv", TRAIN))
    flags = {"model": models, "model.hidden": 6, "seeds": 0, "evaluations": 4, **files}
    sgjax.sweep("pairs", preset="smoke", out="out", **flags)
    first, *others = (
        pd.read_csv("out/curves.csv").pivot_table("train_loss", "run_id", "step").values
    )
    assert first[-1] < first[0] - 0.1
    np.testing.assert_allclose(others, [first] * 2, rtol=1e-5)
    outputs = [run.apply("a b", "A B", intermediates=True) for run in sgjax.load("out")]
    np.testing.assert_allclose([logits for logits, _ in outputs], [outputs[0][0]] * 3, atol=1e-4)
    assert outputs[2][1]["module/hidden/0"].shape == (1, 3, 6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Nnx", "Equinox"])
def test_each_is_checked_for_leaks_and_drops_out_only_in_training(name):
    peeking = task(f"{PORTS}:{name}", **{"model.peeks": True})
    assert "future" in find_leaks(peeking.model, peeking.data_facts, *peeking.longest_sides)
    built = task(f"{PORTS}:{name}", dropout=0.5)
    key = jax.random.key(0)
    tokens = Tokens.one_per_row(np.full((2, 5), 7))
    apply = jax.jit(built.model.apply)
    noises = (None, DropoutRng.draw(0, key), DropoutRng.draw(0, jax.random.key(1)))
    plain, one, other = (apply({"params": built.init(key)}, tokens, tokens, n) for n in noises)
    assert (plain[0] == plain[1]).all() and (one[0] != one[1]).any() and (one != other).any()


def test_an_equinox_module_may_take_a_whole_batch():
    built = task(f"{PORTS}:BatchedEquinox")
    assert find_leaks(built.model, built.data_facts, *built.longest_sides) == []
