"""The studies behind `--preset`. None replicates the author's, whose base is Qwen2.5-0.5B."""

from typing import Any

from sgjax.families.masking.sentences import TINY
from sgjax.families.masking.settings import MaskingSettings

_COMMON = {"arm": ["restricted", "global"], "warmup": 0.05, "clip_norm": 1.0}
_SMOKE_RECIPE = {
    "width": 16,
    "layers": 1,
    "heads": 4,
    "pretrain_steps": 16,
    "steps": 16,
    "learning_rate": 3e-3,
    "adapter_rate": 1e-3,
    "write_scale": 1.0,
    "readout_scale": 0.1,
    "evaluations": 2,
}
# Chosen on a global society's train_accuracy in world 1, since that arm is the slower to fit.
_TINY_RECIPE = _SMOKE_RECIPE | {
    "width": 64,
    "layers": 2,
    "pretrain_steps": 3000,
    "rank": 32,
    "adapt_feed_forward": True,
    "steps": 20_000,
    "learning_rate": 1e-3,
    "adapter_rate": 2e-4,
    "evaluations": 10,
}
_TINY: dict[str, dict[str, Any]] = {
    "smoke": {**_SMOKE_RECIPE, "seed": [0], "test_size": 34},
    "quick": {**_TINY_RECIPE, "seed": [0]},
    "paper": {**_TINY_RECIPE, "seed": list(range(10))},
}
_AUTHORS_RECIPE = {"learning_rate": 5e-4, "evaluations": 10}
_PRETRAINED: dict[str, dict[str, Any]] = {
    "smoke": {
        "arm": ["restricted"],
        "seed": [0],
        "learning_rate": 5e-4,
        "steps": 16,
        "batch_size": 4,
        "evaluations": 2,
        "test_size": 2,
    },
    "quick": {**_AUTHORS_RECIPE, "seed": [0, 1, 2], "steps": 5000, "precision": "bfloat16"},
    "paper": {**_AUTHORS_RECIPE, "seed": list(range(10)), "steps": 20_000},
}


def preset(name: str, settings: MaskingSettings) -> dict[str, Any]:
    return _COMMON | (_TINY if settings.base == TINY else _PRETRAINED)[name]
