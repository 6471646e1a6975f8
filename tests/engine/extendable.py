"""The toy family with a network's schedules, so that its runs can be extended."""

import dataclasses

import numpy as np

from sgjax import extend
from tests.toy import ToyTask, toy_family

CONSTANT = {"schedule": "constant", "warmup_steps": 5}


@dataclasses.dataclass(frozen=True)
class Settings(extend.NetworkSettings):
    model: str = extend.setting("linear", "")
    noise: float = extend.setting(0.1, "", traced=True)
    features: int = extend.setting(4, "")
    poisoned_step: int = extend.setting(10**9, "", traced=True)


class Task(ToyTask, extend.NetworkTask):
    validation_loss = "error"


FAMILY = toy_family(Task, settings=Settings)


def size(run):
    return {"size": np.abs(run.params["weights"]).sum()}


if __name__ == "__main__":
    extend.launch(FAMILY)
