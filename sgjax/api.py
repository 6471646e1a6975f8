"""What a notebook calls. Each launcher is one of these functions behind flags."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax import families
from sgjax.commands import call_text, merging, planning, reporting, sweeping
from sgjax.commands.report_state import ReportFlags
from sgjax.commands.request import Request, spelling
from sgjax.families import Family


def sweep(
    family: str | Family, *, out: epath.PathLike | None = None, preset: str = "quick", **flags: Any
) -> pd.DataFrame:
    """Finishes the runs that `out` still lacks, then writes its tables, figures and report.

    It prints the result, any warnings and the report's path, unless `quiet=True`.

    Example:
        sgjax.sweep("entropy", entropy=[0, 1.5, 3], seeds="0-4", out="runs/mine")

    Args:
        family: A built-in family's name, or a Family.
        out: The sweep's directory or bucket path. By default runs/<family>-<preset>.
        preset: "smoke", "quick" or "paper".
        **flags: Any of the launcher's flags. A setting takes a value, a list or the flag's text.
            `points` takes a list of dictionaries, a DataFrame or a file. `on_evaluation` takes a
            function, which gets each new row of the curves as a dictionary.

    Returns:
        The rows of results.csv that this call asked for. Empty on hosts other than process 0.
    """
    outcome = _run(family, out, preset, flags)
    return outcome.results if outcome else pd.DataFrame()


def find(
    family: str | Family,
    knob: str,
    *,
    between: Sequence[float] | None = None,
    within: float | str,
    max_runs: int = 200,
    metric: str = "ood_accuracy",
    level: float | None = None,
    out: epath.PathLike | None = None,
    preset: str = "quick",
    **flags: Any,
) -> pd.DataFrame:
    """Searches for the value of `knob` at which the mean of `metric` crosses `level`.

    Example:
        sgjax.find("entropy", "entropy", between=(0, 3), within=0.1, max_runs=120)

    Args:
        between: The lowest and highest value to try. By default the range of the knob's values.
        within: The half-width of the 95% interval to stop at, in the knob's units or as "10%".
        max_runs: The most runs to add, for all conditions together.
        **flags: As for `sweep`.

    Returns:
        A row for each other condition, with `value`, `ci_low`, `ci_high`, `runs` and `outcome`.
    """
    family = families.load(family) if isinstance(family, str) else family
    asked = {"find": knob, "between": between, "within": within, "max_runs": max_runs}
    asked |= {"metric": metric, "level": level}
    ours = {spelling(family, name): value for name, value in asked.items()}
    outcome = _run(family, out, preset, {**flags, **ours})
    return outcome.answer if outcome else pd.DataFrame()


def _run(
    family: str | Family, out: epath.PathLike | None, preset: str, flags: Mapping[str, Any]
) -> sweeping.Outcome | None:
    flags = {name: list(v) if isinstance(v, Iterator) else v for name, v in flags.items()}
    request = Request.parse(family, out, preset, flags)
    place = {} if out is None else {"out": out}
    flags.pop(spelling(request.family, "on_evaluation"), None)  # It changes no result.
    return sweeping.run(
        request, call_text.of_call(request.family, {**place, "preset": preset, **flags})
    )


def plan(
    family: str | Family, *, out: epath.PathLike | None = None, preset: str = "quick", **flags: Any
) -> pd.DataFrame:
    """The runs that `sweep` would cover, with their cohort and status. Writes nothing."""
    return planning.plan(Request.parse(family, out, preset, flags)).runs


def merge(
    *directories: epath.PathLike, out: epath.PathLike, family: Family | None = None
) -> pd.DataFrame:
    """Joins sweeps of one family and revision into `out`, where their seeds pool.

    Returns:
        The rows of summary.csv.
    """
    return merging.merge(directories, out, family).summary


def report(
    *directories: epath.PathLike,
    out: epath.PathLike | None = None,
    family: Family | None = None,
    select_by: str | None = None,
    baseline: str | None = None,
    tensorboard: bool | None = None,
    metric: str | None = None,
    level: float | None = None,
    where: str | Mapping[str, Any] | None = None,
    forget: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Redraws one sweep in place, or overlays several in `out` (by default runs/overlay).

    A sweep that is still running or was killed is drawn as far as it has got. Only a family that
    is not built in needs `family`. `where` keeps the runs with these values of some settings, and
    draws them in `out`. A sweep keeps the other arguments until `forget` names them.

    Returns:
        The rows of differences.csv if a `baseline` is given, or else those of selection.csv if
        `select_by` is, or else those of summary.csv.
    """
    given = {"select_by": select_by, "baseline": baseline, "tensorboard": tensorboard}
    flags = ReportFlags.parse({**given, "metric": metric, "level": level, "forget": forget})
    drawn = reporting.redraw(directories, out, flags, family, where)
    if baseline and "differences" in drawn.comparisons:
        return drawn.comparisons["differences"].table
    if select_by and "selection" in drawn.comparisons:
        return drawn.comparisons["selection"].table
    return drawn.summary
