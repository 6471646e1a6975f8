"""The flags that turn a sweep into a search."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from sgjax.config.values import MAX_RUNS, parse_flag, parse_list
from sgjax.errors import UsageError, shown
from sgjax.search.placement import Width

FLAG_HELP = {
    "find": "Search for the value of this numeric setting at which --metric crosses --level.",
    "between": "LOW,HIGH: where to search. By default the range of the setting's values.",
    "within": "Add runs until the 95% interval has this half-width, as 0.1 or 10%. Without "
    "--find, seeds are added until the bound of each condition, or of each difference from "
    "--baseline, reaches no further from its mean.",
    "max_runs": "The most runs that --find or --within may add. By default 200.",
    "tune": "Hyperparameters to choose for each model first, by --select_by, as a,b.",
    "trials": "The most combinations that --tune tries for each model. By default 16.",
}
_NEEDS = {"between": "find", "find": "within", "max_runs": "within", "trials": "tune"}


@dataclasses.dataclass(frozen=True)
class Goal:
    find: str | None = None
    between: tuple[float, float] | None = None
    within: Width | None = None
    max_runs: int = 200
    tune: tuple[str, ...] = ()
    trials: int = 16

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in given.items() if value is not None}
        for name in sorted(given.keys() & _NEEDS.keys()):
            if _NEEDS[name] not in given:
                raise UsageError(f"--{name} needs --{_NEEDS[name]}. {FLAG_HELP[_NEEDS[name]]}")
        parsers = {
            "find": lambda text: str(text).strip(),
            "between": _range,
            "within": _width,
            "max_runs": lambda text: parse_flag("max_runs", int, text, minimum=1, maximum=MAX_RUNS),
            "tune": _names,
            "trials": lambda text: parse_flag("trials", int, text, minimum=2, maximum=1000),
        }
        return cls(**{name: parsers[name](value) for name, value in given.items()})


def _range(given: Any) -> tuple[float, float]:
    ends = parse_list("between", float, given)
    written = ",".join(f"{end:g}" for end in ends)
    if len(ends) != 2:
        raise UsageError(f"--between={shown(written)} is not two different ends. Write LOW,HIGH.")
    if ends[0] > ends[1]:
        raise UsageError(f"--between={written} is reversed. Write {ends[1]:g},{ends[0]:g}.")
    return ends[0], ends[1]


def _width(given: Any) -> Width:
    text = str(given).strip()
    amount = parse_flag("within", float, text.removesuffix("%"), above=0)
    return Width(amount / 100, True) if text.endswith("%") else Width(amount)


def _names(given: Any) -> tuple[str, ...]:
    names = parse_flag("tune", tuple, given)
    if not names:
        raise UsageError("--tune is empty. Name hyperparameters, as --tune=learning_rate,dropout.")
    return names
