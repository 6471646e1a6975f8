"""The recipes behind `--preset`: a model's usual one, with a budget that follows the file."""

import math
from typing import Any

from sgjax.families.pairs import files
from sgjax.families.pairs.settings import PairsSettings
from sgjax.seq2seq.recipes import STEPS_PER_EPOCH, recipe

_SEEDS = {"smoke": [0, 1], "quick": [0, 1, 2], "paper": [0, 1, 2, 3, 4]}
_USUAL_EXAMPLES = 32 * STEPS_PER_EPOCH
_LEAST_SHARE, _MOST_SHARE = 0.25, {"quick": 2, "paper": 4}  # Of the usual recipe's steps.


def preset(name: str, settings: PairsSettings) -> dict[str, Any]:
    values = {**recipe(name, settings.model), "seed": _SEEDS[name]}
    if name == "smoke" or settings.generator:  # A generator's size may vary with the seed.
        return values
    # A larger file repeats more of what it has to teach, so steps grow only as its square root.
    share = math.sqrt(len(files.current(settings.files).train) / _USUAL_EXAMPLES)
    share = min(max(share, _LEAST_SHARE), _MOST_SHARE[name])
    return {**values, "steps": STEPS_PER_EPOCH * round(share * values["steps"] / STEPS_PER_EPOCH)}
