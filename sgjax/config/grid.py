"""From swept values and a preset to runs and their cohorts."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sgjax.config import knobs
from sgjax.config.identity import new_run
from sgjax.config.provenance import Provenance
from sgjax.config.runs import PRESETS, FamilySpec, Run
from sgjax.config.settings import Settings, spec_of_column, specs, static_part
from sgjax.config.values import MAX_RUNS, parse_values
from sgjax.errors import UsageError, did_you_mean, shown

Point = Mapping[str, Any]  # One value for each of some settings, by the names of their columns.

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_THOUSANDS_COMMA = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


def expand(
    family: FamilySpec,
    preset: str,
    given: Mapping[str, Any],
    points: Sequence[Point] = ({},),
    tuned: Mapping[str, Point] | None = None,
) -> list[Run]:
    """Every distinct run: each of the `points` times the product of the `given` flags.

    Args:
        tuned: By model, values that take the place of the preset's.
    """
    if preset not in PRESETS:
        raise UsageError(
            f"--preset={preset} is unknown.{did_you_mean(str(preset), PRESETS)} "
            f"Choose from: {', '.join(PRESETS)}."
        )
    shared = axes(family, given, points)
    grids = [_beside(shared, _point_axes(family, point, given)) for point in points]
    _check_size(sum(math.prod(map(len, grid.values())) for grid in grids))
    runs: dict[str, Run] = {}
    for grid in grids:
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            for settings, origin in _complete(family, preset, point, {}, tuned):
                name = new_run(family, settings).id
                known = runs[name].provenance if name in runs else ()
                if origin not in known:
                    first = runs[name].settings if known else settings
                    runs[name] = Run(name, first, (*known, origin))
                _check_size(len(runs))
    asked = {name: value for point in (*points, given) for name, value in point.items()}
    family.settings.check_command(asked, [run.settings for run in runs.values()])
    return list(runs.values())


def axes(
    family: FamilySpec, given: Mapping[str, Any], beside: Sequence[Point] = ()
) -> dict[str, list[Any]]:
    """The values of each flag, by the name of its column, in the order of the declarations.

    Args:
        beside: More values of the command, which may name the model or generator of a knob.
    """
    declared = [spec for spec in specs(family.settings).values() if not spec.derived]
    found = {}
    unknown = set(given)
    for spec in declared:
        if spec.prefix:
            for flag in sorted(flag for flag in given if flag.startswith(spec.prefix)):
                found[flag] = knobs.listed(
                    flag, given[flag], _knobs(family, flag, [given, *beside])
                )
                unknown.remove(flag)
        elif spec.flag in given:
            found[spec.name] = parse_values(spec, given[spec.flag])
            unknown.remove(spec.flag)
    if unknown:
        hint = did_you_mean(min(unknown), [spec.flag for spec in declared if not spec.prefix])
        raise UsageError(
            f"{shown(min(unknown))} is not a setting of the {family.name} family."
            f"{hint or ' Its launcher lists them as Settings under --help.'}"
        )
    return found


def _knobs(family: FamilySpec, flag: str, points: Sequence[Point]) -> list[knobs.Knob]:
    """What `--<owner>.<name>` sets in each of the owners that the points name."""
    owner, _, name = flag.partition(".")
    if not (name and (spec := specs(family.settings).get(owner))):
        return []
    named = (parse_values(spec, point[owner]) for point in points if owner in point)
    owners = filter(None, dict.fromkeys(itertools.chain(*named)))
    declared = (family.settings.knobs_of(owner, text) for text in owners)
    return [found[name] for found in declared if name in found]


def _point_axes(family: FamilySpec, point: Point, given: Point) -> dict[str, list[Any]]:
    """Only seeds may be a list, so in any other number a comma is a spreadsheet's decimal sign."""
    declared = specs(family.settings)
    cells = {}
    by_heading = {key.lower(): s for s in declared.values() for key in (s.name, s.flag)}
    for name, cell in point.items():
        spec = declared.get(name) or by_heading.get("_".join(name.lower().split()))
        if isinstance(cell, str) and _DECIMAL_COMMA.fullmatch(text := cell.strip()):
            of_knobs = (knob.kinds for knob in _knobs(family, name, [point, given]))
            kinds = {spec.kind} if spec else set(itertools.chain(*of_knobs))
            if kinds & {int, float} and spec is not declared["seed"]:
                may_be_decimal = float in kinds or text.endswith(",0")
                if _THOUSANDS_COMMA.fullmatch(text) or not may_be_decimal:
                    raise UsageError(
                        f"A point has {name}={text}, whose comma may mark decimals, thousands or "
                        "several values. Write one value, as 2000 or 2.5."
                    )
                cell = text.replace(",", ".")
        if (flag := spec.flag if spec else name) in cells:
            raise UsageError(f"A point gives {flag} under two names. Keep one.")
        cells[flag] = cell
    found = axes(family, cells, [given])
    for name, values in found.items():
        if len(values) > 1 and name != "seed":
            raise UsageError(
                f"A point has several values of {name}: {', '.join(map(str, values[:3]))}. Give "
                "each value a point of its own, and write numbers without separators."
            )
    return found


def _beside(shared: Mapping[str, list], listed: Mapping[str, list]) -> dict[str, list[Any]]:
    if both := shared.keys() & listed.keys():
        raise UsageError(f"{min(both)} is both a flag and in --points. Give it in one place.")
    return {**listed, **shared}


def _complete(
    family: FamilySpec,
    preset: str,
    given: Point,
    swept: Point,
    tuned: Mapping[str, Point] | None,
) -> Iterator[tuple[Settings, Provenance]]:
    """Fills a point in from the preset, one axis at a time, since values depend on earlier ones."""
    kind = family.settings
    chosen = {**given, **swept}
    fields = _fields(kind, chosen)
    proposed = family.preset(preset, partial := kind(**fields))
    missing = {name: value for name, value in proposed.items() if name not in fields}
    axis = next((name for name, value in missing.items() if isinstance(value, list)), None)
    if axis is not None:
        for value in missing[axis]:
            yield from _complete(family, preset, given, {**swept, axis: value}, tuned)
        return
    if implied := kind.implied(fields):
        fields |= implied
        proposed = family.preset(preset, kind(**fields))
    model = fields.get("model", proposed.get("model", partial.model))
    if replaced := (tuned or {}).get(model):
        fields = _fields(kind, {**chosen, **replaced})
        fields |= kind.implied(fields)
        proposed = family.preset(preset, kind(**fields))
    recipe = {**{name: spec.default for name, spec in specs(kind).items()}, **proposed}
    # A flag that only says what to look at is no part of how a condition was chosen.
    observing = {name for name, spec in specs(kind).items() if spec.incidental}
    given = {name: value for name, value in given.items() if name not in observing}
    usual = sorted(name for name in given.keys() & recipe.keys() if given[name] == recipe[name])
    origin = Provenance(
        f"{preset}, tuned" if tuned else preset,
        _stored(given),
        _stored(swept),
        [name for name in usual if name != "seed"],
    )
    yield kind(**{**proposed, **fields}).resolved(), origin


def _fields(kind: type[Settings], point: Point) -> dict[str, Any]:
    """The columns of one prefix become the pairs of its setting."""
    fields: dict[str, Any] = {}
    for column, value in point.items():
        spec = spec_of_column(kind, column)
        if spec and spec.prefix and column != spec.name:
            pair = (column.removeprefix(spec.prefix) or column, value)
            fields[spec.name] = (*fields.get(spec.name, ()), pair)
        else:
            fields[column] = value
    return fields


def _stored(point: Point) -> dict[str, Any]:
    """As it will be when a record is read again."""
    return json.loads(json.dumps({name: point[name] for name in sorted(point.keys() - {"seed"})}))


def _check_size(count: int) -> None:
    if count > MAX_RUNS:
        raise UsageError(
            f"The grid has {count:,} runs or more, and one command takes at most {MAX_RUNS:,}. "
            "Sweep fewer values: every comma-separated list multiplies the grid."
        )


def check_effects(runs: Sequence[Run]) -> None:
    """Refuses a given value that applies to none of the runs, such as a kernel size for an LSTM."""
    for spec in specs(type(runs[0].settings)).values():
        if not spec.conditional:
            continue
        kept = {getattr(run.settings, spec.name) for run in runs}
        for run in runs:
            for origin in run.provenance:
                value = origin.given.get(spec.name)
                if value is not None and value not in kept:
                    raise UsageError(
                        f"--{spec.flag}={value} would do nothing with --model={run.settings.model} "
                        f"and the other flags. Leave it out. Its help says: {spec.help}"
                    )


def cohorts(runs: Iterable[Run]) -> dict[Settings, list[Run]]:
    """Groups the runs by their static settings. `engine.padding` may cut a group by shape."""
    groups: dict[Settings, list[Run]] = {}
    for run in runs:
        groups.setdefault(static_part(run.settings), []).append(run)
    return groups
