"""One call of a sweep: its arguments, checked before anything compiles, and its running."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from etils import epath

from sgjax import families
from sgjax.analysis import comparisons, tensorboard
from sgjax.analysis.lines import show_value
from sgjax.analysis.report import Report
from sgjax.analysis.section import Section
from sgjax.engine import grid, hosts, runtime
from sgjax.engine.experiment import Run
from sgjax.engine.options import split_options
from sgjax.engine.points import read_points
from sgjax.engine.settings import Spec, specs
from sgjax.engine.store import Store
from sgjax.engine.sweep import Sweep, open_sweep
from sgjax.engine.tabulate import planned_tables
from sgjax.engine.values import parse_value
from sgjax.errors import UsageError
from sgjax.families import Family
from sgjax.models import hub
from sgjax.planning import Plan, plan_of
from sgjax.publishing import parse_extras, publish
from sgjax.search import goal, rounds
from sgjax.search.finding import Finding
from sgjax.search.settling import Settling
from sgjax.search.tuning import Tuning
from sgjax.tables import write_csv

TRIALS = "tuning"  # The sweep of the trials, inside the sweep's directory.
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
    ) -> None:
        self.family = family = families.load(family) if isinstance(family, str) else family
        self.options, given = split_options(flags, family.options)

        def take(names: Sequence[str]) -> dict[str, Any]:
            spelt = {name: spelling(family, name) for name in names}
            return {name: given.pop(flag) for name, flag in spelt.items() if flag in given}

        self._extras = parse_extras(take(list(comparisons.FLAG_HELP)))
        self._goal = goal.Goal.parse(take(list(goal.FLAG_HELP)))
        self._estimates = parse_value(_ESTIMATE, take(["estimate"]).get("estimate", False))
        listed = take(["points"]).get("points")
        self._points = [{}] if listed is None else read_points(listed)
        self._preset, self._given = preset, given
        self._tuned: Mapping[str, grid.Point] | None = None
        self._tuning: Tuning | None = None
        if out == "":
            raise UsageError("--out is empty. Name a directory, or leave the flag out.")
        with hub.progress_bars(self.options.progress):
            if self._goal.tune:
                # Without a search, --metric can only have been meant for the choice.
                meant = "select_by" if self._extras.select_by or self._goal.within else "metric"
                metric = getattr(self._extras, meant)
                self._tuning = Tuning(self._command(), self._goal, metric)
                self._given = self._tuning.others
                self._extras = dataclasses.replace(self._extras, **{meant: None})  # type: ignore[arg-type]
            self._design()
        self.store = Store(out or f"runs/{family.name}-{preset}")
        if self._extras != comparisons.Extras() and not self.options.several_hosts:
            self._check_extras()

    def _command(self) -> rounds.Command:
        return rounds.Command(self.family, self._given, self._grid, self._expand)

    def _grid(self, given: Mapping[str, Any]) -> list[Run]:
        return grid.expand(self.family, self._preset, given, self._points, self._tuned)

    def _expand(self, points: Sequence[grid.Point]) -> list[Run]:
        return grid.expand(self.family, self._preset, {}, points, self._tuned)

    def _design(self) -> None:
        self._search: rounds.Search | None = None
        if self._goal.find is not None:
            finding = Finding(self._command(), self._goal, self._extras, self.family.headline)
            self._search = finding
            self.runs = finding.first_runs
            return
        self.runs = self._grid(self._given)
        if self._goal.within:
            self._search = Settling(self.runs, self._goal, self._extras, self.family.headline)

    def _check_extras(self) -> None:
        """The report will cover the runs that the directory holds already, too."""
        self.store.check_holds(self.family)
        self._extras.check(planned_tables(self.store, self.family, self.runs))

    def plan(self) -> Plan:
        self.store.check_holds(self.family)
        store, runs, notes = self.store, self.runs, []
        if self._tuning:
            store, runs = Store(store.directory / TRIALS), self._tuning.first_runs
            notes.append("These are the first trials of --tune. The better half goes on.")
        if self._search:
            notes.append(f"The search adds runs as it goes, up to {self._goal.max_runs:,}.")
        made = plan_of(self.family, runs, store, self.options if self._estimates else None)
        return made._replace(notes=[*notes, *made.notes])

    def run(self, command: str) -> Outcome | None:
        """Finishes the runs, and publishes once. Only process 0 gets the outcome."""
        if self._estimates:
            raise UsageError("--estimate goes with --dry_run, or with sgjax.plan. Add that.")
        if not self.options.several_hosts:  # Or else process 0 checks, and tells the others.
            self.store.check_holds(self.family)
        options, outcomes = self.options, []
        if self._search:
            runtime.prepare(options)
            options = dataclasses.replace(options, parallel=rounds.wave_width(options.parallel))
        events = functools.partial(tensorboard.write_events, self.store.directory / "tensorboard")
        more = bool(self._search), events if self._extras.tensorboard else None
        with open_sweep(self.family, self.store, options, command, *more) as sweep:
            if self.options.several_hosts and self._extras != comparisons.Extras():
                hosts.decide(self._check_extras)
            sections = [self._tune(self._tuning, command)] if self._tuning else []
            asked = [] if isinstance(self._search, Finding) else self.runs
            if asked:
                sweep.finish(asked)
            if self._search:
                asked = [*asked, *rounds.play(sweep, self._search, self._expand)]
            hosts.decide(lambda: outcomes.append(self._publish(sweep, asked, sections)))
        return outcomes[0] if outcomes else None

    def _tune(self, tuning: Tuning, command: str) -> Section:
        self._tuned = None
        store = Store(self.store.directory / TRIALS)
        with open_sweep(self.family, store, self.options, command, rounds=True) as trials:
            self._tuned, table = tuning.choose(trials)
        self._design()
        hosts.decide(functools.partial(write_csv, self.store.directory / "tuning.csv", table))
        text = (
            f"Each model's trials, by their mean {tuning.metric} on seeds that no run above has. "
            "Each rung keeps the better half, for twice the steps and one more seed."
        )
        said = [
            f"Tuned, {model}: {', '.join(f'{n}={show_value(v)}' for n, v in values.items())}."
            for model, values in self._tuned.items()
        ]
        brief = table.round({tuning.metric: 5}).map(show_value)
        return Section("Tuning", text, said, table=brief, table_name="tuning")

    def _publish(self, sweep: Sweep, asked: Sequence[Run], sections: list[Section]) -> Outcome:
        tables = sweep.tables()
        answer, said = self._search.answer(tables) if self._search else (pd.DataFrame(), [])
        sections = [*sections, Section("The search", findings=said)]
        report = publish(self.family, tables, self.store.directory, self._extras, sections)
        self.family.afterwards(asked, self.options, self.store.directory)
        results = tables.results[tables.results.run_id.isin([run.id for run in asked])]
        return Outcome(report, results.reset_index(drop=True), answer)
