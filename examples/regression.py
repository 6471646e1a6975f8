"""A Task with real-valued inputs and two losses: an autoencoder whose code must predict a sum.

  python examples/regression.py --reconstruction=0,1

Training inputs lie in [-1, 1], and test inputs in [-2, 2].
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.extend import Family, Task, Trainer, TrainingSettings, launch, setting

FEATURES = 8


@dataclasses.dataclass(frozen=True)
class RegressionSettings(TrainingSettings):
    model: str = setting("mlp", "Architectures.", choices=("mlp",))
    reconstruction: float = setting(1.0, "The second loss's weight.", traced=True, minimum=0)


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        code = nn.relu(nn.Dense(32)(x))
        return nn.Dense(1)(code)[:, 0], nn.Dense(FEATURES)(code)


def errors(params, x):
    """The mean squared errors of the sum and of the reconstruction."""
    total, rebuilt = Network().apply({"params": params}, x)
    return jnp.mean((total - x.sum(1)) ** 2), jnp.mean((rebuilt - x) ** 2)


class RegressionTask(Task):
    def data(self, key):
        train, familiar, wider = jax.random.uniform(key, (3, 1024, FEATURES), minval=-1)
        return {"train": train, "id": familiar, "ood": 2 * wider}

    def init(self, key):
        return Network().init(key, jnp.zeros((1, FEATURES)))["params"]

    def loss(self, params, data, step, key):
        batch = jax.random.choice(key, data["train"], (self.settings.batch_size,))
        prediction, reconstruction = errors(params, batch)
        return prediction + self.settings.reconstruction * reconstruction

    def evaluate(self, params, data):
        names = [f"{split}_{name}" for split in ("id", "ood") for name in ("loss", "rebuilding")]
        values = [*errors(params, data["id"]), *errors(params, data["ood"])]
        return dict(zip(names, values, strict=True))


REGRESSION = Family(
    name="regression",
    settings=RegressionSettings,
    preset=lambda name, settings: {"seed": [0, 1, 2], "learning_rate": 1e-2, "evaluations": 10},
    execute=Trainer(RegressionTask),
    title="A sum, with reconstruction as a second loss",
    headline=["id_loss", "ood_loss", "id_rebuilding"],
    present=lambda tables: [],
)

if __name__ == "__main__":
    launch(REGRESSION, __doc__)
