"""From swept values and a preset to runs, their ids and their cohorts."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sgjax.engine.experiment import PRESETS, Experiment, Run
from sgjax.engine.settings import Settings, specs, static_part
from sgjax.engine.values import MAX_RUNS, parse_values
from sgjax.errors import UsageError, did_you_mean


def expand(experiment: Experiment, preset: str, given: Mapping[str, Any]) -> list[Run]:
    """Every distinct run of the grid. `given` is keyed by flag name, and overrides the preset."""
    if preset not in PRESETS:
        raise UsageError(
            f"--preset={preset} is unknown.{did_you_mean(str(preset), PRESETS)} "
            f"Choose from: {', '.join(PRESETS)}."
        )
    by_flag = {spec.flag: spec for spec in specs(experiment.settings).values()}
    for flag in given.keys() - by_flag.keys():
        raise UsageError(
            f"{flag} is not a setting of the {experiment.name} family."
            f"{did_you_mean(flag, by_flag) or ' Its launcher lists them under --help.'}"
        )
    axes = {s.name: parse_values(s, given[flag]) for flag, s in by_flag.items() if flag in given}
    _check_size(math.prod(map(len, axes.values())))
    runs: dict[str, Run] = {}
    for values in itertools.product(*axes.values()):
        for settings in _complete(experiment, preset, dict(zip(axes, values, strict=True))):
            run = Run(run_id(experiment, settings), settings)
            runs[run.id] = run
            _check_size(len(runs))
    return list(runs.values())


def _complete(experiment: Experiment, preset: str, point: dict[str, Any]) -> Iterator[Settings]:
    """Fills a point in from the preset, one axis at a time, since values depend on earlier ones."""
    proposed = experiment.preset(preset, experiment.settings(**point))
    missing = {name: value for name, value in proposed.items() if name not in point}
    axis = next((name for name, value in missing.items() if isinstance(value, list)), None)
    if axis is None:
        yield experiment.settings(**point, **missing).resolved()
        return
    for value in missing[axis]:
        yield from _complete(experiment, preset, {**point, axis: value})


def _check_size(count: int) -> None:
    if count > MAX_RUNS:
        raise UsageError(
            f"The grid has {count:,} runs or more, and one command takes at most {MAX_RUNS:,}. "
            "Sweep fewer values: every comma-separated list multiplies the grid."
        )


def run_id(experiment: Experiment, settings: Settings) -> str:
    """Hashes only what differs from the defaults, so that adding a setting renames no run."""
    changed = {
        spec.name: value if value is None else spec.kind(value)
        for spec in specs(type(settings)).values()
        if (value := getattr(settings, spec.name)) != spec.default
    }
    identity = json.dumps([experiment.name, experiment.revision, changed], sort_keys=True)
    # The letter keeps a spreadsheet from reading an id such as 12e45678 as a number.
    return "r" + hashlib.sha256(identity.encode()).hexdigest()[:15]


def cohorts(runs: Iterable[Run]) -> dict[Settings, list[Run]]:
    """Groups the runs that one compiled program can train, by their static settings."""
    groups: dict[Settings, list[Run]] = {}
    for run in runs:
        groups.setdefault(static_part(run.settings), []).append(run)
    return groups
