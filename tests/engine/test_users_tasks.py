"""Mistakes that a task of one's own invites, since it is traced once for many runs."""

import dataclasses
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sgjax
from sgjax.config.settings import setting
from tests.toy import ToySettings, ToyTask, toy_family

GENERATOR = np.random.default_rng(0)
SOURCES = {
    "python": lambda: random.random(),
    "numpy": lambda: np.random.normal(size=64),
    "unseeded": lambda: np.random.default_rng().normal(size=64),
    "kept": lambda: GENERATOR.normal(size=64),
}


@dataclasses.dataclass(frozen=True)
class Settings(ToySettings):
    offset: int = setting(0, "", traced=True)
    kind: str = setting("plain", "", traced=True)
    level: float = setting(0.5, "")


def sweep(task, **flags):
    return sgjax.sweep(toy_family(task, settings=Settings), steps=8, **flags)


@pytest.mark.parametrize("source", SOURCES)
def test_data_from_a_generator_outside_jax_is_refused(source):
    class Task(ToyTask):
        def data(self, key):
            return super().data(key) + SOURCES[source]()

    with pytest.raises(sgjax.UsageError, match=r"data .* every seed would get the same"):
        sweep(Task, seeds="0-3")


def test_so_are_weights_and_batches():
    class Weights(ToyTask):
        def init(self, key):
            return {"weights": jnp.asarray(np.random.normal(size=4), jnp.float32)}

    class Batches(ToyTask):
        def loss(self, params, data, step, key):
            return super().loss(params, data + random.random(), step, key)

    class Unseeded(ToyTask):
        def loss(self, params, data, step, key):
            jax.debug.print("{}", step)
            return super().loss(params, data + np.random.default_rng().random(), step, key)

    for task, what in ((Weights, "initial weights"), (Batches, "batches"), (Unseeded, "batches")):
        with pytest.raises(sgjax.UsageError, match=what):
            sweep(task, seeds="0,1")


def test_data_that_ignore_the_seed_get_a_warning_unless_they_are_shared(caplog):
    class Frozen(ToyTask):
        def data(self, key):
            return jnp.asarray(np.random.default_rng(0).normal(size=64)) * self.settings.noise

    class Shared(ToyTask):
        def data(self, key):
            jax.debug.print("{}", self.settings.seed)
            return self.shared.sum(1)

    for task, times in ((Shared, 0), (Frozen, 1)):
        sweep(task, seeds="0,1", out=task.__name__)
        assert caplog.text.count("Every seed gets the same data") == times


def test_a_traced_integer_is_signed():
    class Task(ToyTask):
        def evaluate(self, params, data):
            return {"error": self.settings.offset - 5}

    assert sweep(Task, offset=[-3, 2]).error.tolist() == [-8, -3]
    with pytest.raises(sgjax.UsageError, match="does not fit the int32"):
        sweep(Task, offset=2**31)


def test_a_traced_setting_is_never_read_as_its_default():
    class Compiled(ToyTask):
        def data(self, key):
            return super().data(key) * (1 if self.settings.kind == "plain" else 2)

    class Loaded(ToyTask):
        @classmethod
        def load_shared(cls, settings):
            return np.random.default_rng(settings.seed).normal(size=(64, 4)).astype("float32")

    assert len(sweep(Compiled)) == 1
    with pytest.raises(sgjax.UsageError, match="kind is declared with traced=True"):
        sweep(Compiled, kind="plain,double")
    with pytest.raises(sgjax.UsageError, match=r"seed .* no one value in `load_shared`"):
        sweep(Loaded, seeds="1,2")


def test_a_setting_keeps_a_name_that_is_also_a_flag_of_ours():
    family = toy_family(settings=Settings)
    assert sgjax.plan(family, level=[1, 2], sweep_level=0.1).level.tolist() == [1, 2]
