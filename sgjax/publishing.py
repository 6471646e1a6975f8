"""Writes the tables, figures and report of a sweep, of some of its runs, or of several sweeps."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from sgjax import families, files
from sgjax.analysis.comparisons import Extras
from sgjax.analysis.narrowing import narrowed
from sgjax.analysis.report import Report, write_report
from sgjax.analysis.section import Section
from sgjax.engine.settings import Spec
from sgjax.engine.store import Store
from sgjax.engine.tabulate import read_tables
from sgjax.engine.values import parse_value
from sgjax.errors import UsageError
from sgjax.families import Family
from sgjax.tables import Tables, overlay

_OVERLAY_MARK = ".sgjax-overlay"


def parse_extras(given: Mapping[str, Any]) -> Extras:
    extras = Extras(**{name: value for name, value in given.items() if value is not None})
    return dataclasses.replace(
        extras, level=parse_value(Spec("level", float, 0, "", "level"), extras.level)
    )


def publish(
    family: Family,
    tables: Tables,
    directory: epath.Path,
    extras: Extras,
    more: Sequence[Section] = (),
) -> Report:
    tables.write(directory)
    sections = family.present(tables)
    return write_report(directory, family.title, tables, family.headline, sections, extras, more)


def family_of(stores: Sequence[Store], family: Family | None = None) -> Family:
    """The one family that all these sweeps are of."""

    def candidates() -> Iterator[Family]:
        yield from [family] if family else map(families.load, families.BUILT_IN)

    if not stores:
        raise UsageError("No sweep was given. Name its directory.")
    names = {store.finished_family(candidates()) for store in stores}
    if family and names != {family.name}:
        other = next(
            store for store in stores if store.finished_family(candidates()) != family.name
        )
        raise UsageError(
            f"{other.directory} holds the family {other.finished_family()}, not {family.name}. "
            "Pass that one."
        )
    if len(names) > 1:
        raise UsageError(f"The families {' and '.join(sorted(names))} differ. Give sweeps of one.")
    return family or families.load(names.pop())


def redraw(
    directories: Sequence[epath.PathLike],
    out: epath.PathLike | None,
    extras: Extras,
    family: Family | None = None,
    where: str | Mapping[str, Any] | None = None,
) -> Report:
    stores = {store.directory: store for store in map(Store, directories)}
    family = family_of(list(stores.values()), family)
    sweeps = {path: read_tables(store, family.settings) for path, store in stores.items()}
    if len(sweeps) == 1 and not where and (out is None or files.as_path(out) in sweeps):
        ((directory, tables),) = sweeps.items()
        extras.check(tables)
        return publish(family, tables, directory, extras)
    names_differ = len({path.name for path in sweeps}) == len(sweeps)
    tables = overlay({path.name if names_differ else str(path): t for path, t in sweeps.items()})
    tables = narrowed(tables, where) if where else tables
    extras.check(tables)
    directory = files.as_path(out or "runs/overlay")
    taken = directory.exists() and (not directory.is_dir() or files.visible_entries(directory))
    if taken and not (directory / _OVERLAY_MARK).exists():
        raise UsageError(
            f"--out={directory} holds something else. Choose a new or empty directory."
        )
    files.write_atomically(directory / _OVERLAY_MARK, "")
    return publish(family, tables, directory, extras)
