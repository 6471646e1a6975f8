"""What a notebook calls. Each launcher is one of these functions behind flags."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax import families, files
from sgjax.analysis.comparisons import FLAG_HELP, Extras
from sgjax.analysis.report import Report, write_report
from sgjax.engine import grid, hosts
from sgjax.engine.experiment import Run
from sgjax.engine.options import Options, split_options
from sgjax.engine.settings import columns
from sgjax.engine.store import Store
from sgjax.engine.sweep import run_sweep
from sgjax.engine.tabulate import development_metrics, read_tables
from sgjax.errors import UsageError
from sgjax.families import Family
from sgjax.tables import Tables, overlay

_OVERLAY_MARK = ".sgjax-overlay"


def sweep(
    family: str | Family, *, out: epath.PathLike | None = None, preset: str = "quick", **flags: Any
) -> pd.DataFrame:
    """Finishes the runs that `out` still lacks, then writes its tables, figures and report.

    Example:
        sgjax.sweep("entropy", entropy=[0, 1.5, 3], seeds="0-4", out="runs/mine")

    Args:
        family: A built-in family's name, or a Family.
        out: The sweep's directory or bucket path. By default runs/<family>-<preset>.
        preset: "smoke", "quick" or "paper".
        **flags: Any of the launcher's flags. A setting takes a value, a list or the flag's text.

    Returns:
        The rows of results.csv that this call asked for. Empty on hosts other than process 0.
    """
    request = Request.of(family, out, preset, flags)
    arguments = ", ".join(
        f"{name}={value!r}" for name, value in {"preset": preset, **flags}.items()
    )
    if request.run(f"sgjax.sweep({request.family.name!r}, {arguments})") is None:
        return pd.DataFrame()
    results = read_tables(request.store, request.family.settings).results
    return results[results.run_id.isin([run.id for run in request.runs])].reset_index(drop=True)


def plan(
    family: str | Family, *, out: epath.PathLike | None = None, preset: str = "quick", **flags: Any
) -> pd.DataFrame:
    """The runs that `sweep` would cover, with their cohort and state. Trains and writes nothing."""
    return Request.of(family, out, preset, flags).plan()


def report(
    *directories: epath.PathLike,
    out: epath.PathLike | None = None,
    family: Family | None = None,
    select_by: str | None = None,
    baseline: str | None = None,
    tensorboard: bool = False,
) -> pd.DataFrame:
    """Redraws one sweep in place, or overlays several in `out` (by default runs/overlay).

    A sweep that is still running or was killed is drawn as far as it has got. Only a family that
    is not built in needs `family`.

    Returns:
        The rows of differences.csv if a `baseline` is given, or else those of selection.csv if
        `select_by` is, or else those of summary.csv.
    """
    drawn = redraw(directories, out, Extras(select_by, baseline, tensorboard), family)
    return [drawn.summary, *(made.table for made in drawn.comparisons.values())][-1]


@dataclasses.dataclass(frozen=True)
class Request:
    """A sweep whose arguments have all been checked."""

    family: Family
    runs: list[Run]
    store: Store
    options: Options
    extras: Extras

    @classmethod
    def of(
        cls, family: str | Family, out: epath.PathLike | None, preset: str, flags: Mapping[str, Any]
    ) -> "Request":
        family = families.load(family) if isinstance(family, str) else family
        options, settings = split_options(flags, family.options)
        extras = Extras(**{name: settings.pop(name) for name in FLAG_HELP if name in settings})
        runs = grid.expand(family, preset, settings)
        if out == "":
            raise UsageError("--out is empty. Name a directory, or leave the flag out.")
        store = Store(out or f"runs/{family.name}-{preset}")
        request = cls(family, runs, store, options, extras)
        if extras != Extras():
            request._check_extras()
        return request

    def _check_extras(self) -> None:
        """The report will cover the runs that the directory holds already, too."""
        self.store.check_holds(self.family.name)
        asked = [dataclasses.asdict(run.settings) for run in self.runs]
        stored = [record["settings"] for record in self.store.records()]
        runs = pd.DataFrame(columns(self.family.settings, values) for values in asked + stored)
        development = development_metrics(self.family.settings, asked + stored)
        self.extras.check(runs, list(runs.columns.drop("seed")), development)

    def plan(self) -> pd.DataFrame:
        self.store.check_holds(self.family.name)
        status = {record["run_id"]: record["status"] for record in self.store.records()}
        return pd.DataFrame(
            {
                "run_id": run.id,
                "cohort": number,
                "status": status.get(run.id, "to do"),
                **columns(self.family.settings, dataclasses.asdict(run.settings)),
            }
            for number, cohort in enumerate(grid.cohorts(self.runs).values(), 1)
            for run in cohort
        )

    def run(self, command: str) -> Report | None:
        """Runs the sweep. Only process 0 gets the report."""
        if not self.options.several_hosts:  # Or else process 0 checks, and tells the others.
            self.store.check_holds(self.family.name)
        reports = []

        def conclude() -> None:
            tables = read_tables(self.store, self.family.settings)
            reports.append(_publish(self.family, tables, self.store.directory, self.extras))

        run_sweep(self.family, self.runs, self.store, self.options, command, conclude)
        return reports[0] if hosts.is_leader() else None


def redraw(
    directories: Sequence[epath.PathLike],
    out: epath.PathLike | None,
    extras: Extras,
    family: Family | None = None,
) -> Report:
    stores = {store.directory: store for store in map(Store, directories)}
    names = {store.finished_family() for store in stores.values()} | (
        {family.name} if family else set()
    )
    if not stores:
        raise UsageError("No sweep was given. Name one directory, or several to overlay.")
    if len(names) > 1:
        raise UsageError(
            f"The families {' and '.join(sorted(names))} differ. Report on each alone."
        )
    family = family or families.load(names.pop())
    sweeps = {path: read_tables(store, family.settings) for path, store in stores.items()}
    if len(sweeps) == 1 and (out is None or files.as_path(out) in sweeps):
        ((directory, tables),) = sweeps.items()
        extras.check(tables.results, tables.conditions, tables.development)
        return _publish(family, tables, directory, extras)
    names_differ = len({path.name for path in sweeps}) == len(sweeps)
    tables = overlay({path.name if names_differ else str(path): t for path, t in sweeps.items()})
    extras.check(tables.results, tables.conditions, tables.development)
    directory = files.as_path(out or "runs/overlay")
    taken = directory.exists() and (not directory.is_dir() or files.visible_entries(directory))
    if taken and not (directory / _OVERLAY_MARK).exists():
        raise UsageError(
            f"--out={directory} holds something else. Choose a new or empty directory."
        )
    files.write_atomically(directory / _OVERLAY_MARK, "")
    return _publish(family, tables, directory, extras)


def _publish(family: Family, tables: Tables, directory: epath.Path, extras: Extras) -> Report:
    tables.write(directory)
    sections = family.present(tables)
    return write_report(directory, family.title, tables, family.headline, sections, extras)
