"""The studies behind `--preset`. Even `paper` is a small-scale analogue, with our models."""

from typing import Any

from sgjax.families.diversity.attributes import PAIRS
from sgjax.families.diversity.settings import DiversitySettings

_ONE_OF_EACH_DIVERSITY = ["large_rubber", "rubber_cylinder", "cyan_rubber", "cyan_cylinder"]
_SCALES: dict[str, dict[str, Any]] = {
    "smoke": {
        "pair": ["large_rubber", "cyan_cylinder"],
        "seed": [0],
        "groups": ("zero_hop",),
        "max_objects": 3,
        "encoder_steps": 8,
        "train_size": 512,
        "test_size": 64,
        "width": 16,
        "layers": 1,
        "steps": 24,
        "evaluations": 2,
    },
    "quick": {
        "model": ["tensor_nmn"],
        "pair": _ONE_OF_EACH_DIVERSITY,
        "seed": [0, 1, 2],
        "groups": ("one_hop", "zero_hop"),
        "max_objects": 6,
        "train_size": 100_000,
        "test_size": 2000,
        "width": 32,
        "layers": 2,
        "batch_size": 64,
        "steps": 2000,
        "learning_rate": 3e-3,
        "clip_norm": 1.0,
        "evaluations": 4,
    },
    "paper": {
        "pair": list(PAIRS),
        "seed": [0, 1, 2],
        "width": 128,
        "layers": 4,
        "heads": 4,
        "batch_size": 128,
        "steps": 100_000,
        "learning_rate": 5e-4,
        "evaluations": 10,
    },
}


def preset(name: str, settings: DiversitySettings) -> dict[str, Any]:
    values = {"dropout": 0.0, **_SCALES[name]}
    if settings.diversity is not None:
        values["pair"] = "cyan_cylinder"
    if settings.model == "tensor_nmn" and name == "paper":
        values["width"] = 64
    if settings.model != "tensor_nmn" and name == "quick":  # These must also learn to read.
        values |= {"steps": 10_000, "heads": 4}
    if settings.model == "lxmert_pretrained":  # A fifth pretrains, leaving lxmert's steps.
        values["steps"] += values["steps"] // 4
    return values
