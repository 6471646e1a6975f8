"""Joins sweep directories, perhaps from different machines, into one."""

import logging
from collections.abc import Sequence
from typing import Any

from etils import epath

from sgjax import files, publishing
from sgjax.analysis.comparisons import Extras
from sgjax.analysis.report import Report
from sgjax.engine.records import Record
from sgjax.engine.store import Store
from sgjax.engine.tabulate import read_tables
from sgjax.errors import UsageError
from sgjax.families import Family

# These are written anew, or belong to runs that have not finished.
_NOT_COPIED = (
    *("records", "origins", "figures", "tables", "tensorboard"),
    *("searches", "tuning", "checkpoints/state"),
)

_logger = logging.getLogger(__name__)


def merge(
    directories: Sequence[epath.PathLike], out: epath.PathLike | None, family: Family | None = None
) -> Report:
    """Only `out` changes. It may be new, or a sweep to merge into."""
    if not out:
        raise UsageError("--out is missing. Name a new directory, or a sweep to merge into.")
    target = Store(out)
    sources = list({store.directory: store for store in map(Store, directories)}.values())
    family = publishing.family_of(sources, family)
    target.check_holds(family)
    sources = [store for store in sources if store.directory != target.directory]
    _check_revisions([target, *sources])
    for source in sources:
        if source.directory in target.directory.parents:
            raise UsageError(f"--out is inside {source.directory}. Choose a directory beside it.")
    with target.writing(family):
        target.add_commands(family.name, [])
        for source in sources:
            _take_over(source, target, family.name)
        tables = read_tables(target, family.settings)
        return publishing.publish(family, tables, target.directory, Extras())


def _check_revisions(stores: Sequence[Store]) -> None:
    found = {
        store.directory: {record["revision"] for record in store.records()} for store in stores
    }
    if len({frozenset(revisions) for revisions in found.values() if revisions}) > 1:
        listed = (
            f"{directory} has revision {' and '.join(map(str, sorted(revisions)))}"
            for directory, revisions in found.items()
            if revisions
        )
        raise UsageError(
            f"{', and '.join(listed)}, and unlike revisions give unlike results. Train the older "
            "again, or draw them side by side with launch.report."
        )


def _take_over(source: Store, target: Store, family: str) -> None:
    """A run that both have keeps the target's record. Records come last, as in a sweep."""
    held = {record["run_id"]: record for record in target.records()}
    new: list[Record] = [record for record in source.records() if record["run_id"] not in held]
    both = [record for record in source.records() if record["run_id"] in held]
    unlike = sum(record["metrics"] != held[record["run_id"]]["metrics"] for record in both)
    _logger.info("%s: %d new runs, and %d that were there.", source.directory, len(new), len(both))
    if unlike:
        _logger.warning("%d of those have other scores here. The first of each is kept.", unlike)
    if new:
        for folder in files.visible_entries(source.directory):
            if folder.is_dir():
                _copy(source.directory, folder.name, target.directory)
        manifest: dict[str, Any] = source.manifest() or {"commands": []}
        first = target.add_commands(family, manifest["commands"]) - manifest.get("lost_commands", 0)
        for record in new:
            target.commit({**record, "command": max(first + record["command"], 0)})
    target.note_origins(source.origins())


def _copy(source: epath.Path, name: str, target: epath.Path) -> None:
    """Weights and replies are named by what they are, so one that exists is left alone."""
    path, copy = source / name, target / name
    if name in _NOT_COPIED:
        return
    if not path.is_dir():
        if not copy.exists():
            files.write_atomically(copy, path.read_bytes())
    elif path.parent.name != "weights":
        for entry in files.visible_entries(path):
            _copy(source, f"{name}/{entry.name}", target)
    elif not copy.exists() or (copy.parent / f".{copy.name}").exists():
        # Two checkpoints must never mix, so a marker says that this one is half copied.
        files.write_atomically(copy.parent / f".{copy.name}", "")
        copy.rmtree(missing_ok=True)
        for entry in files.visible_entries(path):
            _copy(source, f"{name}/{entry.name}", target)
        (copy.parent / f".{copy.name}").unlink()
