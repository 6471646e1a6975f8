"""A dry run: the runs that a sweep would cover and, on request, how long they would take."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from sgjax import families
from sgjax.config import grid
from sgjax.config.options import Options
from sgjax.config.runs import Run
from sgjax.config.settings import columns
from sgjax.engine import runtime, timing
from sgjax.engine.experiment import Cost, Job
from sgjax.engine.trainer import Trainer
from sgjax.errors import UsageError
from sgjax.families import Family
from sgjax.store.catalog import work_for
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store


class Plan(NamedTuple):
    runs: pd.DataFrame
    notes: Sequence[str]


def plan_of(family: Family, runs: Sequence[Run], store: Store, timed_with: Options | None) -> Plan:
    status = {record["run_id"]: record["status"] for record in store.records()}
    trained, waiting = work_for(family, store, [run for run in runs if run.id not in status])
    status |= dict.fromkeys([*trained, *waiting], "to score")
    table = pd.DataFrame(
        {
            "run_id": run.id,
            "cohort": number,
            "status": status.get(run.id, "to do"),
            **columns(family.settings, dataclasses.asdict(run.settings)),
        }
        for number, cohort in enumerate(grid.cohorts(runs).values(), 1)
        for run in cohort
    )
    if timed_with is None:
        return Plan(table, [])
    costs = _costs(family, runs, [run for run in runs if run.id not in status], store, timed_with)
    seconds = {run_id: cost.seconds for cost in costs for run_id in cost.run_ids}
    notes = []
    if costs:
        total = timing.in_words(timing.total_seconds(costs))
        notes.append(f"By a short trial, training these would take about {total} on this machine.")
        if "patience" in table and table.patience.notna().any():
            notes.append("That is if no run stops early.")
    if guessed := sum(not cost.timed for cost in costs):
        notes.append(
            f"{guessed} cohorts were not timed, but taken to be like others of their network."
        )
    return Plan(table.assign(seconds=table.run_id.map(seconds).round(1)), notes)


def _costs(
    family: Family, runs: Sequence[Run], pending: Sequence[Run], store: Store, options: Options
) -> list[Cost]:
    # Any other executor of a user's would not know to leave its work undone.
    ours = family.name in families.BUILT_IN and family.execute is families.load(family.name).execute
    if not (ours or isinstance(family.execute, Trainer)):
        raise UsageError("--estimate times a Trainer, and this family has none. Leave it out.")
    if options.several_hosts:
        raise UsageError("--estimate times one host. Leave out the flags that join others.")
    runtime.prepare(options)
    costs: list[Cost] = []
    checkpoints = Checkpoints(store.directory / "checkpoints")
    list(family.execute(Job(runs, pending, options, checkpoints, store.directory, costs=costs)))
    return costs
