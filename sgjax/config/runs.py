"""A run, its result, and what a family declares of its runs."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sgjax.config.inputs import Fingerprint, Input
from sgjax.config.provenance import Provenance
from sgjax.config.settings import Settings

PRESETS = ("smoke", "quick", "paper")

Row = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Run:
    """One point of the grid.

    Attributes:
        id: Only a file name. The store matches runs by `identity.key`.
        inputs: By kind, the files and the user's code that it is computed from.
    """

    id: str
    settings: Settings
    provenance: Sequence[Provenance] = dataclasses.field(default=(), compare=False)
    inputs: Mapping[str, Fingerprint] = dataclasses.field(default_factory=dict, compare=False)


@dataclasses.dataclass(frozen=True)
class Result:
    """What a finished run leaves behind. All of it must be plain JSON values.

    Attributes:
        metrics: Its columns of results.csv.
        tables: Its rows of other tables, each of which becomes `<name>.csv`.
        status: "done" or "diverged".
        notes: Stored with the record but not tabulated, such as where the weights lie.
        arrays: Nested lists by name, each [evaluation, ...]. They are stored beside the record.
    """

    run: Run
    metrics: Row
    tables: Mapping[str, Sequence[Row]] = dataclasses.field(default_factory=dict)
    status: str = "done"
    notes: Row = dataclasses.field(default_factory=dict)
    arrays: Row = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FamilySpec:
    """All that is needed to list a family's runs and to find them in a store.

    Attributes:
        name: Names the default directory.
        settings: The Settings subclass.
        preset: Maps a preset's name and the settings chosen so far to values for the others,
            by field name. A list is swept, and the preset is asked again for each of its values.
        revision: Raising it renews every run. `Settings.patch` renews only some.
        inputs: What its runs read beyond their settings, such as files.
    """

    name: str
    settings: type[Settings]
    preset: Callable[[str, Any], Mapping[str, Any]]
    revision: int = 1
    inputs: Sequence[Input] = ()
