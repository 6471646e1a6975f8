"""Chooses and opens the finished runs of a sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax import families
from sgjax.analysis.narrowing import matching
from sgjax.commands.reporting import family_of
from sgjax.commands.trained_runs import Opened, TrainedRun
from sgjax.config import user_code
from sgjax.config.values import parse_list
from sgjax.errors import UsageError
from sgjax.store.directory import Store
from sgjax.store.tables import LATEST, Tables
from sgjax.store.tabulate import read_tables


def load(
    directory: epath.PathLike,
    step: int | None = None,
    *,
    family: families.Family | None = None,
    **where: Any,
) -> list[TrainedRun]:
    """Loads the trained runs of a sweep, each with `settings`, `params`, `data` and `apply`.

    Example:
        (run,) = sgjax.load("runs/entropy-quick", entropy=3, seed=0)
        logits, layers = run.apply(*run.data["id"], intermediates=True)

    Args:
        step: One of a run's `kept_steps`. By default the last.
        family: Your own, if its runs are to draw their data or call its `apply_trained`.
        **where: Keeps only the runs with these values of `run_id` or of settings. A model or a
            generator of your own is imported only if it is named here or was run in this process.
    """
    if step is not None:
        step, *others = parse_list("step", int, step, minimum=0)
        if others:
            raise UsageError(
                f"step takes one of the sweep's --keep_steps, and was given {[step, *others]}. "
                "Load each step in a call of its own."
            )
    opened, tables = chosen(directory, family, where)
    runs = opened.runs(tables)
    return runs if step is None else [run.at(step) for run in runs]


def chosen(
    directory: epath.PathLike, family: families.Family | None, where: Mapping[str, Any]
) -> tuple[Opened, Tables]:
    """Begins a command. Returns the directory, and the trained runs in it that match."""
    store = Store(directory)
    family = family_of([store], family)
    tables = read_tables(store, family.settings)
    records = store.by_id()
    runs = tables.results.assign(revision=[records[i]["revision"] for i in tables.results.run_id])
    # A sweep that has only one version of something has no column for it.
    absent = [name for name in where if name.endswith("_version") and name not in runs]
    runs = runs.assign(**dict.fromkeys(absent, LATEST))
    if (runs := runs[runs.status == "done"]).empty:
        raise UsageError("Every run of this sweep diverged. Train with a lower --learning_rate.")
    where = {"seed" if name == "seeds" else name: value for name, value in where.items()}
    user_code.begin_command()
    as_text = [
        value for value in where.values() if isinstance(value, str) and "__main__" not in value
    ]
    where = {name: user_code.name_of(v) if callable(v) else v for name, v in where.items()}
    user_code.reuse_passed(but=as_text)
    runs = matching(runs, ["run_id", "seed", "revision", *absent, *tables.conditions], where)
    if "revision" not in where:
        runs = _current(runs, family.revision)
    if (runs := runs[["weights" in records[i]["notes"] for i in runs.run_id]]).empty:
        raise UsageError("None of these runs has weights. Choose runs of a model that was trained.")
    return Opened(family, store, [*where]), tables.only(runs)


def of_todays_models(runs: Sequence[Any]) -> Sequence[Any]:
    """Leaves out the runs of other versions of a user's model."""
    usable = [run for run in runs if getattr(run, "model_is_unchanged", True)]
    if changed := {run.settings.model for run in runs} - {run.settings.model for run in usable}:
        raise UsageError(
            f"{min(changed)} has changed since these runs. Restore it from the sweep's code/ "
            "folder."
        )
    return usable


def _current(runs: pd.DataFrame, revision: int) -> pd.DataFrame:
    """Keeps the runs of this revision, since older weights may not fit today's model."""
    if revision not in set(runs.revision):
        raise UsageError(
            f"These runs are of revision {runs.revision.max()}, and the family is at {revision}. "
            f"Train them again or, if its model is the same, name revision={runs.revision.max()}."
        )
    return runs[runs.revision == revision]
