"""A user's family, model, optimiser or schedule is known by the program that it traces to."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import sgjax
from sgjax import extend
from sgjax.config.grid import expand
from sgjax.engine import jaxprs
from sgjax.engine.optim import NetworkSettings
from tests.engine.test_optimizers import FAMILY as BOWL
from tests.engine.test_optimizers import Bowl
from tests.helpers import write_pairs
from tests.launch.test_dataset_sweep import MODEL, TRAIN
from tests.toy import TOY, ToySettings, ToyTask, toy_family


def traced(function):
    return jaxprs.Hasher().outputs(jax.make_jaxpr(function)(np.ones(3, np.float32)))


def test_a_digest_ignores_names_order_and_dead_code_and_nothing_else():
    def first(x):
        a = jnp.sin(x)
        b = jax.jit(lambda y: y * np.arange(3))(x)
        return a + b

    def second(z):
        def scaled(y):
            return y * np.arange(3)

        jax.debug.print("{}", jnp.cos(z))
        b = jax.jit(scaled)(z)
        return jnp.sin(z) + b

    assert traced(first) == traced(second)
    others = [
        lambda x: jnp.sin(x) + jax.jit(lambda y: y * np.array([0, 1, 3]))(x),
        lambda x: jnp.sin(x) - jax.jit(lambda y: y * np.arange(3))(x),
        lambda x: x * 0.5,
        lambda x: x * 0.5000001,
        lambda x: x[:1],
        lambda x: x[1:2],
        lambda x: jax.lax.fori_loop(0, 3, lambda i, y: y * y, x),
        lambda x: jax.lax.fori_loop(0, 4, lambda i, y: y * y, x),
        lambda x: jax.lax.fori_loop(0, 4, lambda i, y: y + y, x),
        *(lambda x, at=at: x.sum() * (np.arange(5000) == at) for at in (2500, 2501)),
        *(lambda x, key=key: x + jax.random.normal(key) for key in map(jax.random.key, (0, 1))),
    ]
    assert len({traced(function)[0] for function in [first, *others]}) == 1 + len(others)


def edited(scale=1.0, rate=1.0, extra=False, shared=0.0, prepared=0.0):
    class Task(ToyTask):
        @classmethod
        def load_shared(cls, settings):
            return super().load_shared(settings) + np.float32(shared)

        def prepare(self):
            return np.float32(prepared * self.settings.seed)

        def data(self, key):
            return scale * super().data(key) + self.prepared

        def optimizer(self):
            return optax.sgd(rate * self.settings.learning_rate)

        def evaluate(self, params, data):
            more = {"norm": jnp.abs(params["weights"]).sum(), "weights": params["weights"]}
            return super().evaluate(params, data) | (more if extra else {})

    return toy_family(Task)


def test_each_edit_of_a_family_is_another_run_and_a_new_metric_is_only_scored(steps_taken):
    (before,) = sgjax.sweep(edited(), out="out", seeds=1).itertuples()
    assert sgjax.plan(edited(), out="out", seeds=1).status[0] == "done"
    for edit in ({"scale": 2}, {"rate": 0.5}, {"shared": 1}, {"prepared": 1}):
        assert sgjax.plan(edited(**edit), out="out", seeds=1).status[0] == "to do", edit
    assert sgjax.plan(edited(extra=True), out="out", seeds=1).status[0] == "to score"
    steps_taken.clear()
    (after,) = sgjax.sweep(edited(extra=True), out="out", seeds=1).itertuples()
    assert not steps_taken and after.error == pytest.approx(before.error, rel=1e-5)
    assert pd.read_csv("out/summary.csv").family_version.tolist() == ["latest", "v1"]
    new, old = sgjax.load("out", family=edited(extra=True))
    np.testing.assert_allclose(new.arrays["weights"], [new.params["weights"]])
    assert after.norm == pytest.approx(abs(old.params["weights"]).sum()) and len(new.data) == 64
    with pytest.raises(sgjax.UsageError, match="The family has changed"):
        old.data  # noqa: B018


def test_arrays_that_a_task_evaluates_are_saved():
    sgjax.sweep(family := edited(extra=True), out="out", keep_steps=20)
    (halfway,) = sgjax.load("out", 20, family=family)
    assert halfway.arrays["step"].tolist() == [20, 40]
    np.testing.assert_allclose(halfway.arrays["weights"][0], halfway.params["weights"])
    assert sgjax.load("out", "20", family=family)[0].metrics == halfway.metrics
    with pytest.raises(sgjax.UsageError, match=r"takes one .* given \[20, 40\]"):
        sgjax.load("out", [20, 40], family=family)


def test_an_edited_default_names_the_run_that_it_gives():
    def family(default):
        @dataclasses.dataclass(frozen=True)
        class Settings(ToySettings):
            knob: int = extend.setting(default, "", traced=True)

        class Task(ToyTask):
            def evaluate(self, params, data):
                return {"error": self.settings.knob}

        return toy_family(Task, settings=Settings)

    five = sgjax.sweep(family(5), out="out")
    assert sgjax.sweep(family(7), out="out", knob=7).error.tolist() == [7]
    assert sgjax.sweep(family(7), out="out", knob=5).run_id.equals(five.run_id)
    assert pd.read_csv("out/summary.csv")["count"].tolist() == [1, 1]


def test_a_setting_that_a_family_gains_renews_no_run():
    @dataclasses.dataclass(frozen=True)
    class Later(ToySettings):
        added: int = extend.setting(3, "")

    before = sgjax.sweep(TOY, out="out")
    assert (
        sgjax.sweep(toy_family(settings=Later), out="out", seeds="0,1").run_id[0]
        == before.run_id[0]
    )
    assert pd.read_csv("out/summary.csv")[["added", "count"]].to_numpy().tolist() == [[3, 2]]


def test_a_redeclared_setting_steers_the_training():
    @dataclasses.dataclass(frozen=True)
    class Declared(NetworkSettings):
        optimizer: str = extend.setting("sgd", "The optimiser.")

    @dataclasses.dataclass(frozen=True)
    class Bare(NetworkSettings):
        optimizer: str = "sgd"

    wanted = sgjax.sweep(BOWL, out="flag", optimizer="adamw,sgd").set_index("optimizer").train_loss
    assert wanted.nunique() == 2
    for settings in (Declared, Bare):
        found = sgjax.sweep(toy_family(Bowl, settings=settings), out=settings.__name__)
        assert found.train_loss[0] == wanted["sgd"]

    @dataclasses.dataclass(frozen=True)
    class Other(NetworkSettings):
        patience: float = extend.setting(0.5, "Of a curriculum.")

    with pytest.raises(sgjax.UsageError, match=r"patience as an untraced int.*another name"):
        expand(toy_family(Bowl, settings=Other), "quick", {})


def test_optimisers_and_schedules_are_known_by_the_values_that_they_read():
    def ids(momentum, floor):
        def optimizer(learning_rate):
            return optax.sgd(learning_rate, momentum)

        def schedule(learning_rate, steps):
            return optax.linear_schedule(learning_rate, floor, steps)

        return sgjax.plan(BOWL, optimizer=optimizer, schedule=schedule).run_id[0]

    assert ids(0.9, 0) == ids(0.9, 0)
    assert len({ids(0.9, 0), ids(0.8, 0), ids(0.9, 1e-5)}) == 3


FILES = {"train": "train.tsv", "test": "test.tsv", "preset": "smoke", "seeds": 0, "out": "out"}


@pytest.mark.slow
def test_a_model_follows_what_it_computes_and_across_libraries_its_source(monkeypatch):
    def status():
        return sgjax.plan("pairs", model="mine:Lookup", **FILES).status[0]

    def predicted_with_other_libraries():
        monkeypatch.setattr("sgjax.commands.trained_runs.libraries", lambda: "jax==99")
        return sgjax.predict("out", "a b c").output[0]

    write_pairs("train.tsv", TRAIN)
    write_pairs("test.tsv", TRAIN[:3])
    source = MODEL.replace("return nn", "return float(open('scale.txt').read()) * nn")
    Path("mine.py").write_text(source)
    Path("scale.txt").write_text("1")
    sgjax.sweep("pairs", model="mine:Lookup", **FILES)
    answer = sgjax.predict("out", "a b c").output[0]
    Path("mine.py").write_text(f"# A note.\n{source.replace('aligned', 'ids')}")
    assert status() == "done" and sgjax.predict("out", "a b c").output[0] == answer
    Path("scale.txt").write_text("2")
    assert status() == "to do"
    with pytest.raises(sgjax.UsageError, match="has changed since these runs"):
        sgjax.predict("out", "a b c")

    # Another JAX traces the same model to other operations.
    outputs = jaxprs.Hasher.outputs
    monkeypatch.setattr("sgjax.engine.users_code.libraries", lambda: "jax==99")
    monkeypatch.setattr(jaxprs.Hasher, "outputs", lambda *a: [f"{one}!" for one in outputs(*a)])
    Path("scale.txt").write_text("1")
    assert status() == "to do"
    with pytest.raises(sgjax.UsageError, match="Restore it from the sweep's code/"):
        predicted_with_other_libraries()
    (kept,) = Path("out/code").rglob("mine.py.txt")
    Path("mine.py").write_text(kept.read_text())
    assert predicted_with_other_libraries() == answer
    Path("mine.py").write_text(source)
    assert status() == "done"


PARTS = """
import flax.linen as nn
import optax

class Net(nn.Module):
    vocabulary: int

    @nn.compact
    def __call__(self, source, target):
        return 1.0 * nn.Embed(self.vocabulary, self.vocabulary)(target)

def schedule(learning_rate, steps):
    return optax.linear_schedule(learning_rate, 0.0, steps)

def optimizer(learning_rate):
    return optax.sgd(learning_rate, 0.9)
"""


@pytest.mark.slow
def test_the_warning_names_the_part_of_one_file_that_was_edited(caplog):
    write_pairs("train.tsv", TRAIN)
    write_pairs("test.tsv", TRAIN[:3])
    named = {"model": "mine:Net", "schedule": "mine:schedule", "optimizer": "mine:optimizer"}
    Path("mine.py").write_text(PARTS)
    sgjax.sweep("pairs", steps=2, **named, **FILES)
    for flag, number in {"model": "1.0", "schedule": "0.0", "optimizer": "0.9"}.items():
        Path("mine.py").write_text(PARTS.replace(number, "0.5"))
        caplog.clear()
        sgjax.plan("pairs", steps=3, **named, **FILES)  # Not the stored run's settings.
        assert f"The {flag} {named[flag]} computes something else than it did." in caplog.text


def test_code_that_only_the_directory_names_is_never_imported():
    Path("theirs.py").write_text("import optax\ndef optimizer(rate): return optax.sgd(rate)")
    sgjax.sweep(BOWL, out="out", optimizer="theirs:optimizer")
    Path("theirs.py").write_text("raise SystemExit('imported')")
    sgjax.sweep(BOWL, out="out")
    assert "family_version" not in pd.read_csv("out/results.csv")
