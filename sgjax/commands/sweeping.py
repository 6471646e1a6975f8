"""Carries out a request: it tunes, trains, searches and then writes the report."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from sgjax.analysis.export import tensorboard
from sgjax.analysis.report import Report
from sgjax.commands.design import Design
from sgjax.commands.measuring import Measurer
from sgjax.commands.report_state import ReportState
from sgjax.commands.reporting import publish
from sgjax.commands.request import Request
from sgjax.commands.trained_runs import Opened
from sgjax.config.runs import Run
from sgjax.engine import cluster, distributed, runtime
from sgjax.engine.sweep import Sweep
from sgjax.errors import UsageError
from sgjax.search import rounds


class Outcome(NamedTuple):
    """What process 0 has once the report is written."""

    report: Report
    results: pd.DataFrame  # Of the runs that were asked for.
    answer: pd.DataFrame  # Of a search.


def run(request: Request, command: str) -> Outcome | None:
    """Prints and returns the result, on process 0 alone. `command` goes into the manifest."""
    options = request.options
    if request.estimate:
        raise UsageError("--estimate goes with --dry_run, or with sgjax.plan. Add that.")
    if options.cluster:
        cluster.check(options, request.store)
    # Before a user's code can start JAX.
    (runtime.prepare if options.several_hosts else runtime.configure)(options)
    with distributed.together():
        steering = (request.goal, request.report_flags.options, options.layout)
        observing = options.keep_steps, options.keeps_evaluations, options.measure
        distributed.check_same(repr((steering, observing)), "flags")
        outcome = _run(request, Design(request, joined=True), command)
    if outcome and not options.quiet:
        print(outcome.report)
    return outcome


def _run(request: Request, design: Design, command: str) -> Outcome | None:
    family = request.family
    store = request.store
    options = request.options
    if design.search:
        runtime.prepare(options)
        options = dataclasses.replace(options, parallel=rounds.wave_width(options.parallel))
    events = functools.partial(tensorboard.write_events, store.directory / "tensorboard")
    on_curves = events if design.report_flags.extras.tensorboard else None
    kind = cluster.ClusterSweep if options.cluster else Sweep
    with kind.open(family, store, options, command, bool(design.search), on_curves) as sweep:
        sweep.on_evaluation = request.on_evaluation
        if options.measure:
            sweep.measure = measurer = Measurer(Opened(family, store), options.measure)
        found = _tune(request, design, command)
        asked = design.runs if request.goal.find is None else []
        if asked:
            sweep.finish(asked)
        if design.search:
            asked = [*asked, *rounds.play(sweep, design.search, design.space.expand)]
        if options.measure:
            distributed.broadcast(measurer.renew_others)
        return distributed.on_leader(lambda: _publish(request, design, sweep, asked, found))


def _tune(request: Request, design: Design, command: str) -> ReportState:
    if not design.tuning:
        return ReportState()
    options = dataclasses.replace(request.options, keep_steps=(), keeps_evaluations=False)
    with Sweep.open(request.family, design.trials, options, command, rounds=True) as trials:
        tuned, rows = design.tuning.choose(trials)
    design.choose_runs(tuned)
    found = ReportState(tuning=rows)
    directory = request.store.directory
    if distributed.is_leader():
        (ReportState.read(directory) | found).write(directory)
    return found


def _publish(
    request: Request, design: Design, sweep: Sweep, asked: Sequence[Run], found: ReportState
) -> Outcome:
    tables = sweep.tables()
    answer = pd.DataFrame()
    ids = [run.id for run in asked]
    if search := design.search:
        answer, verdict = search.answer(tables)
        name, question = search.question(tables)
        kept = {"question": question, "verdict": verdict, "run_ids": ids}
        found |= ReportState(search={name: kept})
    family = request.family
    directory = request.store.directory
    report = publish(family, tables, directory, design.report_flags, found)
    family.afterwards(asked, request.options, directory)
    results = tables.results[tables.results.run_id.isin(ids)]
    return Outcome(report, results.reset_index(drop=True), answer)
