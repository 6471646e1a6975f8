"""Writes the tables, figures and report of a sweep, of some of its runs, or of several sweeps."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from sgjax import families, files
from sgjax.analysis.narrowing import narrowed
from sgjax.analysis.report import Report, write_report
from sgjax.commands.general_family import general_family
from sgjax.commands.report_state import ReportFlags, ReportState
from sgjax.errors import UsageError
from sgjax.families import Family
from sgjax.store.directory import Store
from sgjax.store.tables import Tables, overlay
from sgjax.store.tabulate import read_tables

_OVERLAY_MARK = ".sgjax-overlay"


def publish(
    family: Family,
    tables: Tables,
    directory: epath.Path,
    flags: ReportFlags,
    searched: ReportState | None = None,
) -> Report:
    """Writes a sweep's tables and report, keeping what earlier commands asked for and found."""
    searched = searched or ReportState()
    memory = ReportState.read(directory).forgetting(flags.forget) | searched
    place = directory / family.report_folder
    tables.write(place)
    report = _report(family, tables, place, flags, memory, list(searched.search))
    (memory | ReportState(flags.options)).write(directory)
    return report


def _report(
    family: Family,
    tables: Tables,
    directory: epath.Path,
    flags: ReportFlags,
    memory: ReportState,
    fresh: Sequence[str] = (),
) -> Report:
    extras, warnings = memory.extras(flags, tables, family.headline)
    tables = dataclasses.replace(tables, warnings=[*tables.warnings, *warnings])
    own = [name for name in tables.metrics if name not in tables.measured]
    sections = family.present(dataclasses.replace(tables, metrics=own))
    last = memory.sections(tables, fresh)
    return write_report(directory, family.title, tables, family.headline, sections, extras, last)


def family_of(stores: Sequence[Store], family: Family | None = None) -> Family:
    """The one family that all these sweeps are of. A user's that is not given has a stand-in."""
    if not stores:
        raise UsageError("No sweep was given. Name its directory.")
    names = {store.finished_family(): store for store in stores}
    for name, store in names.items():
        if family and name != family.name:
            raise UsageError(
                f"{store.directory} holds the family {name}, not {family.name}. Pass that one."
            )
    if len(names) > 1:
        raise UsageError(f"The families {' and '.join(sorted(names))} differ. Give sweeps of one.")
    (name,) = names
    if family or name in families.BUILT_IN:
        return family or families.load(name)
    return general_family(name, [record for store in stores for record in store.records()])


def tables_of(
    directory: epath.PathLike, family: Family | None, where: str | Mapping[str, Any] | None
) -> Tables:
    store = Store(directory)
    tables = read_tables(store, family_of([store], family).settings)
    return narrowed(tables, where) if where else tables


def redraw(
    directories: Sequence[epath.PathLike],
    out: epath.PathLike | None,
    flags: ReportFlags,
    family: Family | None = None,
    where: str | Mapping[str, Any] | None = None,
) -> Report:
    stores = {store.directory: store for store in map(Store, directories)}
    family = family_of(list(stores.values()), family)
    sweeps = {path: read_tables(store, family.settings) for path, store in stores.items()}
    if len(sweeps) == 1 and not where and (out is None or files.as_path(out) in sweeps):
        ((directory, tables),) = sweeps.items()
        flags.extras.check(tables)
        return publish(family, tables, directory, flags)
    names_differ = len({path.name for path in sweeps}) == len(sweeps)
    tables = overlay({path.name if names_differ else str(path): t for path, t in sweeps.items()})
    tables = narrowed(tables, where) if where else tables
    flags.extras.check(tables)
    directory = files.as_path(out or "runs/overlay")
    taken = directory.exists() and (not directory.is_dir() or files.visible_entries(directory))
    if taken and not (directory / _OVERLAY_MARK).exists():
        raise UsageError(
            f"--out={directory} holds something else. Choose a new or empty directory."
        )
    files.write_atomically(directory / _OVERLAY_MARK, "")
    tables.write(directory)
    # Some of the runs are drawn by their sweep's metric and level. The rest needs them all.
    earlier = ReportState.read(next(iter(sweeps))).forgetting(flags.forget).options
    memory = ReportState({name: earlier[name] for name in earlier.keys() & {"metric", "level"}})
    return _report(family, tables, directory, flags, memory)
