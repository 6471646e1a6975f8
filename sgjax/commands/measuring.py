"""Calls a user's function on the kept weights of finished runs, and stores its numbers."""

import functools
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from sgjax.commands import loading, reporting
from sgjax.commands.report_state import ReportFlags
from sgjax.commands.trained_runs import Opened, TrainedRun
from sgjax.config import user_code
from sgjax.config.values import parse_flag
from sgjax.engine import runtime
from sgjax.engine.cohort import FAMILY_CODE
from sgjax.engine.results import plain
from sgjax.errors import UsageError, shown
from sgjax.families import Family
from sgjax.store import measurements
from sgjax.store.tables import SWEEP
from sgjax.store.tabulate import read_tables

_FLAG = "measure"
_SECONDS_BETWEEN_SAVES = 10
_MOST_NUMBERS = 1000
_RESERVED = ("step", "run", "diverged", "revision", SWEEP)  # Columns that tables gain on the way.

_logger = logging.getLogger(__name__)


def measure(
    directory: epath.PathLike,
    function: Callable[[Any], Mapping[str, float]] | str,
    /,
    *,
    family: Family | None = None,
    quiet: bool = False,
    **where: Any,
) -> pd.DataFrame:
    """Calls `function(run)` at each of a run's `kept_steps`, and writes the report. Nothing trains.

    Example:
        sgjax.measure("runs/mine", lambda run: {"log_prob": run.log_prob(run.examples()).mean()})

    Args:
        function: It returns a dictionary of numbers, which become metrics. Or `module:function`.
        family, **where: As for `load`.

    Returns:
        Those runs' rows of results.csv. The earlier steps are in curves.csv.
    """
    runtime.use_cores()
    opened, chosen = loading.chosen(directory, family, where)
    if isinstance(function, str):  # It follows its file, and is no object of an earlier call.
        user_code.command().passed.pop(function, None)
    name = parse_flag(_FLAG, str, function)
    store, family = opened.store, opened.family
    with store.writing(family):
        runs = loading.of_todays_models(opened.runs(chosen))
        measurer = Measurer(opened, name)
        measurer([run.run_id for run in runs])
        measurer.renew_others()
        tables = read_tables(store, family.settings)
        report = reporting.publish(family, tables, store.directory, ReportFlags())
    if not quiet:
        print(report)
    is_measured = tables.results.run_id.isin([run.run_id for run in runs])
    return tables.results[is_measured].reset_index(drop=True)


class Measurer:
    """One function in one command.

    Nothing shows every edit to a function, since it may read any variable or file. So each command
    measures afresh, and also renews the runs on which that function was measured before.
    """

    def __init__(self, opened: Opened, name: str) -> None:
        self._opened, self._name = opened, name
        self._function = user_code.load(_FLAG, name)
        self._stored = measurements.read(opened.store.directory)
        self._rows: dict[str, list[dict[str, Any]]] = {}
        self._tried: set[str] = set()
        self._reserved: set[str] = set()

    @property
    def _stored_as(self) -> str:
        """Lambdas have no names of their own, nor have partials. Those of their numbers serve."""
        name = self._name.partition("#")[0]  # An edited function of a notebook gets a number.
        if name.endswith("<lambda>") or isinstance(self._function, functools.partial):
            return f"{name}({', '.join(sorted(measurements.names_in(self._rows)))})"
        return name

    @property
    def _earlier(self) -> set[str]:
        """The runs on which it was measured before."""
        return set(self._stored.get(self._stored_as, ()))

    def __call__(self, run_ids: Sequence[str]) -> None:
        """Measures those of the runs that this command has not measured yet."""
        self._measure(set(run_ids) - self._rows.keys(), required=True)

    def renew_others(self) -> None:
        """One on which the function now fails only loses its numbers."""
        self._measure(self._earlier - self._rows.keys() - self._tried, required=False)
        names = measurements.names_in(self._rows)
        before = measurements.names_in(self._stored.get(self._stored_as, {}))
        if self._rows and (gone := before - names):
            _logger.warning(
                "%s no longer gives %s, so that is dropped.", self._name, ", ".join(sorted(gone))
            )
        others = (rows for function, rows in self._stored.items() if function != self._stored_as)
        if taken := names & set().union(*map(measurements.names_in, others)):
            _logger.warning(
                "%s replaces another function's %s on every run.",
                self._name,
                ", ".join(sorted(taken)),
            )

    def _measure(self, run_ids: Collection[str], required: bool) -> None:
        if not run_ids:
            return
        store, family = self._opened.store, self._opened.family
        tables = read_tables(store, family.settings)
        records = store.by_id()
        runs = tables.results[
            tables.results.run_id.isin(run_ids) & (tables.results.status == "done")
        ]
        runs = runs[["weights" in records[run_id]["notes"] for run_id in runs.run_id]]
        if runs.empty:
            return
        self._reserved = {*_RESERVED, *tables.results, *tables.details.get("curves", ())}
        self._reserved -= set(tables.measured)
        waiting = self._opened.runs(tables.only(runs), measured=False)[::-1]
        _logger.info("Measuring %d runs.", len(waiting))
        saved = time.monotonic()
        try:
            while waiting:  # Each is freed when it is done.
                self._measure_run(waiting.pop(), required)
                if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    self._save()
                    saved = time.monotonic()
        finally:
            self._save()

    def _measure_run(self, run: TrainedRun, required: bool) -> None:
        self._tried.add(run.run_id)
        try:
            self._rows[run.run_id] = [self._row(run.at(step)) for step in run.kept_steps]
        except UsageError as error:
            if required:
                raise
            _logger.warning("%s is no longer measured: %s", run.run_id, error)

    def _row(self, run: TrainedRun) -> dict[str, Any]:
        with FAMILY_CODE, user_code.wrap_user_errors(_FLAG, self._name, f"fails on {run!r}"):
            returned = self._function(run)
        if not isinstance(returned, Mapping) or len(returned) > _MOST_NUMBERS:
            raise UsageError(
                f"--{_FLAG}={self._name} returns {shown(repr(returned))}. Return a dictionary of "
                f'up to {_MOST_NUMBERS:,} numbers, such as {{"score": 0.5}}.'
            )
        return {"step": run.step} | {name: self._number(name, x) for name, x in returned.items()}

    def _number(self, name: Any, value: Any) -> float:
        if not isinstance(name, str) or not name.strip() or name in self._reserved:
            raise UsageError(
                f"--{_FLAG}={self._name} returns the key {shown(repr(name))}. Give it a name that "
                "is no column of results.csv or curves.csv."
            )
        array = np.asarray(value)
        if array.ndim or not np.can_cast(array.dtype, float, "same_kind"):
            what = f"an array of the shape {array.shape}" if array.ndim else shown(repr(value))
            raise UsageError(
                f"--{_FLAG}={self._name} returns {what} as {shown(name)}. Return one number under "
                "each key, or NaN where there is none."
            )
        return plain(array) if array.dtype == np.float32 else float(array)

    def _save(self) -> None:
        """Old numbers go as soon as there are new ones. Their runs stay listed until renewed."""
        if self._rows:
            listed: dict[str, list] = {name: [] for name in self._earlier - self._tried}
            measurements.replace(self._opened.store.directory, self._stored_as, listed | self._rows)
