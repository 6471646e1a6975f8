"""Runs a search round by round. Each is written down before it trains, so a kill changes none."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import pandas as pd

from sgjax import files
from sgjax.config.grid import Point
from sgjax.config.inputs import digest
from sgjax.config.runs import Run
from sgjax.engine import distributed, runtime
from sgjax.engine.job import Experiment
from sgjax.engine.sweep import Sweep
from sgjax.store import migrations
from sgjax.store.tables import Tables

Expand = Callable[[Sequence[Point]], list[Run]]  # Under the sweep's preset, with no other flags.
_WIDTH_ON_AN_ACCELERATOR = 8


class SearchSpace(NamedTuple):
    """What was asked, apart from the search.

    Attributes:
        grid: The runs of some flags, as a sweep without a search would make them.
    """

    family: Experiment
    given: Mapping[str, Any]
    grid: Callable[[Mapping[str, Any]], list[Run]]
    expand: Expand


class Room(NamedTuple):
    """What the next round may hold.

    Attributes:
        runs: What is left of the budget.
        width: The runs that one device trains at once.
    """

    runs: int
    width: int = 1
    devices: int = 1


class Search(Protocol):
    name: str  # Of the setting that it varies.
    max_runs: int

    def identity(self, id_of: Callable[[Run], str]) -> list[object]:
        """Returns a JSON key. Searches with equal keys share their rounds and their budget."""

    def question(self, tables: Tables) -> tuple[str, str]:
        """The name under which a report keeps its verdict, and what it searched for, in words."""

    def next_points(self, tables: Tables, room: Room) -> list[Point]:
        """A point for each run of the next round, or none to stop."""

    def answer(self, tables: Tables) -> tuple[pd.DataFrame, list[str]]:
        """What it found, as a table and in words."""


def wave_width(parallel: int | None) -> int:
    """Returns a fixed wave width, so that all of a search's rounds share one compiled program."""
    return parallel or (1 if runtime.machine().platform == "cpu" else _WIDTH_ON_AN_ACCELERATOR)


def play(sweep: Sweep, search: Search, expand: Expand) -> list[Run]:
    """Returns the runs of all its rounds, those of earlier commands included."""
    family = sweep.experiment
    folder = sweep.store.directory / "searches"
    identity = search.identity(lambda run: run.id)
    path = folder / f"{digest(identity, 's')}.json"
    remedy = "Restore it from a copy, or move it away: the search keeps its runs, and counts anew."

    def read() -> list[list[Point]]:
        found = path if path.exists() else folder / migrations.journal(family, search.identity)
        return files.read_json(found, remedy, _checked) if found.exists() else []

    def decide() -> list[Point]:
        left = max(search.max_runs - sum(map(len, rounds)), 0)
        room = Room(left, sweep.options.parallel or 1, runtime.machine().devices)
        if points := search.next_points(sweep.tables(), room)[:left]:
            expand(points)  # A round that the family refuses must not be kept.
            files.write_json(path, {"search": identity, "rounds": [*rounds, points]})
        return points

    def finish(points: Sequence[Point]) -> list[Run]:
        runs = [_marked(run, search.name) for run in expand(points)] if points else []
        if runs:
            sweep.finish(runs)
        return runs

    rounds = distributed.broadcast(read)
    asked = finish([point for points in rounds for point in points])
    while points := distributed.broadcast(decide):
        rounds.append(points)
        asked += finish(points)
    return asked


def fresh_seeds(used: Collection[int], first: Sequence[int] = ()) -> Iterator[int]:
    later = itertools.count(max(first, default=-1) + 1)
    return (seed for seed in itertools.chain(first, later) if seed not in used)


def _marked(run: Run, name: str) -> Run:
    provenance = [dataclasses.replace(origin, search=name) for origin in run.provenance]
    return dataclasses.replace(run, provenance=provenance)


def _checked(journal: Any) -> list[list[Point]]:
    return [list(map(dict, points)) for points in dict(journal).get("rounds")]  # type: ignore[union-attr]
