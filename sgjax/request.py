"""One call of a sweep: its arguments, checked before anything compiles, and its running."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from etils import epath

from sgjax import families, remembering
from sgjax.analysis import comparisons, tensorboard
from sgjax.analysis.report import Report
from sgjax.config import grid, user_code
from sgjax.config.options import split_options
from sgjax.config.points import read_points
from sgjax.config.runs import Run
from sgjax.config.settings import Spec, specs
from sgjax.config.values import parse_value
from sgjax.engine import hosts, runtime
from sgjax.engine.sweep import Sweep, open_sweep
from sgjax.errors import UsageError
from sgjax.families import Family
from sgjax.models import hub
from sgjax.planning import Plan, plan_of
from sgjax.publishing import publish
from sgjax.remembering import Memory, ReportFlags
from sgjax.search import goal, rounds
from sgjax.search.finding import Finding
from sgjax.search.settling import Settling
from sgjax.search.tuning import Tuning
from sgjax.store.catalog import Catalog, Share
from sgjax.store.directory import Store
from sgjax.store.merging import TRIALS
from sgjax.store.tabulate import planned_tables

_ESTIMATE = Spec("estimate", bool, False, "", "estimate")


class Outcome(NamedTuple):
    """What process 0 has once a sweep is published."""

    report: Report
    results: pd.DataFrame  # Of the runs that were asked for.
    answer: pd.DataFrame  # Of a search.


def spelling(family: Family, name: str) -> str:
    """The flag of ours that has this name. A family's own setting keeps a name that we want."""
    declared = (*specs(family.settings).values(), *specs(family.options).values())
    return f"sweep_{name}" if name in {spec.flag for spec in declared} else name


class Request:
    """A sweep whose arguments have all been checked.

    Attributes:
        runs: All that it will train or, if it searches, those of the first round.
    """

    def __init__(
        self,
        family: str | Family,
        out: epath.PathLike | None,
        preset: str,
        flags: Mapping[str, Any],
        dry: bool = True,
    ) -> None:
        """One that is `dry` joins no other host, and can only be planned."""
        self.family = family = families.load(family) if isinstance(family, str) else family
        self.options, given = split_options(flags, family.options)
        if out == "":
            raise UsageError("--out is empty. Name a directory, or leave the flag out.")
        joins = self.options.several_hosts and not dry
        if not dry:  # Before a user's code can start JAX.
            (runtime.prepare if joins else runtime.configure)(self.options)
        self._share: Share = hosts.decide if joins else lambda work: work()
        user_code.begin_command()

        def take(names: Sequence[str]) -> dict[str, Any]:
            spelt = {name: spelling(family, name) for name in names}
            return {name: given.pop(flag) for name, flag in spelt.items() if flag in given}

        self._report_flags = ReportFlags.parse(take(list(remembering.FLAG_HELP)))
        self._goal = goal.Goal.parse(take(list(goal.FLAG_HELP)))
        self._estimates = parse_value(_ESTIMATE, take(["estimate"]).get("estimate", False))
        listed = take(["points"]).get("points")
        self._points = [{}] if listed is None else read_points(listed)
        self._preset, self._given = preset, given
        self._tuned: Mapping[str, grid.Point] | None = None
        self._tuning: Tuning | None = None
        self._found = Memory()
        self.store = Store(out or f"runs/{family.name}-{preset}")
        self._trials, self._inputs = Store(self.store.directory / TRIALS), family.all_inputs()
        self._command = self._command_in(self.store)
        with hub.progress_bars(self.options.progress):
            if self._goal.tune:
                # Without a search, --metric can only have been meant for the choice.
                meant = "select_by" if self._extras.select_by or self._goal.within else "metric"
                metric = getattr(self._extras, meant)
                self._tuning = Tuning(self._command_in(self._trials), self._goal, metric)
                self._given = self._tuning.others
                self._report_flags = self._report_flags.without(meant)
            self._design()
        if self._report_flags.options:
            self._share(self._check_extras)

    @property
    def _extras(self) -> comparisons.Extras:
        """What trains follows from this command's flags alone, and not from earlier reports."""
        return self._report_flags.extras

    def _command_in(self, store: Store) -> rounds.Command:
        catalog = Catalog(self.family, store, self._inputs, self._share)

        def runs(given: Mapping[str, Any], points: Sequence[grid.Point]) -> list[Run]:
            tuned = self._tuned if store is self.store else None
            return catalog.identify(grid.expand(self.family, self._preset, given, points, tuned))

        return rounds.Command(
            self.family,
            self._given,
            lambda given: runs(given, self._points),
            lambda points: runs({}, points),
        )

    def _design(self) -> None:
        self._search: rounds.Search | None = None
        if self._goal.find is not None:
            command = self._command._replace(given=self._given)
            finding = Finding(command, self._goal, self._extras, self.family.headline)
            self._search = finding
            self.runs = finding.first_runs
            return
        self.runs = self._command.grid(self._given)
        if self._goal.within:
            self._search = Settling(self.runs, self._goal, self._extras, self.family.headline)

    def _check_extras(self) -> None:
        """The report will cover the runs that the directory holds already, too."""
        self._extras.check(planned_tables(self.store, self.family, self.runs))

    def plan(self) -> Plan:
        store, runs, notes = self.store, self.runs, []
        if self._tuning:
            store, runs = self._trials, self._tuning.first_runs
            notes.append("These are the first trials of --tune. The better half goes on.")
        if self._search:
            notes.append(f"The search adds runs as it goes, up to {self._goal.max_runs:,}.")
        made = plan_of(self.family, runs, store, self.options if self._estimates else None)
        return made._replace(notes=[*notes, *made.notes])

    def run(self, command: str) -> Outcome | None:
        """Finishes the runs, and publishes once. Only process 0 gets the outcome."""
        if self._estimates:
            raise UsageError("--estimate goes with --dry_run, or with sgjax.plan. Add that.")
        options, outcomes = self.options, []
        if self._search:
            runtime.prepare(options)
            options = dataclasses.replace(options, parallel=rounds.wave_width(options.parallel))
        events = functools.partial(tensorboard.write_events, self.store.directory / "tensorboard")
        more = bool(self._search), events if self._extras.tensorboard else None
        with open_sweep(self.family, self.store, options, command, *more) as sweep:
            if self._tuning:
                self._tune(self._tuning, command)
            asked = [] if isinstance(self._search, Finding) else self.runs
            if asked:
                sweep.finish(asked)
            if self._search:
                asked = [*asked, *rounds.play(sweep, self._search, self._command.expand)]
            hosts.decide(lambda: outcomes.append(self._publish(sweep, asked)))
        return outcomes[0] if outcomes else None

    def _tune(self, tuning: Tuning, command: str) -> None:
        with open_sweep(self.family, self._trials, self.options, command, rounds=True) as trials:
            self._tuned, rows = tuning.choose(trials)
        self._design()
        directory = self.store.directory
        hosts.decide(lambda: (Memory.read(directory) | Memory(tuning=rows)).write(directory))
        self._found = Memory(tuning=rows)

    def _publish(self, sweep: Sweep, asked: Sequence[Run]) -> Outcome:
        tables, answer, found = sweep.tables(), pd.DataFrame(), self._found
        ids = [run.id for run in asked]
        if search := self._search:
            answer, said = search.answer(tables)
            name, question = search.question(tables)
            found |= Memory(search={name: {"question": question, "verdict": said, "run_ids": ids}})
        report = publish(self.family, tables, self.store.directory, self._report_flags, found)
        self.family.afterwards(asked, self.options, self.store.directory)
        results = tables.results[tables.results.run_id.isin(ids)]
        return Outcome(report, results.reset_index(drop=True), answer)
