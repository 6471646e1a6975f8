"""The settings and the optimiser that every family's networks share."""

import dataclasses
import functools
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import optax

from sgjax.config.built_in import built_in
from sgjax.config.settings import setting, specs
from sgjax.engine import optimizers
from sgjax.engine.flat_params import AdamW, Elementwise
from sgjax.engine.optimizers import OPTIMIZERS, SCHEDULES
from sgjax.engine.task import EarlyStop, Task, TrainingSettings
from sgjax.kernels.adamw import ClippedAdamW

_FINAL_RATE = 0.1  # Of the peak.

tunable = functools.partial(setting, hyperparameter=True)


@built_in
@dataclasses.dataclass(frozen=True)
class NetworkSettings(TrainingSettings):
    width: int = tunable(
        128, "Width of the hidden states.", minimum=1, maximum=8192, conditional=True
    )
    layers: int = tunable(3, "Layers of each stack.", minimum=1, maximum=64, conditional=True)
    heads: int | None = tunable(
        None, "Attention heads. auto is one for every 64 of width.", minimum=1, conditional=True
    )
    dropout: float = tunable(
        0.1, "Dropout rate.", traced=True, minimum=0, below=1, conditional=True
    )
    warmup: float = tunable(
        0.06,
        "Share of the steps in which the rate rises.",
        traced=True,
        minimum=0,
        maximum=1,
        conditional=True,
    )
    warmup_steps: int | None = tunable(
        None,
        "In place of --warmup. With --schedule=constant, a run can then be given more steps.",
        minimum=0,
        maximum=10**9,
    )
    clip_norm: float = tunable(5.0, "Largest norm of the gradient.", traced=True, above=0)
    schedule: str | None = tunable(
        None,
        f"The rate after its warm-up: {', '.join(SCHEDULES)}, or module:function. auto is the "
        "family's own.",
    )
    optimizer: str | None = tunable(
        None, f"{', '.join(OPTIMIZERS)}, or module:function. auto is the family's own AdamW."
    )
    untraced_rates: tuple[float, ...] = setting(
        (),
        "The rate, warm-up and decay for a user's function, since optax rejects traced values.",
        derived=True,
        incidental=True,
    )
    patience: int | None = tunable(
        None,
        "Stop after so many evaluations without a lower validation loss. auto never stops.",
        minimum=1,
    )
    patience_at: str | None = setting(
        None, "--evaluate_at, if that steers --patience.", derived=True, derived_from=["patience"]
    )

    def resolved(self) -> Self:
        super().resolved()
        changes: dict[str, Any] = {"evaluations": min(self.evaluations, self.steps)}
        changes["patience_at"] = ",".join(self.evaluate_at) or None if self.patience else None
        changes["warmup"] = self.warmup if self.warmup_steps is None else 0.0
        for flag, known in {"schedule": SCHEDULES, "optimizer": OPTIMIZERS}.items():
            optimizers.check(flag, getattr(self, flag), known)
        if NetworkSettings.users_code(self):
            changes["untraced_rates"] = (self.learning_rate, changes["warmup"], self.weight_decay)
        if self.optimizer in (None, "adamw"):  # Both spellings must give the same run.
            changes["optimizer"] = specs(type(self))["optimizer"].default and "adamw"
        return dataclasses.replace(self, **changes)

    def can_be_extended(self) -> bool:
        return self.schedule == "constant" and self.warmup_steps is not None and not self.patience

    def users_code(self) -> dict[str, str]:
        named = {"optimizer": self.optimizer, "schedule": self.schedule}
        return {flag: str(name) for flag, name in named.items() if optimizers.is_users(name)}


S = TypeVar("S", bound=NetworkSettings)


@built_in
class NetworkTask(Task[S]):
    """Trains on clipped gradients, by default with AdamW, at the rate of `learning_rate`."""

    second_moment_decay = 0.98
    held_share = 0.0  # Of the steps, before which the rate does not start to fall.
    validation_loss = "id_loss"

    def early_stopping(self) -> EarlyStop | None:
        patience = self.settings.patience
        return EarlyStop(self.validation_loss, patience) if patience else None

    def optimizer(self) -> optax.GradientTransformation:
        settings = self.settings
        b2, decay = self.second_moment_decay, settings.weight_decay
        if settings.optimizer in (None, "adamw"):
            return AdamW.of(ClippedAdamW(self.learning_rate, decay, settings.clip_norm, 0.9, b2))
        inner = self.chosen_optimizer(self.learning_rate, decay)
        clipped = optax.chain(optax.clip_by_global_norm(settings.clip_norm), inner)
        return Elementwise(*clipped) if self.optimizes_elementwise else clipped

    @property
    def has_own_optimizer(self) -> bool:
        return type(self).optimizer is not NetworkTask.optimizer

    @property
    def optimizes_elementwise(self) -> bool:
        return not optimizers.is_users(self.settings.optimizer)

    def chosen_optimizer(self, rate: optax.Schedule, decay: Any) -> optax.GradientTransformation:
        settings, name = self.settings, self.settings.optimizer
        if name in (None, "adamw"):
            return optax.adamw(rate, weight_decay=decay)
        if name in OPTIMIZERS:
            return OPTIMIZERS[name](rate, weight_decay=decay)
        decay = decay if isinstance(decay, int) else settings.untraced_rates[2]
        offered = {"learning_rate": rate, "weight_decay": decay, "steps": settings.steps}
        return optimizers.users_optimizer(str(name), **offered)

    def learning_rate(self, step: Any) -> jax.Array:
        return self.settings.learning_rate * self.rate_factor(step)

    def rate_factor(self, step: Any) -> jax.Array:
        """Returns the share of the peak: linear warm-up, then `--schedule` or a cosine to 0.1."""
        settings, name = self.settings, self.settings.schedule
        if name and optimizers.is_users(name):
            (peak, share, _), steps = settings.untraced_rates, settings.steps
            rising = settings.warmup_steps or int(share * steps)
            offered = {"learning_rate": peak, "steps": steps, "warmup_steps": rising}
            return optimizers.users_schedule(name, **offered)(step) / peak
        total = self.steps_of_run
        warmup: Any = settings.warmup_steps
        if warmup is None:
            warmup = jnp.floor(settings.warmup * total)
        start = warmup if name else jnp.maximum(warmup, self.held_share * total)
        progress = jnp.maximum(step - start, 0) / jnp.maximum(total - start, 1)
        warmups = step / jnp.maximum(warmup, 1)
        decay = SCHEDULES[name or "cosine"](progress, warmups)
        decay = decay if name else _FINAL_RATE + (1 - _FINAL_RATE) * decay
        return jnp.where(step < warmup, warmups, decay)
