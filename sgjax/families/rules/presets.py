"""The studies behind `--preset`."""

from typing import Any

from sgjax.families.rules.settings import MODELS, RulesSettings
from sgjax.families.rules.words import BLOCKS
from sgjax.seq2seq import user_models

_DRAWN_SIZES = {"L1": 15_000, "L2": 15_000, "L4": 512, "L6": 512}
_PAPER_MODELS: dict[str, dict[str, Any]] = {
    "linear": {"width": 10},
    "lstm": {"width": 64, "layers": 5, "dropout": 0.4},
    "transformer": {"width": 10, "layers": 7, "heads": 5, "feed_forward": 1024, "dropout": 0.1},
    "mamba": {"width": 32, "layers": 10},
    "xlstm": {"width": 64, "layers": 6, "heads": 4},
}
_PAPER_BATCH = 128
_PAPER_WARMUP_EPOCHS = 1000
_PAPER_EPOCHS = 50_000
_PAPER_EPOCHS_OF_L2 = 5_000
_PAPER_PATIENCE = 25
_QUICK_MODELS: dict[str, dict[str, Any]] = {
    "linear": {"width": 10},
    "lstm": {"width": 32, "layers": 1, "learning_rate": 3e-2},
    "transformer": {"width": 32, "layers": 2, "heads": 4},
    "mamba": {"width": 16, "layers": 2},
    "xlstm": {"width": 16, "layers": 2, "heads": 2},
}


def _other_sizes(model: str) -> dict[str, Any]:
    """A model that the paper lacks gets a small Transformer's, or those of its own class."""
    if user_models.is_named(model):
        return user_models.defaults(model)
    return {} if model in MODELS else _QUICK_MODELS["transformer"]


def preset(name: str, settings: RulesSettings) -> dict[str, Any]:
    model = settings.model
    language = settings.language
    size = {} if language in BLOCKS else {"train_size": _DRAWN_SIZES[language]}
    if name == "smoke":
        sizes = {"width": 8, "layers": 1, "max_length": 16, "train_size": 64}
        study = {"model": ["lstm", "solomonoff"], "language": ["L3"], "seed": [0, 1]}
        return {**study, **sizes, "steps": 24, "evaluations": 3, "learning_rate": 1e-2}
    if name == "quick":
        study = {"model": list(MODELS), "language": ["L3", "L4"], "seed": [0, 1, 2]}
        training = {"steps": 1200, "learning_rate": 1e-2, "dropout": 0.0, "clip_norm": 1.0}
        sizes = {"max_length": 32, **size, **_QUICK_MODELS.get(model, _other_sizes(model))}
        if language in ("L1", "L2"):  # Parity takes longer.
            training |= {"steps": 9000, "batch_size": 64}
        return {**study, **training, **sizes, "evaluations": 12 if language == "L3" else 6}
    epochs = _PAPER_EPOCHS_OF_L2 if language == "L2" else _PAPER_EPOCHS
    count = size.get("train_size") or settings.max_length // BLOCKS[language]
    return {
        "model": list(MODELS),
        "language": ["L1", "L2", "L3", "L4", "L5", "L6"],
        "seed": [0, 1, 2, 3, 4],
        **size,
        **_PAPER_MODELS.get(model, _other_sizes(model)),
        "batch_size": _PAPER_BATCH,
        "steps": epochs * -(-count // _PAPER_BATCH),
        "evaluations": epochs // (100 if language == "L2" else 250),
        "patience": _PAPER_PATIENCE,
        "learning_rate": 2e-3,
        "warmup": _PAPER_WARMUP_EPOCHS / epochs,
        "clip_norm": 1e9,  # They do not clip.
    }
