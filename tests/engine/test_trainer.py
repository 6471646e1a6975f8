from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import sgjax
from sgjax.config.evaluations import evaluation_steps
from sgjax.engine import train_step
from sgjax.engine.cohort import Cohort
from sgjax.engine.task import data_key, named_key
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from tests.toy import TOY, ToySettings, ToyTask


def test_the_trainer_equals_a_plain_loop():
    settings = ToySettings(seed=3, steps=37, evaluations=3, learning_rate=0.05)
    task = ToyTask(settings, jax.numpy.asarray(ToyTask.load_shared(settings)))
    data, params = task.data(data_key(settings)), task.init(named_key(3, "init"))
    optimizer = optax.adamw(0.05, weight_decay=0.01)
    state, losses, errors = optimizer.init(params), [], {}
    gradient = jax.jit(jax.value_and_grad(task.loss))
    with jax.default_matmul_precision("highest"):
        for index in range(37):
            key = jax.random.fold_in(named_key(3, "steps"), index)
            loss, gradients = gradient(params, data, index, key)
            updates, state = optimizer.update(gradients, state, params)
            params = optax.apply_updates(params, updates)
            losses.append(loss)
            errors[index + 1] = task.evaluate(params, data)["error"]

    sgjax.sweep(TOY, out="out", seeds="2,3,4", steps=37, evaluations=3, parallel=2)

    store = Store("out")
    (record,) = (record for record in store.records() if record["settings"]["seed"] == 3)
    curve = pd.DataFrame(record["tables"]["curves"])
    assert list(curve.step) == [12, 24, 37]
    np.testing.assert_allclose(curve.error, [errors[at] for at in curve.step], rtol=1e-4)
    periods = np.split(np.array(losses), [12, 24])
    np.testing.assert_allclose(curve.train_loss, [part.mean() for part in periods], rtol=1e-4)
    saved = Checkpoints(store.directory / "checkpoints").load_run(record["notes"], "")
    np.testing.assert_allclose(saved["weights"], params["weights"], 1e-4)


@pytest.mark.slow
def test_a_cohort_is_compiled_once_for_all_its_waves(compiled):
    results = sgjax.sweep(TOY, seeds="0-4", noise=[0, 1], weight_decay=[0, 0.1])
    assert results.error.nunique() == 20 and compiled.count("train") == 1
    sgjax.sweep(TOY, features=[5, 6])
    assert compiled.count("train") == 3


@pytest.mark.parametrize("how", [{"parallel": 1}, {"layout": "mesh"}])
def test_a_diverged_run_is_marked_and_its_neighbours_go_on(how):
    mixed = sgjax.sweep(TOY, out="a", seeds="0-1", poisoned_step=[0, 25, 99], **how)
    healthy = sgjax.sweep(TOY, out="b", seeds="0-1", **how)
    assert list(mixed.status) == 4 * ["diverged"] + 2 * ["done"]
    assert mixed.error[:4].isna().all()
    np.testing.assert_allclose(mixed.error[4:], healthy.error, rtol=1e-5)
    taken = {
        r["settings"]["poisoned_step"]: r["notes"]["steps_taken"] for r in Store("a").records()
    }
    assert taken == {0: 0, 25: 25, 99: 40}
    summary = pd.read_csv("a/summary.csv")
    assert (list(summary["count"]), list(summary.diverged)) == ([0, 0, 2], [2, 2, 0])
    assert "4 of 6 runs diverged" in Path("a/report.html").read_text()


def test_the_data_seed_follows_the_seed_unless_given():
    own = sgjax.sweep(TOY, seeds="0,1", noise=1).error
    fixed = sgjax.sweep(TOY, seeds="0,1", noise=1, data_seed=1).error
    assert own[1] == fixed[1]
    assert own[0] != fixed[0]


def test_evaluating_less_often_changes_no_result():
    assert sgjax.sweep(TOY, evaluations=[1, 7]).error.nunique() == 1


def test_the_memory_estimate_counts_activations():
    small, large = (Cohort(ToyTask, ToySettings(batch_size=size)) for size in (10, 1010))
    assert large.bytes_per_run() - small.bytes_per_run() >= 1000 * 4 * 4  # The batch's inputs.


@pytest.mark.parametrize(("steps", "evaluations"), [(4608, 24), (1920, 4), (5, 9), (1009, 3)])
def test_chunks_idle_for_few_steps(steps, evaluations):
    stops = list(evaluation_steps(steps, evaluations))
    assert stops == sorted(set(stops)) and stops[-1] == steps
    chunk = train_step.chunk_length([stops])
    assert sum(-period % chunk for period in np.diff([0, *stops])) <= 0.02 * steps
