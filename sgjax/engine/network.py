"""The settings and the optimiser that every family's networks share."""

import dataclasses
import functools
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import optax

from sgjax.engine.fusing import Elementwise
from sgjax.engine.settings import as_declared, setting
from sgjax.engine.task import EarlyStop, Task, TrainingSettings

_FINAL_RATE = 0.1  # Of the peak.

tunable = functools.partial(setting, hyperparameter=True)


@dataclasses.dataclass(frozen=True)
class NetworkSettings(TrainingSettings):
    width: int = tunable(128, "Width of the hidden states.", minimum=1, maximum=8192)
    layers: int = tunable(3, "Layers of each stack.", minimum=1, maximum=64)
    heads: int | None = tunable(
        None, "Attention heads. auto is one for every 64 of width.", minimum=1
    )
    dropout: float = tunable(0.1, "Dropout rate.", traced=True, minimum=0, below=1)
    warmup: float = tunable(
        0.06, "Share of the steps in which the rate rises.", traced=True, minimum=0, maximum=1
    )
    clip_norm: float = tunable(5.0, "Largest norm of the gradient.", traced=True, above=0)
    schedule: str | None = tunable(
        None,
        "constant holds the rate once it has warmed up. auto is the family's own decay.",
        choices=("constant",),
    )
    patience: int | None = tunable(
        None,
        "Stop after so many evaluations without a lower validation loss. auto never stops.",
        minimum=1,
    )

    def resolved(self) -> Self:
        return dataclasses.replace(self, evaluations=min(self.evaluations, self.steps))


S = TypeVar("S", bound=NetworkSettings)


class NetworkTask(Task[S]):
    """Trains with AdamW on clipped gradients, at the rate that `learning_rate` gives."""

    second_moment_decay = 0.98
    held_share = 0.0  # Of the steps, before which the rate does not start to fall.
    validation_loss = "id_loss"

    @property
    def early_stopping_rule(self) -> EarlyStop | None:
        patience = as_declared(self.settings, "patience", NetworkSettings)
        return EarlyStop(self.validation_loss, patience) if patience else None

    def optimizer(self) -> optax.GradientTransformation:
        settings, b2 = self.settings, self.second_moment_decay
        adamw = optax.adamw(self.learning_rate, b1=0.9, b2=b2, weight_decay=settings.weight_decay)
        return Elementwise(*optax.chain(optax.clip_by_global_norm(settings.clip_norm), adamw))

    def learning_rate(self, step: Any) -> jax.Array:
        return self.settings.learning_rate * self.rate_factor(step)

    def rate_factor(self, step: Any) -> jax.Array:
        """Linear warm-up, then a cosine to a tenth. Optax's schedule rejects traced values."""
        steps = self.steps_of_run
        warmup = jnp.floor(self.settings.warmup * steps)
        start = jnp.maximum(warmup, self.held_share * steps)
        progress = jnp.maximum(step - start, 0) / jnp.maximum(steps - start, 1)
        decay: Any = _FINAL_RATE + (1 - _FINAL_RATE) * 0.5 * (1 + jnp.cos(jnp.pi * progress))
        decay = (
            1 if as_declared(self.settings, "schedule", NetworkSettings) == "constant" else decay
        )
        return jnp.where(step < warmup, step / jnp.maximum(warmup, 1), decay)
