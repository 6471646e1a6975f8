"""From swept values and a preset to runs, their ids and their cohorts."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sgjax.engine.experiment import PRESETS, Experiment, Run
from sgjax.engine.settings import Settings, Spec, specs, static_part
from sgjax.engine.values import MAX_RUNS, parse_values
from sgjax.errors import UsageError, did_you_mean


def expand(experiment: Experiment, preset: str, given: Mapping[str, Any]) -> list[Run]:
    """Every distinct run of the grid. `given` is keyed by flag name, and overrides the preset."""
    if preset not in PRESETS:
        raise UsageError(
            f"--preset={preset} is unknown.{did_you_mean(str(preset), PRESETS)} "
            f"Choose from: {', '.join(PRESETS)}."
        )
    axes = _axes(experiment, given)
    _check_size(math.prod(map(len, axes.values())))
    runs: dict[str, Run] = {}
    for values in itertools.product(*axes.values()):
        point: dict[str, Any] = {}
        for (name, key), value in zip(axes, values, strict=True):
            point[name] = (*point.get(name, ()), (key, value)) if key else value
        for settings in _complete(experiment, preset, point):
            run = Run(run_id(experiment, settings), settings)
            runs.setdefault(run.id, run)
            _check_size(len(runs))
    experiment.settings.check_command(given, [run.settings for run in runs.values()])
    return list(runs.values())


def _axes(experiment: Experiment, given: Mapping[str, Any]) -> dict[tuple[str, str], list[Any]]:
    """The values of each flag, by its setting's name and, under a prefix, its own."""
    declared = [spec for spec in specs(experiment.settings).values() if not spec.derived]
    axes, unknown = {}, set(given)
    for spec in declared:
        if spec.prefix:
            for flag in sorted(flag for flag in given if flag.startswith(spec.prefix)):
                text = Spec(flag, str, "", "", flag)  # `resolved` knows its real type.
                axes[spec.name, flag.removeprefix(spec.prefix) or flag] = parse_values(
                    text, given[flag]
                )
                unknown.remove(flag)
        elif spec.flag in given:
            axes[spec.name, ""] = parse_values(spec, given[spec.flag])
            unknown.remove(spec.flag)
    for flag in sorted(unknown):
        hint = did_you_mean(flag, [spec.flag for spec in declared if not spec.prefix])
        raise UsageError(
            f"{flag} is not a setting of the {experiment.name} family."
            f"{hint or ' Its launcher lists them as Settings under --help.'}"
        )
    return axes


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
        if (value := getattr(settings, spec.name)) != spec.default_among(vars(settings))
        and not spec.hashed_as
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
