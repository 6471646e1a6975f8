"""`--metric`: how a decoded output is scored against its target."""

import operator
from collections.abc import Callable, Iterable

import numpy as np

from sgjax.config import user_code
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.families.pairs.logical_forms import same_logical_form

EXACT = "exact_match"
TOKENS = "token_accuracy"
OUTPUTS = "outputs"  # The table of all that a user's metric has scored. It stays out of the record.


def token_accuracy(output: str, target: str) -> float:
    """The share of the longer one's places at which both have the same token."""
    written, wanted = output.split(), target.split()
    if not written and not wanted:
        return 1.0
    return sum(map(operator.eq, written, wanted)) / max(len(written), len(wanted))


BUILT_IN: dict[str, Callable[[str, str], float]] = {
    EXACT: operator.eq,
    TOKENS: token_accuracy,
    "logical_form": same_logical_form,
}


def is_users(metric: str) -> bool:
    return ":" in metric


def check(metric: str) -> None:
    if not is_users(metric) and metric not in BUILT_IN:
        raise UsageError(
            f"--metric={shown(metric)} is unknown.{did_you_mean(metric, BUILT_IN)} Choose from: "
            f"{', '.join(BUILT_IN)}, or give module:function. A column of the results is named "
            "by --sweep_metric."
        )


def scores(metric: str, outputs: Iterable[str], targets: Iterable[str]) -> np.ndarray:
    score = BUILT_IN.get(metric) or user_code.load("metric", metric)
    found = []
    with user_code.wrap_user_errors("metric", metric, "fails"):
        for output, target in zip(outputs, targets, strict=True):
            value = score(output, target)
            if not (isinstance(value, int | float | np.number | np.bool) and 0 <= value <= 1):
                raise UsageError(
                    f"--metric={metric} gives {shown(repr(value))} for the output "
                    f"{shown(repr(output))}. Return a boolean or a number from 0 to 1."
                )
            found.append(value)
    return np.array(found, float)
