"""The studies behind `--preset`. The decoders are our extension: the paper trains no model."""

from typing import Any

from sgjax.families.complexity.settings import ComplexitySettings

_TWO_A_LEVEL = (
    "find_min",
    "find_max",
    "find_topk",
    "two_sum",
    "three_sum",
    "three_sum_multiple_ten",
    "four_sum",
    "four_sum_multiple_ten",
    "subset_sum",
    "subset_sum_multiple_ten",
)
_SMOKE_TASKS = ("find_min", "two_sum", "lis")
_PROMPTED: dict[str, dict[str, Any]] = {
    "smoke": {"tasks": _SMOKE_TASKS, "test_size": 4, "familiar": "uniform", "new_tokens": 16},
    "quick": {
        "tasks": _TWO_A_LEVEL,
        "test_size": 32,
        "probes": 512,
        "probe_tokens": 96,
        "new_tokens": 512,
    },
    "paper": {},
}
_TRAINED: dict[str, dict[str, Any]] = {
    "smoke": {
        "seed": [0],
        "width": [16],
        "layers": 1,
        "tasks": _SMOKE_TASKS,
        "train_size": 300,
        "test_size": 8,
        "steps": 24,
    },
    "quick": {
        "seed": [0],
        "width": [16, 32, 48, 64],
        "layers": 2,
        "train_size": 200_000,
        "batch_size": 60,
        "steps": 4000,
        "learning_rate": 5e-3,
        "evaluations": 4,
    },
    "paper": {
        "seed": [0, 1, 2],
        "width": [64, 128, 256, 512],
        "layers": 6,
        "train_size": 4_000_000,
        "batch_size": 260,
        "steps": 50_000,
        "learning_rate": 1e-3,
        "evaluations": 10,
    },
}


def preset(name: str, settings: ComplexitySettings) -> dict[str, Any]:
    if not settings.from_scratch:
        return _PROMPTED[name]
    common = {"unfamiliar": "digit_matched", "dropout": 0.0, "clip_norm": 1.0}
    heads = 4 if settings.width % 8 == 0 else 1
    return {**common, "heads": heads, **_TRAINED[name]}
