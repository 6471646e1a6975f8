"""The recipes behind `--preset`. Choose ours on in-distribution scores and time alone."""

from typing import Any, NamedTuple

from sgjax.families.entropy.scalings import (
    COMMANDS_PER_VERB,
    HORIZONTAL_LEVELS,
    largest_train_size,
)
from sgjax.families.entropy.settings import EntropySettings

_PAPER_SEEDS = [830, 231, 42, 9876, 2]
_PAPER_VERTICAL_LEVELS = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0]
_PAPER_BATCH = 32


class _Recipe(NamedTuple):
    width: int
    layers: int
    learning_rate: float
    epochs: int  # Of the paper's 6,174 commands.


_TRANSFORMER = (_Recipe(32, 2, 3e-3, 18), _Recipe(128, 3, 3e-4, 24))
_QUICK_AND_PAPER = {
    "transformer": _TRANSFORMER,
    "transformer_rope": _TRANSFORMER,
    "transformer_rope_published": _TRANSFORMER,
    "transformer_relative": _TRANSFORMER,
    "transformer_learned": _TRANSFORMER,
    "cnn": (_Recipe(64, 3, 1e-3, 24), _Recipe(64, 3, 1e-3, 24)),
    # From here on the paper has no recipe, or one that trains on single examples.
    "rnn": (_Recipe(64, 2, 1e-3, 24), _Recipe(64, 2, 1e-3, 32)),
    "gru": (_Recipe(32, 2, 5e-3, 10), _Recipe(64, 2, 3e-3, 32)),
    "lstm": (_Recipe(32, 2, 1e-2, 10), _Recipe(64, 2, 3e-3, 32)),
    "equivariant": (_Recipe(8, 1, 1e-2, 10), _Recipe(16, 1, 3e-3, 16)),
    "cogs_transformer": (_Recipe(64, 2, 3e-3, 10), _Recipe(512, 2, 3e-4, 24)),
    "t5": (_Recipe(32, 2, 1e-2, 18), _Recipe(128, 3, 2e-3, 24)),
    "decoder_only": (_Recipe(32, 4, 3e-3, 18), _Recipe(128, 6, 1e-3, 24)),
}
_AT_EVERY_SCALE: dict[str, dict[str, Any]] = {
    "equivariant": {"dropout": 0.0},
    "cogs_transformer": {"heads": 4, "label_smoothing": 0.1},
}
_SMOKE = {
    "entropy": [0.0, 3.0],
    "seed": [0, 1],
    "width": 16,
    "layers": 1,
    "learning_rate": 1e-2,
    "steps": 40,
    "evaluations": 2,
}


def preset(name: str, settings: EntropySettings) -> dict[str, Any]:
    recipe = _SMOKE if name == "smoke" else {"quick": _quick, "paper": _paper}[name](settings)
    recipe = {**recipe, **_AT_EVERY_SCALE.get(settings.model, {})}
    if settings.scaling == "vertical":
        return recipe
    every_command = largest_train_size(settings.scaling, settings.entropy)
    return {**recipe, "held_out_verb": "lunge", "train_size": every_command}


def _quick(settings: EntropySettings) -> dict[str, Any]:
    """The same steps at every level and size, so that only the data differ."""
    recipe = _training(_QUICK_AND_PAPER[settings.model][0], verbs=1)
    study = {"entropy": [0.0, 1.0, 2.0, 3.0], "seed": [0, 1, 2], "evaluations": 6}
    return {**recipe, **study, "heads": 2}


def _paper(settings: EntropySettings) -> dict[str, Any]:
    """The authors' job scripts: their number of steps, and an evaluation for each epoch."""
    model, recipe = settings.model, _QUICK_AND_PAPER[settings.model][1]
    levels, verbs = _PAPER_VERTICAL_LEVELS, 1
    if settings.scaling == "horizontal":
        levels, verbs = HORIZONTAL_LEVELS, round(2**settings.entropy)
        recipe = recipe._replace(epochs=(88 if model in ("rnn", "gru", "lstm") else 72) - 8 * verbs)
        if model.startswith("transformer"):
            recipe = recipe._replace(width=256, learning_rate=1e-4)
        elif model == "cnn":
            recipe = recipe._replace(learning_rate=3e-4)
    study = {"entropy": levels, "seed": _PAPER_SEEDS, "evaluations": recipe.epochs}
    return {**_training(recipe, verbs), **study}


def _training(recipe: _Recipe, verbs: int) -> dict[str, Any]:
    fields = recipe._asdict()
    return {"steps": fields.pop("epochs") * (verbs * COMMANDS_PER_VERB // _PAPER_BATCH), **fields}
