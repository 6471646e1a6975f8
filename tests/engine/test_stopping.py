"""Early stopping, the schedule, and the estimate of a sweep's time."""

import dataclasses
from pathlib import Path

import jax.numpy as jnp
import optax
import pandas as pd
import pytest

import sgjax
from sgjax import cli
from sgjax.config.settings import setting
from sgjax.engine import timing
from sgjax.engine.optim import NetworkSettings, NetworkTask
from sgjax.engine.wave import Wave
from tests.toy import TOY, toy_family


@dataclasses.dataclass(frozen=True)
class Settings(NetworkSettings):
    best: float = setting(35.0, "Where the validation loss is lowest.", traced=True)


class Walk(NetworkTask):
    """Its one parameter rises by the rate at each step."""

    def data(self, key):
        return ()

    def init(self, key):
        return {"place": jnp.zeros(1)}

    def optimizer(self):
        return optax.sgd(self.learning_rate)

    def loss(self, params, data, step, key):
        return -params["place"].sum()

    def evaluate(self, params, data):
        place = params["place"][0]
        return {"error": place, "id_loss": jnp.abs(place - self.settings.best)}


WALK = toy_family(Walk, settings=Settings)
FLAGS = {"schedule": "constant", "warmup": 0, "learning_rate": 1, "steps": 400, "evaluations": 40}


@pytest.mark.parametrize("parallel", [1, 3])
def test_each_run_stops_when_its_own_loss_has_stopped_falling(parallel):
    runs = sgjax.sweep(WALK, out="out", best=[21, 92, 999], patience=3, parallel=parallel, **FLAGS)
    assert runs.error.tolist() == runs.steps_taken.tolist() == [50, 120, 400]
    assert set(runs.status) == {"done"}
    assert pd.read_csv("out/curves.csv").groupby("run_id").size()[runs.run_id].tolist() == [
        5,
        12,
        40,
    ]


def test_the_count_survives_a_crash(monkeypatch):
    flags, advance = {"out": "out", "patience": 6, "checkpoint_every": 0, **FLAGS}, Wave.advance

    def crashing(wave):
        if wave.step >= 60:
            raise SystemError
        advance(wave)

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(Wave, "advance", crashing)
        sgjax.sweep(WALK, best=21, **flags)
    assert sgjax.sweep(WALK, best=21, **flags).error.tolist() == [80]


def test_an_estimate_adds_up_the_trial_and_writes_nothing(monkeypatch, capsys):
    seconds = iter([0.04, 2.0] * 2)  # Of a chunk of four steps, and of an evaluation.
    monkeypatch.setattr(timing, "_repeated", lambda work: (work(), next(seconds))[1])
    flags = {"steps": [10**5, 3 * 10**5], "evaluations": 10, "seeds": "0-5", "parallel": 1}
    assert sgjax.plan(TOY, estimate=True, **flags).seconds.tolist() == [1020] * 6 + [3020] * 6
    cli.launch(TOY, "", ["--dry_run", "--estimate", "--steps=1e6", "--seeds=0-5"])
    assert "about 8.3 hours" in capsys.readouterr().out  # On two devices.
    assert not Path("runs").exists()
