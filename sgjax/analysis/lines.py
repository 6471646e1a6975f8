"""Names conditions, and splits runs into lines, so that unlike conditions are never averaged."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from sgjax.analysis.conditions import Condition, chosen_settings, conditions_of
from sgjax.store.tables import SWEEP, Tables

_MODEL = ("model",)


class Line(NamedTuple):
    label: str
    runs: pd.DataFrame


def split_lines(tables: Tables, *along: str, first: Sequence[str] = _MODEL) -> list[Line]:
    """Splits the runs into one line for each combination of chosen settings other than `along`.

    Args:
        first: The settings that every label starts with, by their values alone.
    """
    named, groups = _grouped(tables, along, first)
    lines = []
    for values, members in sorted(groups.items(), key=lambda item: list(map(_rank, item[0]))):
        phrases = [
            show_value(value) if name in (*first, SWEEP) else f"{name}={show_value(value)}"
            for name, value in zip(named, values, strict=True)
            if not (name in tables.hyperparameters and all(c.values[name] is None for c in members))
        ]
        rows = sorted(row for condition in members for row in condition.rows)
        lines.append(Line(", ".join(phrases), tables.results.loc[rows]))
    return lines


def naming(tables: Tables, *along: str, first: Sequence[str] = _MODEL) -> list[str]:
    """The settings that those lines are named by. Without `along`, they tell all rows apart."""
    return _grouped(tables, along, first)[0]


def show_value(value: Any) -> str:
    if pd.isna(value):
        return "auto"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _grouped(
    tables: Tables, along: Sequence[str], first: Sequence[str]
) -> tuple[list[str], dict[tuple, list[Condition]]]:
    """Groups conditions by their chosen settings, and by any other needed to keep lines apart."""
    conditions = conditions_of(tables)
    varying = [name for name in tables.varying() if name not in along]
    chosen = [name for name in chosen_settings(tables) if name not in (*along, *first)]
    # How a model is trained says less than what it is trained on.
    chosen.sort(key=lambda name: name in tables.hyperparameters)
    versions = [name for name in tables.versions if name in varying]
    named = [*first, *chosen, *versions]
    by_recipe = set(chosen)
    while True:
        groups = _by_values(conditions, named, by_recipe)
        clashes = {
            name
            for members in groups.values()
            for name in _clashes(tables, members, along, varying)
        }
        if SWEEP in clashes:
            clashes = {SWEEP}
        clashes -= {name for name in clashes if clashes & {*tables.derived.get(name, ())} - {name}}
        if not clashes:
            return named, groups
        named += [name for name in varying if name in clashes and name not in named]
        by_recipe -= clashes


def _by_values(
    conditions: Iterable[Condition], named: Sequence[str], by_recipe: Collection[str]
) -> dict[tuple, list[Condition]]:
    """Groups conditions by `named`. One of `by_recipe` may vary where it follows the preset."""
    asked: dict[tuple, list[Condition]] = {}
    for condition in conditions:
        key = (
            () if n in by_recipe and condition.follows(n) else (condition.values[n],) for n in named
        )
        asked.setdefault(tuple(key), []).append(condition)
    groups: dict[tuple, list[Condition]] = {}
    for members in asked.values():
        unequal = _unequal(members, named)
        values = tuple(None if name in unequal else members[0].values[name] for name in named)
        groups.setdefault(values, []).extend(members)
    return groups


def _clashes(
    tables: Tables,
    members: Sequence[Condition],
    along: Sequence[str],
    varying: Sequence[str],
) -> set[str]:
    """The settings in which a line's conditions differ, and that `along` cannot account for."""
    presets = [condition.presets for condition in members]
    if not set.intersection(*presets):
        return _unequal(members, varying)
    sources: Mapping[str, Sequence[str]] = {**tables.derived, SWEEP: ()}
    fixed = [name for name in varying if name in sources and not {*sources[name]} & {*along}]
    points: dict[tuple, list[Condition]] = {}
    for condition in members:
        points.setdefault(tuple(condition.values[name] for name in along), []).append(condition)
    return _unequal(members, fixed).union(*(_unequal(same, varying) for same in points.values()))


def _unequal(conditions: Sequence[Condition], names: Iterable[str]) -> set[str]:
    first, *others = conditions
    return {name for name in names if any(c.values[name] != first.values[name] for c in others)}


def _rank(value: Any) -> tuple[bool, bool, Any]:
    return value is None, isinstance(value, str), 0 if value is None else value


def in_words(name: str) -> str:
    """A column as the label of an axis."""
    words = name.removeprefix("generator.").replace("_", " ").split() or [name]
    words = [word.upper() if word in ("id", "ood") else word for word in words]
    text = " ".join(words)
    return text[0].upper() + text[1:]
