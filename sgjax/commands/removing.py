"""Lists or deletes the finished runs that match some values."""

from etils import epath

from sgjax import files
from sgjax.analysis.lines import naming, show_value
from sgjax.analysis.narrowing import assignments, matching
from sgjax.commands import reporting
from sgjax.commands.report_state import ReportFlags
from sgjax.errors import UsageError
from sgjax.store import removal, submissions
from sgjax.store.directory import Store
from sgjax.store.tabulate import read_tables


def remove(directory: epath.PathLike, where: str, confirmed: bool) -> str:
    """Returns what to tell the user."""
    store = Store(directory)
    values = assignments(where, "where", "model=cnn,seed=0,1")
    values = {"seed" if name == "seeds" else name: value for name, value in values.items()}
    if confirmed and store.manifest() and not store.records():  # A kill came after the last one.
        with store.locked():
            _check_no_jobs(store)
            removal.free_unused(store)
    family = reporting.family_of([store])
    if not confirmed:
        listed, run_ids = _matching(store, family.settings, values)
        return f"{listed}\nAdd --yes to delete these {len(run_ids)} runs and their weights."
    with store.locked():
        _check_no_jobs(store)
        before = removal.bytes_of_weights(store)
        try:
            listed, run_ids = _matching(store, family.settings, values)
            removal.delete_records(store, run_ids)
        finally:  # Also if nothing matches, since that may follow a kill.
            removal.free_unused(store)
        freed = (before - removal.bytes_of_weights(store)) / 1e6
        said = [listed, f"Deleted {len(run_ids)} runs, and freed {freed:,.1f} MB of weights."]
        if not store.records():
            for name in ("figures", "tables"):
                files.remove_tree(store.directory / name)
            for path in (store.directory / "report.html", *store.directory.glob("*.csv")):
                path.unlink(missing_ok=True)
            return "\n".join(said)
        tables = read_tables(store, family.settings)
        report = reporting.publish(family, tables, store.directory, ReportFlags())
    if family.report_folder:
        said.append("The family's own report still shows them, until its script is run again.")
    return "\n".join([*said, f"Report: {report.path}"])


def _matching(store: Store, settings: type, values: dict[str, str]) -> tuple[str, list[str]]:
    tables = read_tables(store, settings)
    runs = matching(tables.results, ["run_id", "seed", "status", *tables.conditions], values)
    listed = runs[["run_id", *naming(tables), "seed", "status"]].map(show_value)
    return listed.to_string(index=False), list(runs.run_id)


def _check_no_jobs(store: Store) -> None:
    if running := submissions.unfinished(submissions.read(store.directory)):
        raise UsageError(
            f"{len(running)} jobs still train in {store.directory}. Wait for them, or cancel them."
        )
