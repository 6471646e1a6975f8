"""What a run is: its family, its revision, all its resolved settings, and its inputs."""

import functools
import math
from collections.abc import Mapping
from typing import Any, TypedDict

from sgjax.config.inputs import Fingerprint, digest
from sgjax.config.runs import FamilySpec, Run
from sgjax.config.settings import Settings, specs


class Identity(TypedDict):
    revision: int
    patch: int
    settings: dict[str, Any]
    inputs: dict[str, Fingerprint]


def identity_of(
    family: FamilySpec, settings: Settings, inputs: Mapping[str, Fingerprint] | None = None
) -> Identity:
    return Identity(
        revision=family.revision,
        patch=settings.patch(),
        settings={name: getattr(settings, name) for name in specs(type(settings))},
        inputs=dict(inputs or {}),
    )


def key(family: FamilySpec, run: Identity, kind: type[Settings] | None = None) -> str:
    """Equal for two runs that have the same scores, and that are one row of the results."""
    inputs = {name: known["scoring"] for name, known in run["inputs"].items()}
    values = _keyed(kind or family.settings, run["settings"], False)
    return digest([family.name, run["revision"], run["patch"], values, inputs], "r")


def training_key(family: FamilySpec, run: Identity) -> str:
    """Equal for two runs that have the same weights."""
    parts = [known["training"] for known in run["inputs"].values()]
    values = training_settings(family.settings, run["settings"])
    return digest([run["revision"], run["patch"], values, sorted(filter(None, parts))])


def training_settings(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a run's stored settings that decide its weights."""
    return _keyed(kind, values, True)


def new_run(family: FamilySpec, settings: Settings) -> Run:
    """Under the id that it gets where no store has another for it."""
    return Run(key(family, identity_of(family, settings), type(settings)), settings)


def _keyed(kind: Any, values: Mapping[str, Any], training: bool) -> dict[str, Any]:
    """The values as a record gives them back, and 0 as 0.0 where a real number is declared."""
    left_out, real = _roles(kind, training)
    keyed = {name: value for name, value in values.items() if name not in left_out}
    for name in real & keyed.keys():
        if isinstance(value := keyed[name], int | float):
            keyed[name] = float(value) if math.isfinite(value) else None
    return keyed


@functools.cache
def _roles(kind: Any, training: bool) -> tuple[set[str], set[str]]:
    declared = specs(kind).values()
    left_out = {s.name for s in declared if s.hashed_as or s.incidental or (training and s.scoring)}
    return left_out, {spec.name for spec in declared if spec.kind is float}
