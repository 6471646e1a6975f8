"""A dry run: the runs that a sweep would cover and, on request, how long they would take."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from sgjax.commands.design import Design
from sgjax.commands.request import Request
from sgjax.config import grid
from sgjax.config.runs import Run
from sgjax.config.settings import columns
from sgjax.engine import observing, padding, runtime, timing
from sgjax.engine.compile import Compiler
from sgjax.engine.job import Job
from sgjax.engine.pretraining import untrained
from sgjax.engine.trainer import TrainingExecutor
from sgjax.errors import UsageError
from sgjax.store.catalog import work_for
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store


class Plan(NamedTuple):
    runs: pd.DataFrame
    notes: Sequence[str]


def plan(request: Request) -> Plan:
    family = request.family
    design = Design(request)
    notes = []
    store = request.store
    runs = design.runs
    if workload := family.workload(runs, store.directory):
        notes.append(workload)
    if design.tuning:
        store = design.trials
        runs = design.tuning.first_runs
        notes.append("These are the first trials of --tune. The better half goes on.")
    if design.search:
        notes.append(f"The search adds runs as it goes, up to {request.goal.max_runs:,}.")
    checkpoints = Checkpoints(store.directory / "checkpoints")
    lacks = functools.partial(observing.lacks, options=request.options, checkpoints=checkpoints)
    records = store.by_id()
    pending = observing.unfinished(runs, records, request.options, checkpoints)
    status = {name: records[name]["status"] for name in records.keys() - {r.id for r in pending}}
    if again := sum(run.id in records for run in pending):
        notes.append(f"{again} finished runs would train again, for steps that they lack.")
    trained, waiting = work_for(family, store, pending, lacks)
    status |= dict.fromkeys([*trained, *waiting], "to score")
    table = pd.DataFrame(
        {
            "run_id": run.id,
            "cohort": number,
            "status": status.get(run.id, "to do"),
            **columns(family.settings, dataclasses.asdict(run.settings)),
        }
        for number, cohort in enumerate(_cohorts(request, runs), 1)
        for run in cohort
    )
    if not request.estimate:
        return Plan(table, notes)
    costs = _costs(request, runs, [run for run in runs if run.id not in status], store)
    seconds = {run_id: cost.seconds for cost in costs for run_id in cost.run_ids}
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


def _cohorts(request: Request, runs: Sequence[Run]) -> list[list[Run]]:
    """As a sweep of all these runs would group them, in the layout that was asked for."""
    executor = request.family.execute
    if not isinstance(executor, TrainingExecutor):
        return list(grid.cohorts(runs).values())
    task = executor.trainer_with(untrained).task
    trained = [run for run in runs if executor.trains(run.settings)]
    others = grid.cohorts(run for run in runs if not executor.trains(run.settings))
    padded = padding.cohorts(task, trained, request.options)
    return [members.runs for members in padded] + list(others.values())


def _costs(
    request: Request, runs: Sequence[Run], pending: Sequence[Run], store: Store
) -> list[timing.Cost]:
    executor = request.family.execute
    options = request.options
    if not isinstance(executor, TrainingExecutor):
        raise UsageError("--estimate times a Trainer, and this family has none. Leave it out.")
    if options.several_hosts or options.cluster:
        raise UsageError("--estimate times this machine. Leave out the flags that use others.")
    runtime.prepare(options)
    checkpoints = Checkpoints(store.directory / "checkpoints")
    with contextlib.closing(Compiler(options)) as compiler:
        job = Job(runs, pending, options, checkpoints, store.directory, compiler)
        return [cost for stage in executor.stages(job) for cost in timing.costs(*stage)]
