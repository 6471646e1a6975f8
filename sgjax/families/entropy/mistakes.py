"""What a model says when it is wrong, from greedy outputs on a fixed sample of the test set."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sgjax.data.vocabulary import PAD
from sgjax.engine.experiment import Row
from sgjax.families.entropy.grammar import VERBS, VOCABULARY
from sgjax.families.entropy.splits import TEST_SIZE

SAMPLE_SIZE = 512
_EXAMPLES_KEPT = 5
_STRIDE = 4363  # Coprime to the test size and near its golden section, so it spreads evenly.
SAMPLE = np.arange(SAMPLE_SIZE) * _STRIDE % TEST_SIZE


def classify(decoded: dict[str, Any]) -> tuple[float, Sequence[Row]]:
    """The share of errors that are a wrong verb in the barred slot and nothing else, and examples.

    Args:
        decoded: The arrays source, target and output [example, token], and `barred`, which marks
            the target's tokens that belong to the barred slot.
    """
    target, output = decoded["target"], decoded["output"]
    verbs = VOCABULARY.encode(map(str.upper, VERBS))
    differs = (output != target) & (target != PAD)
    swapped_verb = decoded["barred"] & np.isin(target, verbs) & np.isin(output, verbs)
    only_the_verb = (swapped_verb | ~differs).all(1)
    errors = np.flatnonzero(differs.any(1))
    examples = [
        {
            "command": VOCABULARY.decode(decoded["source"][index]),
            "expected": VOCABULARY.decode(target[index]),
            "output": VOCABULARY.decode(output[index]),
            "kind": "wrong verb in the barred slot" if only_the_verb[index] else "other",
        }
        for index in errors[:_EXAMPLES_KEPT]
    ]
    return (float(only_the_verb[errors].mean()) if len(errors) else math.nan), examples
