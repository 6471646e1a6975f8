"""`--find`: searches for the value of a knob at which a metric crosses a level."""

import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sgjax.analysis import thresholds
from sgjax.analysis.compare import Extras
from sgjax.analysis.crossing import Crossing, NoCrossing, locate
from sgjax.analysis.lines import show_value
from sgjax.analysis.smoothing import Curve
from sgjax.analysis.stats import HALF
from sgjax.config.grid import Point, axes
from sgjax.config.inputs import digest
from sgjax.config.runs import Run
from sgjax.config.settings import Settings, Spec, columns, spec_of_column, specs
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.search.goal import Goal
from sgjax.search.placement import FIRST_LEVELS, Question
from sgjax.search.rounds import Expand, Room, SearchSpace, fresh_seeds
from sgjax.store.tables import Tables

_FARTHEST_VALID_NEIGHBOUR = 64  # Of an integer that the family refuses.


@dataclasses.dataclass
class _Subject:
    """One condition of the other settings, whose crossing is sought."""

    point: Point
    knob: str
    question: Question
    expand: Expand
    _ids: dict[tuple[float, int], str | None] = dataclasses.field(default_factory=dict)

    def at(self, value: float, seed: int) -> Point:
        return {
            **self.point,
            self.knob: int(value) if self.question.integer else value,
            "seed": seed,
        }

    @property
    def lowest_run(self) -> Run:
        return self.expand([self.at(self.question.low, 0)])[0]

    def run_id(self, value: float, seed: int) -> str | None:
        """Returns the id of the run at this value and seed, or None if the family refuses it."""
        if (value, seed) not in self._ids:
            try:
                self._ids[value, seed] = self.expand([self.at(value, seed)])[0].id
            except UsageError:
                self._ids[value, seed] = None
        return self._ids[value, seed]

    def runs(self, tables: Tables) -> pd.DataFrame:
        """Returns the stored runs that this search could have asked for, whichever command did."""
        results = tables.results.reindex(columns=list(dict.fromkeys([*tables.results, self.knob])))
        values = pd.to_numeric(results[self.knob], errors="coerce")
        inside = results[values.between(self.question.low, self.question.high)]
        asked = map(self.run_id, values[inside.index].tolist(), inside.seed.tolist())
        return inside[inside.run_id.isin(list(asked))]

    def possible(self, value: float, tried: Collection[float] = ()) -> float:
        """Returns the nearest value that the family accepts, such as a width its heads divide."""
        steps = range(-_FARTHEST_VALID_NEIGHBOUR, _FARTHEST_VALID_NEIGHBOUR + 1)
        nearby = [
            value + step for step in (sorted(steps, key=abs) if self.question.integer else [0])
        ]
        for near in (*nearby, *sorted(tried, key=lambda other: abs(other - value))):
            if self.question.low <= near <= self.question.high and self.run_id(near, 0):
                return near
        return value


class ThresholdSearch:
    def __init__(
        self, command: SearchSpace, goal: Goal, extras: Extras, headline: Sequence[str]
    ) -> None:
        family, given, grid, expand = command
        self.name, spec = _knob(family.settings, str(goal.find))
        self.max_runs = goal.max_runs
        self._family = family
        self._extras = extras
        self._headline = headline
        self._level = HALF if extras.level is None else extras.level
        self._first_seeds = axes(family, given).get("seed", [])
        flag = spec.flag if not spec.prefix else self.name
        if goal.between and flag in given:
            raise UsageError(f"--between and --{flag} both say where to search. Give one.")
        if flag in goal.tune or self.name in goal.tune:
            raise UsageError(f"{flag} is in both --find and --tune. Leave it out of one.")
        ends = [f"{end:.15g}" for end in goal.between or ()]
        ranges: dict[str, list[Run]] = {}  # By the other chosen settings.
        for run in grid({**given, flag: ends} if ends else given):
            for origin in run.provenance:
                others = {k: v for k, v in origin.chosen.items() if k != self.name}
                ranges.setdefault(json.dumps(others), []).append(run)
        subjects: dict[tuple, _Subject] = {}
        for others, runs in ((json.loads(key), runs) for key, runs in ranges.items()):
            subject = self._subject(others, runs, None if spec.prefix else spec.kind, expand, goal)
            subjects.setdefault(
                (subject.run_id(subject.question.low, 0), subject.run_id(subject.question.high, 0)),
                subject,
            )
        self._subjects = list(subjects.values())
        if self.max_runs < (least := FIRST_LEVELS * len(self._subjects)):
            raise UsageError(
                f"--max_runs={self.max_runs} is too few for the first round, which takes "
                f"{FIRST_LEVELS} runs for each of {len(self._subjects)} conditions. Give at least "
                f"{least}, and expect to need about a hundred for each."
            )
        self.first_runs = expand(
            [
                subject.at(subject.possible(value), seed)
                for subject in self._subjects
                for value, seed in zip(
                    subject.question.first_values(),
                    fresh_seeds((), self._first_seeds),
                    strict=False,
                )
            ]
        )

    def _subject(
        self, point: Point, runs: Sequence[Run], kind: type | None, expand: Expand, goal: Goal
    ) -> _Subject:
        values: list[Any] = [self._cells(run).get(self.name) for run in runs]
        model = runs[0].settings.model
        if not all(type(value) in (int, float) for value in values):
            raise UsageError(
                f"--find={self.name} is no number that the model {model} has. Choose another "
                "setting, or give --between if it is auto."
            )
        low, high = goal.between or (min(values), max(values))
        if low == high:
            raise UsageError(
                f"--find={self.name} has only the value {low:g}. Give --between=LOW,HIGH."
            )
        assert goal.within
        integer = kind is int
        if not kind and all(type(value) is int for value in values):
            try:  # A default written 0 may mean 0.0, and only the user's code can tell.
                expand([{**point, self.name: low + 0.5, "seed": 0}])
            except UsageError:
                integer = True
        question = Question(low, high, goal.within, self._level, integer)
        ends = expand([{**point, self.name: f"{end:.15g}", "seed": 0} for end in (low, high)])
        if len(ends) < 2:
            raise UsageError(
                f"--find={self.name} changes nothing for the model {model}. Leave that model out."
            )
        # The family may round an end, as it would in any sweep.
        low, high = (self._cells(run)[self.name] for run in ends)
        return _Subject(point, self.name, dataclasses.replace(question, low=low, high=high), expand)

    def identity(self, id_of: Callable[[Run], str]) -> list[object]:
        ends = [[id_of(subject.lowest_run), subject.question.high] for subject in self._subjects]
        return ["find", self.name, self._extras.metric, self._level, sorted(ends)]

    def question(self, tables: Tables) -> tuple[str, str]:
        metric = self._extras.metric_in(tables, self._headline)
        words = f"for the {self.name} at which {metric} crosses {self._level:g}"
        return digest([words, sorted(subject.lowest_run.id for subject in self._subjects)]), words

    def next_points(self, tables: Tables, room: Room) -> list[Point]:
        found = [(subject, subject.runs(tables)) for subject in self._subjects]
        wanted = [self._next_values(subject, tables, runs) for subject, runs in found]
        sizes = [math.ceil(len(values) / room.width) for values in wanted]  # In waves.
        busy = [place for place, size in enumerate(sizes) if size]
        for place in itertools.islice(itertools.cycle(busy), -sum(sizes) % room.devices):
            sizes[place] += 1
        queues = []
        for (subject, runs), values, size in zip(found, wanted, sizes, strict=True):
            seeds = fresh_seeds(set(runs.seed), self._first_seeds)
            possible = [
                subject.possible(value, set(runs[self.name]))
                for value in np.resize(values, size * room.width).tolist()
            ]
            queues.append(list(map(subject.at, possible, seeds)))
        # In turn, so that the end of the budget falls on all alike.
        return [point for turn in itertools.zip_longest(*queues) for point in turn if point]

    def answer(self, tables: Tables) -> tuple[pd.DataFrame, list[str]]:
        cells = [self._cells(subject.lowest_run) for subject in self._subjects]
        chosen = dict.fromkeys(
            ["model", *(name for subject in self._subjects for name in subject.point)]
        )
        rows = []
        said = []
        for subject, settings in zip(self._subjects, cells, strict=True):
            runs = subject.runs(tables)
            found, outcome, words = self._verdict(subject, tables, runs)
            conditions = {name: settings.get(name) for name in chosen}
            row = {**thresholds.estimate(found), "runs": len(runs), "outcome": outcome}
            rows.append(thresholds.with_conditions(conditions, row))
            varying = (n for n in chosen if n != "model" and len({c.get(n) for c in cells}) > 1)
            label = [settings["model"], *(f"{n}={show_value(settings.get(n))}" for n in varying)]
            said.append(f"Search, {', '.join(label)}, {len(runs)} runs: {words}.")
        return pd.DataFrame(rows), said

    def _verdict(
        self, subject: _Subject, tables: Tables, runs: pd.DataFrame
    ) -> tuple[Crossing | NoCrossing, str, str]:
        """What it found, why it stopped, and both in words."""
        question = subject.question
        curve = self._curve(tables, runs)
        found = locate(curve, question.level, question.scale)
        spent = f"the budget of --max_runs={self.max_runs} was spent"
        if isinstance(found, NoCrossing):
            outcome = words = f"the {'curve' if found.needs_runs else 'mean'} {found.reason}"
            if self._next_values(subject, tables, runs):
                outcome = "budget spent"
                words = f"so far {words}, but {spent}. Raise that to go on"
        else:
            words = f"{self.name} = {thresholds.in_words(found.value, found.low, found.high)}, "
            if not question.is_settled(curve, found):
                too_soon = f"before it was surely within {question.within}"
                if self._next_values(subject, tables, runs):
                    outcome = "budget spent"
                    words += f"but {spent} {too_soon}. Raise that to go on"
                else:
                    outcome = "runs diverge"
                    words += f"but runs there diverged {too_soon}"
            elif np.isclose([found.low, found.high], [question.low, question.high], atol=0).any():
                outcome = "at the range's end"
                words += "but the interval may go on beyond the range. Widen --between"
            else:
                outcome = "reached"
                words = f"{words}which is within {question.within}"
        if diverged := len(runs) - len(curve.seeds):
            words += f". {diverged} runs diverged, and are left out"
        return found, outcome, words

    def _next_values(self, subject: _Subject, tables: Tables, runs: pd.DataFrame) -> list[float]:
        tried = set(runs[self.name])
        first = subject.question.first_values()
        known = {subject.run_id(value, 0) for value in tried}  # A family may round a value.
        needed = first if len(tried) < FIRST_LEVELS - 1 else (first[0], first[-1])
        if missing := [
            v for v in needed if subject.run_id(subject.possible(v, tried), 0) not in known
        ]:
            return missing
        curve = self._curve(tables, runs)
        return subject.question.next_values(curve, sorted(tried - set(curve.values)))

    def _curve(self, tables: Tables, runs: pd.DataFrame) -> Curve:
        metric = self._extras.metric_in(tables, self._headline)
        return thresholds.curve_of(tables, runs, self.name, metric or "")

    def _cells(self, run: Run) -> dict[str, Any]:
        return columns(self._family.settings, vars(run.settings))


def _knob(settings: type[Settings], flag: str) -> tuple[str, Spec]:
    declared = [spec for spec in specs(settings).values() if not spec.derived]
    numeric = [
        s.flag for s in declared if s.kind in (int, float) and s.name not in ("seed", "data_seed")
    ]
    name = next((spec.name for spec in declared if spec.flag == flag), flag)
    spec = spec_of_column(settings, name)
    if spec is None or not (spec.prefix or spec.flag in numeric):
        fault = "is not a setting" if spec is None else "is not a numeric knob"
        raise UsageError(
            f"--find={shown(flag)} {fault}.{did_you_mean(flag, numeric) if spec is None else ''} "
            f"Choose from: {', '.join(numeric)}."
        )
    return name, spec
