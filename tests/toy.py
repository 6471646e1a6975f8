"""A family that compiles in a moment: noisy linear regression on a shared design matrix."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from sgjax import cli, command_line
from sgjax.config.settings import setting
from sgjax.engine.task import Task, TrainingSettings
from sgjax.engine.trainer import Trainer
from sgjax.families import Family


@dataclasses.dataclass(frozen=True)
class ToySettings(TrainingSettings):
    model: str = setting("linear", "Architectures.", choices=("linear",))
    noise: float = setting(0.1, "Label noise.", traced=True, minimum=0)
    features: int = setting(4, "Inputs.", minimum=1)
    poisoned_step: int = setting(10**9, "The step whose loss is NaN.", traced=True, minimum=0)


class ToyTask(Task):
    @classmethod
    def load_shared(cls, settings):
        return np.random.default_rng(0).normal(size=(64, settings.features)).astype(np.float32)

    def data(self, key):
        return self.shared.sum(1) + self.settings.noise * jax.random.normal(key, (64,))

    def init(self, key):
        return {"weights": jax.random.normal(key, (self.settings.features,))}

    def loss(self, params, data, step, key):
        rows = jax.random.randint(key, (self.settings.batch_size,), 0, 64)
        loss = jnp.mean((self.shared[rows] @ params["weights"] - data[rows]) ** 2)
        return jnp.where(step == self.settings.poisoned_step, jnp.nan, loss)

    def evaluate(self, params, data):
        return {"error": jnp.mean((self.shared @ params["weights"] - data) ** 2)}


def toy_family(task=ToyTask, **changes):
    family = Family(
        name="toy",
        settings=ToySettings,
        preset=lambda name, settings: {"steps": 40, "evaluations": 2, "learning_rate": 0.05},
        execute=Trainer(task),
        title="Toy",
        headline=["error"],
        present=lambda tables: [],
    )
    return dataclasses.replace(family, **changes)


TOY = toy_family()


def main(arguments=None):
    launcher = cli.SweepLauncher(TOY, __doc__)
    with command_line.reporting_errors():
        launcher.run(launcher.parse_flags(arguments))


if __name__ == "__main__":
    main()
