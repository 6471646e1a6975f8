"""The steps at which a run is evaluated, from `--evaluations` or `--evaluate_at`."""

import functools

import numpy as np

from sgjax.config.values import parse_flag, parse_list
from sgjax.errors import UsageError, shown

MOST_EVALUATIONS = 10_000
_FLAG = "evaluate_at"


@functools.lru_cache(1024)
def evaluation_steps(steps: int, count: int, chosen: tuple[str, ...] = ()) -> tuple[int, ...]:
    """In order, with the last step among them. `chosen` takes the place of `count` even ones."""
    if not chosen:
        count = min(steps, count)
        return tuple(steps * (index + 1) // count for index in range(count))
    found = {step for part in chosen for step in _steps_of(part, steps) if step < steps}
    if len(found) > MOST_EVALUATIONS:
        raise _too_many(",".join(chosen))
    return (*sorted(found), steps)


def _steps_of(part: str, steps: int) -> list[int]:
    spacing, has_number, number = part.partition(":")
    if not has_number and part[:1].isdigit():
        return parse_list(_FLAG, int, part, minimum=0)
    if spacing == "every" and number:
        period = parse_flag(_FLAG, int, number, minimum=1)
        if steps // period > MOST_EVALUATIONS:
            raise _too_many(part)
        return list(range(period, steps, period))
    if spacing == "log" and number:
        return _logarithmic(
            parse_flag(_FLAG, int, number, minimum=1, maximum=MOST_EVALUATIONS), steps
        )
    raise UsageError(
        f"--{_FLAG}={shown(part)} names no steps. Give log:40, every:100, or steps such as 0,10."
    )


def _logarithmic(count: int, steps: int) -> list[int]:
    """So many, in equal ratios from 1 to `steps`, but at least a step apart."""
    spaced = np.geomspace(steps, 1, count)[::-1].round().astype(int)
    return np.maximum(spaced, np.arange(1, count + 1)).tolist()


def _too_many(text: str) -> UsageError:
    return UsageError(f"--{_FLAG}={shown(text)} has over {MOST_EVALUATIONS:,} steps. Give fewer.")
