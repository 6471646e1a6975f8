"""The studies behind `--preset`."""

from typing import Any

import numpy as np

from sgjax.families.entropy.grammar import VERBS
from sgjax.families.entropy.settings import EntropySettings
from sgjax.seq2seq.architectures import ARCHITECTURES
from sgjax.seq2seq.recipes import recipe

_LEVELS = {"smoke": 2, "quick": 4, "paper": 7}
_SEEDS = {"smoke": [0, 1], "quick": [0, 1, 2, 3, 4], "paper": [830, 231, 42, 9876, 2]}
_VERTICAL_SIZE, _MOST_HORIZONTAL_SIZE = 6000, 49_218  # The paper's.
_PAPER_BATCH = 32
_RNN_EPOCHS = 32
_AUTHORS_RNN = {
    "batch_size": 1,
    "learning_rate": 1e-4,
    "schedule": "constant",
    "warmup": 0.0,
    "clip_norm": 1e9,  # They do not clip.
    "teacher_forcing": False,
}


def preset(name: str, settings: EntropySettings) -> dict[str, Any]:
    """Returns a preset's values. Only the paper's horizontal levels differ in steps."""
    scaling = settings.design.scaling
    uniform = scaling.uniform_levels
    levels = np.linspace(0, uniform[-1], _LEVELS[name]).round(2).tolist()
    values = {**recipe(name, settings.model), "entropy": levels, "seed": _SEEDS[name]}
    if (name, settings.model) == ("paper", "rnn"):
        values |= {**_AUTHORS_RNN, "steps": _RNN_EPOCHS * _VERTICAL_SIZE}
    if settings.scaling != "horizontal":
        return {**values, "train_size": min(_VERTICAL_SIZE, scaling.largest_train_size(0))}
    values["entropy"] = [min(uniform, key=lambda own: abs(own - level)) for level in levels]
    level = min(settings.entropy, uniform[-1])
    values["train_size"] = min(_MOST_HORIZONTAL_SIZE, scaling.largest_train_size(level))
    if settings.num_verbs >= len(VERBS):
        values["held_out_verb"] = "lunge"
    if name == "paper" and (settings.num_verbs, settings.constituent) == (len(VERBS), "verb"):
        values |= {
            "entropy": uniform,
            **_authors_horizontal(settings.model, level, scaling.capacity),
        }
    return values


def _authors_horizontal(model: str, level: float, commands_per_verb: int) -> dict[str, Any]:
    """Follows the authors' job scripts: their steps, and an evaluation for each epoch."""
    verbs = round(2**level)
    epochs = (88 if model in ("rnn", "gru", "lstm") else 72) - 8 * verbs
    values: dict[str, Any] = {"evaluations": epochs}
    values["steps"] = epochs * (
        verbs * commands_per_verb // (1 if model == "rnn" else _PAPER_BATCH)
    )
    if model in ARCHITECTURES and model.startswith("transformer"):
        values |= {"width": 256, "learning_rate": 1e-4}
    elif model == "cnn":
        values["learning_rate"] = 3e-4
    elif model == "rnn":
        values["layers"] = 1
    return values
