"""The studies behind `--preset`."""

from typing import Any

from sgjax.families.entropy.scalings import (
    COMMANDS_PER_VERB,
    HORIZONTAL_LEVELS,
    largest_train_size,
)
from sgjax.families.entropy.settings import EntropySettings
from sgjax.seq2seq.recipes import recipe

_PAPER_BATCH = 32
_STUDIES = {
    "smoke": {"entropy": [0.0, 3.0], "seed": [0, 1]},
    "quick": {"entropy": [0.0, 1.0, 2.0, 3.0], "seed": [0, 1, 2]},
    "paper": {"entropy": [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0], "seed": [830, 231, 42, 9876, 2]},
}


def preset(name: str, settings: EntropySettings) -> dict[str, Any]:
    """Only the paper's horizontal levels differ in steps. Elsewhere the data alone differ."""
    values = {**recipe(name, settings.model), **_STUDIES[name]}
    if settings.scaling == "vertical":
        return values
    if name == "paper":
        values |= _horizontal_paper(settings)
    every_command = largest_train_size(settings.scaling, settings.entropy)
    return {**values, "held_out_verb": "lunge", "train_size": every_command}


def _horizontal_paper(settings: EntropySettings) -> dict[str, Any]:
    """The authors' job scripts: their number of steps, and an evaluation for each epoch."""
    model, verbs = settings.model, round(2**settings.entropy)
    epochs = (88 if model in ("rnn", "gru", "lstm") else 72) - 8 * verbs
    values: dict[str, Any] = {"entropy": HORIZONTAL_LEVELS, "evaluations": epochs}
    values["steps"] = epochs * (verbs * COMMANDS_PER_VERB // _PAPER_BATCH)
    if model.startswith("transformer") and ":" not in model:
        values |= {"width": 256, "learning_rate": 1e-4}
    elif model == "cnn":
        values["learning_rate"] = 3e-4
    return values
