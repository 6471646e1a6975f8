"""What a model says when it is wrong, from greedy outputs on a fixed sample of the test set."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from sgjax.config.runs import Row
from sgjax.data.vocabulary import PAD
from sgjax.families.entropy.grammar import Language

SAMPLE_SIZE = 512
_EXAMPLES_KEPT = 5


def sample(size: int) -> np.ndarray:
    """Picks distinct test rows. A stride near the golden section spreads them evenly."""
    strides = itertools.count(math.ceil(size * (math.sqrt(5) - 1) / 2))
    return np.arange(SAMPLE_SIZE) * next(s for s in strides if math.gcd(s, size) == 1) % size


def classify(decoded: dict[str, np.ndarray], language: Language) -> tuple[float, Sequence[Row]]:
    """Returns the share of errors that are only a wrong verb in the barred slot, and examples.

    Args:
        decoded: The arrays source, target and output [example, token], and `barred`, which marks
            the target's tokens that belong to the barred slot.
    """
    target = decoded["target"]
    output = decoded["output"]
    vocabulary = language.vocabulary
    verbs = vocabulary.encode(map(str.upper, language.verbs))
    differs = (output != target) & (target != PAD)
    swapped_verb = decoded["barred"] & np.isin(target, verbs) & np.isin(output, verbs)
    only_the_verb = (swapped_verb | ~differs).all(1)
    errors = np.flatnonzero(differs.any(1))
    examples = [
        {
            "input": vocabulary.decode(decoded["source"][index]),
            "expected": vocabulary.decode(target[index]),
            "output": vocabulary.decode(output[index]),
            "kind": "wrong verb in the barred slot" if only_the_verb[index] else "other",
        }
        for index in errors[:_EXAMPLES_KEPT]
    ]
    return (float(only_the_verb[errors].mean()) if len(errors) else math.nan), examples
