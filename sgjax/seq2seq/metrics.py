"""`--metric`, or a study's `--output_metric`: how a decoded output is scored."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sgjax.config import user_code
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.seq2seq.logical_forms import same_logical_form

EXACT = "exact_match"
TOKENS = "token_accuracy"
ACCURACY = "accuracy"  # The score that a metric gives, or the main one of several.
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


def check(flag: str, metric: str) -> None:
    if not is_users(metric) and metric not in BUILT_IN:
        other = "sweep_metric" if flag == "metric" else "metric"
        raise UsageError(
            f"--{flag}={shown(metric)} is unknown.{did_you_mean(metric, BUILT_IN)} Choose from: "
            f"{', '.join(BUILT_IN)}, or give module:function. A column of the results is named "
            f"by --{other}."
        )


def reads_example(metric: str) -> bool:
    return is_users(metric) and "example" in _arguments(user_code.load("metric", metric))


def _arguments(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # Some functions of C modules have no signature.
        return []


def scores(
    metric: str,
    outputs: Iterable[str],
    targets: Sequence[str],
    examples: Sequence[Mapping[str, Any]] | None = None,
) -> np.ndarray:
    """[output]. `examples` are needed only if the metric names `example`."""
    score: Any = BUILT_IN.get(metric) or user_code.load("metric", metric)
    arguments = _arguments(score) if is_users(metric) else []
    sides = [name for name in arguments if name != "example"][:2]
    found = []
    with user_code.wrap_user_errors("metric", metric, "fails"):
        for row, (output, target) in enumerate(zip(outputs, targets, strict=True)):
            if "example" in arguments:
                assert examples is not None
                texts = dict(zip(sides, (output, target), strict=False))
                value = score(**texts, example=examples[row])
            else:
                value = score(output, target)
            if not (isinstance(value, int | float | np.number | np.bool) and 0 <= value <= 1):
                raise UsageError(
                    f"--metric={metric} gives {shown(repr(value))} for the output "
                    f"{shown(repr(output))}. Return a boolean or a number from 0 to 1."
                )
            found.append(value)
    return np.array(found, float)
