"""Joins sweep directories, perhaps from different machines, into one."""

from collections.abc import Sequence

from etils import epath

from sgjax.analysis.report import Report
from sgjax.commands import reporting
from sgjax.commands.report_state import ReportFlags, ReportState
from sgjax.errors import UsageError
from sgjax.families import Family
from sgjax.store.directory import Store
from sgjax.store.merging import TRIALS, take_over
from sgjax.store.tabulate import read_tables


def merge(
    directories: Sequence[epath.PathLike], out: epath.PathLike | None, family: Family | None = None
) -> Report:
    """Merges sweeps into `out`, which may be new or a sweep. Nothing else changes."""
    if not out:
        raise UsageError("--out is missing. Name a new directory, or a sweep to merge into.")
    target = Store(out)
    sources = list({store.directory: store for store in map(Store, directories)}.values())
    family = reporting.family_of(sources, family)
    if family.report_folder:  # Only its settings class says which runs are the same.
        raise UsageError(
            f"The family {family.name!r} is not built in. Merge it in Python, with family=."
        )
    target.check_holds(family)
    sources = [store for store in sources if store.directory != target.directory]
    _check_revisions([target, *sources])
    for source in sources:
        if source.directory in target.directory.parents:
            raise UsageError(f"--out is inside {source.directory}. Choose a directory beside it.")
    with target.writing(family):
        target.add_commands(family.name, [])
        memory = ReportState()
        for source in sources:
            take_over(source, target, family)
            # The first sweep wins, as with runs.
            memory = ReportState.read(source.directory) | memory
            if (trials := Store(source.directory / TRIALS)).records():
                take_over(trials, Store(target.directory / TRIALS), family)
        (memory | ReportState.read(target.directory)).write(target.directory)
        tables = read_tables(target, family.settings)
        return reporting.publish(family, tables, target.directory, ReportFlags())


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
