"""A sweep's conditions, and which of their settings were chosen. Only this reads provenance."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from sgjax.config.provenance import Provenance
from sgjax.store.tables import SWEEP, Tables

_ABSENT = object()


@dataclasses.dataclass(frozen=True, eq=False)
class Condition:
    """The runs that differ only in their seed.

    Attributes:
        values: Of every setting. None stands for auto, or for one that does not apply.
        provenance: Of all its runs.
        rows: Their labels in the results.
    """

    values: Mapping[str, Any]
    provenance: Sequence[Provenance]
    rows: Sequence[int]

    @property
    def chosen(self) -> set[str]:
        return {name for origin in self.provenance for name in origin.chosen}

    @property
    def presets(self) -> set[str]:
        return {origin.preset for origin in self.provenance}

    @property
    def searched(self) -> set[str]:
        """The settings whose values a search picked, once it had seen other runs."""
        return {origin.search for origin in self.provenance if origin.search}

    def follows(self, name: str) -> bool:
        """Whether it has a preset's own value of this setting."""
        return any(name not in origin.overrides for origin in self.provenance)

    def has_recipe(self, preset: str, but: Collection[str]) -> bool:
        """Whether it is as the preset has it, in all but these settings."""
        return any(
            origin.preset == preset and origin.overrides - origin.swept.keys() <= set(but)
            for origin in self.provenance
        )


def conditions_of(tables: Tables) -> list[Condition]:
    """Groups the runs into conditions, in the order of the results."""
    results = tables.results
    names = list(tables.conditions)
    cells = results[names].astype(object).where(results[names].notna(), None)
    rows: dict[tuple, list[int]] = {}
    for row, *values in cells.itertuples(name=None):
        rows.setdefault(tuple(values), []).append(row)
    ids = results.run_id.to_dict()
    found = []
    for key, labels in rows.items():
        every = (origin for row in labels for origin in tables.provenance.get(ids[row], ()))
        provenance = list({repr(origin): origin for origin in every}.values())
        found.append(Condition(dict(zip(names, key, strict=True)), provenance, labels))
    return found


def chosen_settings(tables: Tables) -> list[str]:
    """Returns the settings that vary, and that the user or a preset's list chose for some run."""
    provenance = (
        origin for run in tables.results.run_id for origin in tables.provenance.get(run, ())
    )
    chosen = {name for origin in provenance for name in origin.chosen}
    return [name for name in tables.varying() if name in chosen]


def with_recipe(tables: Tables, preset: str, but: Collection[str]) -> pd.Series:
    """For each run, whether it is as the preset has it, in all but these settings."""
    rows = [
        row
        for condition in conditions_of(tables)
        if condition.has_recipe(preset, but)
        for row in condition.rows
    ]
    return pd.Series(tables.results.index.isin(rows), tables.results.index)


class Contrast:
    """Which conditions are alike in all that was chosen, but for the `compared` settings."""

    def __init__(self, tables: Tables, compared: Collection[str]) -> None:
        self._hyperparameters = set(tables.hyperparameters)
        self.recipe = {*tables.hyperparameters, "evaluations"}
        following = (name for name, sources in tables.derived.items() if {*sources} & {*compared})
        self.free = {*compared, *following}
        self._fixed = set(tables.derived)
        self._across_presets = SWEEP in compared
        self.varying = [name for name in tables.varying() if name not in {*self.free, SWEEP}]

    def differing(self, first: Condition, second: Condition) -> list[str]:
        return [name for name in self.varying if first.values[name] != second.values[name]]

    def asked_alike(self, first: Condition, origin: Provenance, second: Condition) -> bool:
        """Whether the command of `origin` gives `second` when only the compared flags change."""
        if self._fixed.intersection(differing := self.differing(first, second)):
            return False
        for other in second.provenance:
            unequal = (
                name
                for name in differing
                if (name in origin.chosen or name in other.overrides)
                and origin.chosen.get(name, _ABSENT) != other.chosen.get(name, _ABSENT)
                and not self.lacks(name, second, first)
            )
            # Both may have one value, and yet only one of them the recipe that the command asks.
            overridden = other.overrides - self.free - origin.chosen.keys()
            if (
                (other.preset == origin.preset or self._across_presets)
                and not any(unequal)
                and all(self.lacks(name, second, first) for name in overridden)
            ):
                return True
        return False

    def lacks(self, name: str, condition: Condition, other: Condition) -> bool:
        """Whether this is a hyperparameter that its model, unlike the other's, does not have."""
        apart = condition.values["model"] != other.values["model"]
        return apart and name in self._hyperparameters and condition.values[name] is None

    def alike(self, first: Condition, second: Condition) -> bool:
        return any(self.asked_alike(first, origin, second) for origin in first.provenance)

    def always_equal(self, conditions: Sequence[Condition]) -> list[str]:
        """Settings in which no two of these conditions can differ and be alike."""

        def binds(name: str, condition: Condition) -> bool:
            value = condition.values[name]
            return value is not None and all(
                o.chosen.get(name) == value for o in condition.provenance
            )

        return [
            name for name in self.varying if all(binds(name, condition) for condition in conditions)
        ]
