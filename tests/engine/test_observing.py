"""Evaluating at chosen steps, keeping weights, measuring and extending change no run."""

import functools
import json
import logging
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import psutil
import pytest

import sgjax
from sgjax import extend
from sgjax.config.evaluations import evaluation_steps
from sgjax.engine.task import EarlyStop
from sgjax.engine.wave import Wave
from sgjax.store.directory import Store
from tests.engine.extendable import CONSTANT, FAMILY, Settings, Task, size
from tests.helpers import finish, run_with_a_stop, start, wait_for
from tests.toy import ToyTask, toy_family

pytestmark = pytest.mark.usefixtures("no_pictures")


def sweep(out="out", family=FAMILY, **flags):
    return sgjax.sweep(family, out=out, quiet=True, **{"seeds": [0, 1], **flags})


def curves(out="out", **where):
    results = pd.read_csv(f"{out}/results.csv")
    for name, value in where.items():
        results = results[results[name] == value]
    table = pd.read_csv(f"{out}/curves.csv").merge(results[["run_id", "seed"]])
    return table.drop(columns="run_id").sort_values(["seed", "step"], ignore_index=True)


def weights(out="out", step=None, **where):
    return [run.params["weights"].tolist() for run in sgjax.load(out, step, family=FAMILY, **where)]


@pytest.fixture
def steps_taken(monkeypatch):
    """The steps of each chunk that any wave takes, once for each of its runs."""
    taken, advance = [], Wave.advance

    def counting(wave):
        before = wave.step
        advance(wave)
        taken.append((wave.step - before) * len(wave.runs))

    monkeypatch.setattr(Wave, "advance", counting)
    return taken


@pytest.mark.parametrize(
    ("text", "steps", "wanted"),
    [
        ("log:4", 1000, (1, 10, 100, 1000)),
        ("log:6", 8, (1, 2, 3, 4, 5, 8)),
        ("log:40", 3, (1, 2, 3)),
        ("log:1", 50, (50,)),
        ("every:20", 50, (20, 40, 50)),
        ("30,0,2-4,900", 50, (0, 2, 3, 4, 30, 50)),
    ],
)
def test_the_steps_that_a_text_names(text, steps, wanted):
    assert evaluation_steps(steps, 7, tuple(text.split(","))) == wanted


@pytest.mark.parametrize("text", ["log", "log:0", "linear:5", "-3", "1.5", "every:", "log:1e9"])
def test_a_text_that_names_none_is_refused(text):
    with pytest.raises(sgjax.UsageError, match="--evaluate_at"):
        sgjax.plan(FAMILY, evaluate_at=text)


@pytest.mark.parametrize("layout", ["cores", "mesh"])
def test_a_finished_run_trains_again_for_steps_that_it_lacks(layout, caplog, steps_taken):
    first, before = sweep(layout=layout), weights()
    assert set(sgjax.plan(FAMILY, out="out", seeds=0, evaluate_at=[3]).status) == {"to do"}
    again = sweep(layout=layout, evaluate_at=[0, 3], keep_steps="evaluations")
    assert "2 finished runs train again" in caplog.text
    assert list(again.run_id) == list(first.run_id) and len(pd.read_csv("out/results.csv")) == 2
    assert curves(seed=0).step.tolist() == [0, 3, 20, 40] and weights() == before
    assert weights(step=3) != weights(step=0) != before
    steps_taken.clear()
    for flags in ({}, {"evaluate_at": "3,20"}, {"keep_steps": [3]}, {"measure": size}):
        sweep(layout=layout, **flags)
    assert not steps_taken and not list(Path("out/checkpoints/state").glob("*"))


def test_under_patience_other_evaluations_make_another_run():
    for steps in ("every:2", "every:10", "every:2"):
        sweep(patience=2, learning_rate=2, evaluate_at=steps, seeds=0)
    results = pd.read_csv("out/results.csv")
    assert (
        set(results.patience_at) == {"every:2", "every:10"} and results.steps_taken.nunique() == 2
    )


def test_a_task_with_its_own_rule_to_stop_refuses_them():
    class Stopping(ToyTask):
        def early_stopping(self):
            return EarlyStop("error", 1)

    with pytest.raises(sgjax.UsageError, match="Give --evaluations"):
        sweep(family=toy_family(Stopping), evaluate_at="log:3")


def main(flags):
    extend.launch(FAMILY, arguments=[*flags, "--out=out", "--seeds=0,1", "--quiet"])


def test_a_checkpoint_that_has_passed_an_asked_step_is_not_used():
    calls = iter([[], ["--evaluate_at=1"]])
    with pytest.raises(AssertionError):  # It did not go on from where it had stopped.
        run_with_a_stop(lambda flags: main([*flags, *next(calls)]), [])
    sweep("fresh", evaluate_at=1)
    assert curves().equals(curves("fresh"))


def test_a_run_that_trains_again_resumes_after_a_stop():
    sweep()
    run_with_a_stop(main, ["--evaluate_at=30"])
    sweep("fresh", evaluate_at="20,30")
    assert curves().equals(curves("fresh"))


# Extending


@pytest.mark.parametrize("layout", ["cores", "mesh"])
@pytest.mark.parametrize(
    "flags",
    [{"evaluations": 1}, {"evaluate_at": "every:15", "measure": size}],
    ids=["end", "often"],
)
def test_a_longer_run_goes_on_from_a_shorter_and_equals_a_fresh_one(flags, layout, steps_taken):
    flags = flags | CONSTANT | {"layout": layout, "optimizer": "adam"}
    short = sweep(steps=40, **flags)
    steps_taken.clear()
    extended = sweep(steps=100, **flags)
    assert sum(steps_taken) == 2 * 60
    fresh = sweep("fresh", steps=100, **flags)
    assert extended.equals(fresh) and curves(steps=100).equals(curves("fresh"))
    assert weights(steps=100) == weights("fresh")
    assert set(short.run_id) < set(pd.read_csv("out/results.csv").run_id)


class Annealing(Task):
    def loss(self, params, data, step, key):
        return super().loss(params, data * step / self.steps_of_run, step, key)


@pytest.mark.parametrize(
    ("task", "flags", "reason"),
    [(Annealing, {}, "depends on --steps"), (Task, {"evaluate_at": "log:5"}, "lack steps")],
)
def test_it_starts_anew_where_going_on_would_differ(task, flags, reason, caplog, steps_taken):
    flags = flags | CONSTANT | {"family": toy_family(task, settings=Settings), "seeds": 0}
    sweep(steps=40, **flags)
    sweep(steps=100, **flags)
    assert sum(steps_taken) == 140 and reason in caplog.text


def test_no_run_goes_on_from_one_with_other_settings(steps_taken):
    sweep(steps=40, noise=0.3, **CONSTANT)
    sweep(steps=100, **CONSTANT)
    assert sum(steps_taken) == 2 * 140


def test_warmup_steps_are_that_share_of_the_steps():
    by_share = sweep("share", warmup=0.25).error
    np.testing.assert_allclose(sweep(warmup_steps=10).error, by_share, rtol=1e-5)
    with pytest.raises(sgjax.UsageError, match=r"--warmup=0\.25 would do nothing"):
        sweep(warmup=0.25, warmup_steps=10)


# Measuring


def test_numbers_become_metrics_at_each_evaluation_and_change_no_weight():
    def distance(run):
        shared = ToyTask.load_shared(run.settings)
        return {"mine": np.mean((shared @ run.params["weights"] - run.data) ** 2), "at": run.step}

    results = sweep(measure=distance, evaluate_at="0,7")
    table = curves()
    np.testing.assert_allclose(table.mine, table.error, rtol=1e-5)
    assert table["at"].tolist() == table.step.tolist() == [0, 7, 40] * 2
    assert pd.read_csv("out/summary.csv").mine_mean[0] == pytest.approx(results.error.mean(), 1e-5)
    assert sgjax.load("out", 7, family=FAMILY)[0].metrics["at"] == 7
    sweep("plain")
    assert weights() == weights("plain")


def test_an_edited_function_leaves_no_stale_number_on_any_run(steps_taken):
    def function(**numbers):
        def probe(run):
            return numbers

        return probe

    sweep(measure=function(old=1, both=1))
    steps_taken.clear()
    sweep(measure=function(both=2), seeds=0)  # The same source, and only one of the runs.
    assert "old" not in curves() and set(curves().both) == {2} and not steps_taken

    def another(run):
        return {"both": 3, "more": 4} if run.settings.seed else {"more": 4}

    sgjax.measure("out", another, family=FAMILY, quiet=True)
    assert curves().groupby("seed").both.count().tolist() == [0, 2]
    assert set(curves().more) == {4}


def test_lambdas_and_partials_keep_each_others_numbers_and_a_blank_is_a_number():
    def layer(run, number):
        return {f"layer_{number}": number}

    sweep(keep_steps="evaluations")
    functions = [lambda run: {"one": 1}, lambda run: {"none": np.nan}]
    for function in (*functions, *(functools.partial(layer, number=n) for n in (2, 3))):
        results = sgjax.measure("out", function, family=FAMILY, quiet=True)
    assert results[["one", "layer_2", "layer_3"]].to_numpy().tolist() == [[1, 2, 3]] * 2
    assert results.none.isna().all()


def test_a_function_in_a_file_is_followed_and_kept_steps_get_rows_of_their_own():
    sweep(keep_steps=[5])
    for number in (1, 22):
        Path("mine.py").write_text(f"def probe(run):\n    return {{'found': {number}}}\n")
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(".")
            measured = sgjax.measure("out", "mine:probe", family=FAMILY, quiet=True, seed=0)
        assert measured.found.tolist() == [number]
    assert curves(seed=0).set_index("step").found.dropna().to_dict() == {5: 22, 40: 22}


@pytest.mark.parametrize(
    ("returned", "complaint"),
    [
        (0.5, "Return a dictionary"),
        ({"error": 1}, "no column"),
        ({"sweep": 1}, "no column"),
        ({"x": np.ones(3)}, r"shape \(3,\)"),
        ({"x": "high"}, "one number"),
    ],
)
def test_a_mistaken_function_is_refused_and_nothing_is_lost(returned, complaint, steps_taken):
    with pytest.raises(sgjax.UsageError, match=complaint):
        sweep(measure=lambda run: returned, seeds=0)
    sweep(measure=size, seeds=0)
    assert sum(steps_taken) == 40


def test_a_search_follows_a_measured_metric():
    def loud(run):
        return {"loud": float(run.settings.noise > 0.4)}

    flags = {"metric": "loud", "level": 0.5, "measure": loud, "steps": 2, "quiet": True}
    sweep(steps=2)  # Its runs have no such metric yet.
    found = sgjax.find(FAMILY, "noise", between=(0, 1), within=0.1, out="out", **flags)
    assert found.ci_low[0] <= 0.4 <= found.ci_high[0]


def test_measuring_compiles_once_for_all_seeds(caplog):
    class Applying(Task):
        def apply_trained(self, params, data, inputs):
            return inputs @ params["weights"], {}

    def total(run):
        return {"total": run.apply(np.ones(4)) + run.data.sum()}

    family = toy_family(Applying, settings=Settings)
    sweep(family=family, seeds="0-4", keep_steps="evaluations")
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        sgjax.measure("out", total, family=family, quiet=True)
    compiled = [line for line in caplog.messages if line.startswith("Compiling")]
    assert sum("_run" in line for line in compiled) == sum("draw" in line for line in compiled) == 1


def test_a_run_whose_record_was_deleted_does_not_keep_its_numbers():
    first = sweep(measure=size).run_id[0]
    Path(f"out/records/{first}.json").unlink()
    assert sweep()["size"].isna().tolist() == [True, False]
    assert first not in json.dumps(json.loads(Path("out/measurements.json").read_text()))
    assert len(Store("out").records()) == 2


@pytest.mark.slow
def test_a_clusters_jobs_extend_and_train_again_as_one_process_does():
    pytest.importorskip("submitit")
    for out, more in {"out": {"cluster": "local", "jobs": 2}, "here": {}}.items():
        sweep(out, steps=40, evaluate_at="every:20", **CONSTANT, **more)
        sweep(out, steps=40, evaluate_at="10", measure=size, **CONSTANT, **more)
        sweep(out, steps=80, evaluate_at="10,20,40", measure=size, **CONSTANT, **more)
    sweep("fresh", steps=80, evaluate_at="10,20,40", measure=size, **CONSTANT)
    assert curves(steps=80).equals(curves("fresh")) and curves().equals(curves("here"))
    assert any("go on from" in log.read_text() for log in Path("out/jobs").rglob("*.out"))


@pytest.mark.slow
@pytest.mark.parametrize("where", ["--layout=cores", "--layout=mesh", "--cluster=local"])
def test_a_sweep_that_is_killed_extended_and_measured_equals_an_unbroken_one(where):
    if "cluster" in where:
        pytest.importorskip("submitit")
    flags = ["--seeds=0-2", "--schedule=constant", "--warmup_steps=5", "--evaluate_at=every:600"]
    flags += ["--measure=tests.engine.extendable:size", "--checkpoint_every=0.3", "--quiet", where]

    def command(out, steps):
        return start("tests.engine.extendable", *flags, f"--out={out}", f"--steps={steps}")

    for steps, kept in ((2000, 600), (4000, 3000)):
        process = command("out", steps)
        wait_for(
            lambda kept=kept: any(Path("out/checkpoints/kept").glob(f"*/{kept}.json")), process
        )
        for part in [*psutil.Process(process.pid).children(recursive=True), process]:
            part.kill()
        process.communicate()
        finish(command("out", steps))
    finish(command("unbroken", 4000))
    assert curves(steps=4000).equals(curves("unbroken")) and curves()["size"].notna().all()
    for step in (1800, 4000):
        assert weights(step=step, steps=4000) == weights("unbroken", step)
