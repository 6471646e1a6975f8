"""Sizes and schedules that learn a task like SCAN. Choose ours on in-distribution scores alone."""

from typing import Any, NamedTuple

from sgjax.models import hub
from sgjax.seq2seq import user_models

STEPS_PER_EPOCH = 192  # Of the training set that the recipes are sized for, in batches of 32.


class Recipe(NamedTuple):
    width: int
    layers: int
    learning_rate: float
    epochs: int


_TRANSFORMER = (Recipe(32, 2, 3e-3, 18), Recipe(128, 3, 3e-4, 24))
_CSORDAS = (Recipe(64, 2, 2e-3, 18), Recipe(128, 3, 1e-3, 24))
_QUICK_AND_PAPER = {
    "transformer": _TRANSFORMER,
    "transformer_rope": _TRANSFORMER,
    "transformer_rope_published": _TRANSFORMER,
    "transformer_relative": (Recipe(32, 2, 6e-3, 24), _TRANSFORMER[1]),
    "transformer_learned": _TRANSFORMER,
    "cnn": (Recipe(64, 3, 1e-3, 24), Recipe(64, 3, 1e-3, 24)),
    "rnn": (Recipe(64, 2, 1.5e-3, 32), Recipe(64, 2, 1.5e-3, 32)),
    "gru": (Recipe(32, 2, 5e-3, 18), Recipe(64, 2, 3e-3, 32)),
    "lstm": (Recipe(32, 2, 1e-2, 18), Recipe(64, 2, 3e-3, 32)),
    "equivariant": (Recipe(8, 1, 7e-3, 16), Recipe(8, 1, 7e-3, 24)),
    "cogs_transformer": (Recipe(64, 2, 3e-3, 24), Recipe(512, 2, 3e-4, 24)),
    "csordas_absolute": _CSORDAS,
    "csordas_relative": _CSORDAS,
    "t5": (Recipe(32, 2, 1e-2, 32), Recipe(128, 3, 2e-3, 24)),
    "decoder_only": (Recipe(32, 4, 3e-3, 18), Recipe(128, 6, 1e-3, 24)),
    "decoder_only_lstm": (Recipe(128, 1, 5e-3, 18), Recipe(256, 2, 3e-3, 32)),
    "mamba": (Recipe(32, 2, 1e-2, 18), Recipe(128, 4, 1e-3, 24)),
    "rules_mamba": (Recipe(32, 2, 5e-3, 18), Recipe(128, 4, 1e-3, 24)),
    "llama": (Recipe(32, 4, 3e-3, 18), Recipe(128, 6, 1e-3, 24)),
    "rules_transformer": (Recipe(32, 4, 3e-3, 18), Recipe(128, 6, 5e-4, 24)),
    "xlstm": (Recipe(32, 2, 5e-3, 18), Recipe(128, 4, 1e-3, 24)),
}
_USERS = (Recipe(64, 2, 1e-3, 18), Recipe(128, 3, 1e-3, 24))
_CHECKPOINTS = (Recipe(512, 6, 3e-4, 4), Recipe(512, 6, 3e-4, 24))  # Each has its own size.
_AT_EVERY_SCALE: dict[str, dict[str, Any]] = {
    "equivariant": {"dropout": 0.0},
    "csordas_absolute": {"heads": 4},
    "csordas_relative": {"heads": 4},
    "cogs_transformer": {"heads": 4, "label_smoothing": 0.1},
}
_SMOKE = {"width": 16, "layers": 1, "learning_rate": 1e-2, "steps": 40, "evaluations": 2}


def recipe(preset: str, model: str) -> dict[str, Any]:
    """Returns the model's size and training under a preset, for about 6,000 examples."""
    particular = user_models.defaults(model) if user_models.is_named(model) else {}
    particular |= _AT_EVERY_SCALE.get(model, {})
    if preset == "smoke":
        return {**_SMOKE, **particular}
    recipes = _CHECKPOINTS if hub.is_named(model) else _QUICK_AND_PAPER.get(model, _USERS)
    fields = recipes[preset == "paper"]._asdict()
    epochs = fields.pop("epochs")
    fields["steps"] = epochs * STEPS_PER_EPOCH
    if preset == "quick":
        return {**fields, "heads": 2, "evaluations": 6, **particular}
    return {**fields, "evaluations": epochs, **particular}
