"""The recipes behind `--preset`. They were chosen on in-distribution accuracy and time alone."""

from typing import Any

from sgjax.families.entropy.scalings import (
    COMMANDS_PER_VERB,
    HORIZONTAL_LEVELS,
    largest_train_size,
)
from sgjax.families.entropy.settings import EntropySettings

_PAPER_SEEDS = [830, 231, 42, 9876, 2]
_PAPER_BATCH = 32
_PAPER_VERTICAL_LEVELS = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0]

_SMOKE = {
    "entropy": [0.0, 3.0],
    "seed": [0, 1],
    "width": 16,
    "layers": 1,
    "learning_rate": 1e-2,
    "steps": 40,
    "evaluations": 2,
}
_QUICK = {
    "entropy": [0.0, 1.0, 2.0, 3.0],
    "seed": [0, 1, 2],
    "width": 64,
    "layers": 2,
    "learning_rate": 2e-3,
    "steps": 1920,
    "evaluations": 4,
}


def preset(name: str, settings: EntropySettings) -> dict[str, Any]:
    recipe = _paper(settings) if name == "paper" else {"smoke": _SMOKE, "quick": _QUICK}[name]
    if settings.scaling == "vertical":
        return recipe
    every_command = largest_train_size(settings.scaling, settings.entropy)
    return {**recipe, "held_out_verb": "lunge", "train_size": every_command}


def _paper(settings: EntropySettings) -> dict[str, Any]:
    """The authors' job scripts: their number of steps, and an evaluation for each epoch."""
    if settings.scaling == "vertical":
        verbs, epochs = 1, 24
        recipe = {"entropy": _PAPER_VERTICAL_LEVELS, "width": 128, "learning_rate": 3e-4}
    else:
        verbs = round(2**settings.entropy)
        epochs = 72 - 8 * verbs
        recipe = {"entropy": HORIZONTAL_LEVELS, "width": 256, "learning_rate": 1e-4}
    steps = epochs * (verbs * COMMANDS_PER_VERB // _PAPER_BATCH)
    return {**recipe, "seed": _PAPER_SEEDS, "layers": 3, "steps": steps, "evaluations": epochs}
