"""Gives a drawn sweep's commands, and holds what each leaves behind against the oracle."""

import collections
import contextlib
import dataclasses
import json
import logging
import math
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import sgjax
from sgjax.analysis.export import figures
from tests.random_sweeps import observing, report
from tests.random_sweeps.data import Files, Knobs
from tests.random_sweeps.drawing import Command, Sweep, draw
from tests.random_sweeps.observing import Row, read_csv
from tests.random_sweeps.oracle import Oracle

_TABLES = ("results", "by_attribute", "categories", "errors", "curves")
_MOST_FAULTS_SHOWN = 12
# The refusals that a sweep may meet without a drawn mistake. Any other is a fault.
_FOLLOWS_FROM_THE_DATA = ("--patience would stop on test examples", "can be held out without")


@dataclasses.dataclass
class Outcome:
    """How a sweep without faults ended.

    Attributes:
        refusal: The message of the UsageError that it ended in, if any.
        partly_right: The runs that get some test examples right and some wrong.
        ties: The examples whose score a tie between logits had to explain.
    """

    refusal: str | None = None
    runs: int = 0
    partly_right: int = 0
    ties: int = 0
    seconds: float = 0


def check(seed: int, folder: Path) -> Outcome:
    """Runs the seed's sweep in an empty folder. Raises an AssertionError that lists any faults."""
    began = time.monotonic()
    sweep = draw(seed)
    source = _Directory(folder / "source", sweep)
    directory = _Directory(folder / "sweep", sweep, source)
    outcome = Outcome()
    try:
        if sweep.source:
            source.give(sweep.source)
        directory.give(sweep.first)
        directory.give(sweep.second)
    except _Refused as refusal:
        outcome.refusal = str(refusal)
    oracles = directory.oracles.values()
    outcome.runs = len(oracles)
    outcome.partly_right = sum(0 < float(one.results["ood_accuracy"]) < 1 for one in oracles)
    outcome.ties = sum(oracle.ties for oracle in oracles)
    outcome.seconds = time.monotonic() - began
    return outcome


def attempt(seed: int, check: Callable[[int, Path], Outcome], keep: Path | None) -> Outcome | str:
    """Calls `check`, and returns the traceback of a sweep that fails."""
    with tempfile.TemporaryDirectory() as temporary, _without_warnings():
        try:
            return check(seed, (keep or Path(temporary)) / str(seed))
        except Exception:
            return traceback.format_exc()


class _Refused(Exception):
    """A command ended in a UsageError before any training."""


class _Directory:
    """One sweep's directory, with the oracle of each run that has finished in it."""

    def __init__(self, path: Path, sweep: Sweep, source: "_Directory | None" = None) -> None:
        self.path = path
        self.sweep = sweep
        self.source = source
        self.oracles: dict[str, Oracle] = {}

    def give(self, command: Command) -> None:
        flags = self._flags(command)
        before = self._tables()
        evaluated: list[str] = []
        with _figures(self.sweep.saves_figures) as drawn:
            planned = None
            try:
                planned = sgjax.plan("pairs", **flags)
                asked = sgjax.sweep(
                    "pairs",
                    on_evaluation=lambda row: evaluated.append(row["run_id"]),
                    save_predictions=True,
                    quiet=True,
                    **flags,
                )
            except sgjax.UsageError as error:
                assert not evaluated and self._tables() == before, f"After training: {error}"
                assert planned is None, f"The plan accepted what the sweep refuses: {error}"
                reasons = filter(None, [command.mistake, *_FOLLOWS_FROM_THE_DATA])
                assert any(reason in str(error) for reason in reasons), f"Refused: {error}"
                raise _Refused(error) from None
        assert command.mistake is None, f"{command.mistake} should have been refused."
        tables = self._tables()
        assert sorted(asked.run_id) == sorted(planned.run_id), "The plan named other runs."
        statuses = dict(zip(planned.run_id, planned.status, strict=True))
        faults = [*self._growth_faults(command, before, tables, statuses, set(evaluated))]
        results = [run["results"][0] for run in tables.values()]
        for row in results:
            if row["run_id"] not in before and row["status"] == "done":
                faults += self._run_faults(command, row, tables[row["run_id"]])
        faults += self._retraining_faults(statuses)
        if not faults:  # The report is derived from the runs, and would repeat their faults.
            faults = self._report_faults(drawn, results)
        if not faults and self.sweep.redraws:
            with _figures(saves=False) as drawn:
                sgjax.report(self.path)
            faults = self._report_faults(drawn, results)
        assert not faults, "\n".join([f"{len(faults)} faults:", *faults[:_MOST_FAULTS_SHOWN]])

    def _flags(self, command: Command) -> dict[str, Any]:
        flags = {"out": self.path, "preset": "smoke", **command.flags}
        if "init_from" in flags:
            flags["init_from"] = str(self.source.path)
        data = command.data
        if not isinstance(data, Files):
            for name in Knobs._fields:
                flags[f"generator.{name}"] = sorted({getattr(own, name) for own in command.knobs})
            return flags | {"generator": data.function()}
        root = self.path.with_name(f"{self.path.name}-data")
        names = list(map(observing.folder_name, command.knobs))
        for name, knobs in zip(names, command.knobs, strict=True):
            data.write(root / name, knobs)
        folder = root / names[0]
        if len(self.sweep.second.knobs) > 1:
            folder = root / "{split}"
            flags["split"] = names
        flags["train"] = f"{folder}/train.{data.suffix}"
        flags["test"] = [f"{folder}/{name}.{data.suffix}" for name in data.language.tests]
        if data.language.has_id:
            flags["dev"] = f"{folder}/id.{data.suffix}"
        if data.language.has_ood_dev:
            flags["ood_dev"] = f"{folder}/ood_dev.{data.suffix}"
        return flags

    def _tables(self) -> dict[str, dict[str, list[Row]]]:
        """Each run's rows of each table."""
        runs: dict[str, dict[str, list[Row]]] = {}
        for table in _TABLES:
            for row in read_csv(self.path / f"{table}.csv"):
                runs.setdefault(row["run_id"], collections.defaultdict(list))[table].append(row)
        for name, tables in runs.items():
            tables["predictions"] = read_csv(self.path / "predictions" / f"{name}.csv")
        return runs

    def _growth_faults(
        self,
        command: Command,
        before: Mapping[str, Mapping[str, Sequence[Row]]],
        after: Mapping[str, Mapping[str, Sequence[Row]]],
        statuses: Mapping[str, str],
        evaluated: set[str],
    ) -> Iterator[str]:
        """Earlier rows stay as they were, and no finished run is evaluated again."""
        swept = [len(value) for value in command.flags.values() if isinstance(value, list)]
        if len(statuses) != (count := len(command.knobs) * math.prod(swept)):
            yield f"The plan has {len(statuses)} runs, and should have {count}"
        done = {name for name, status in statuses.items() if status in ("done", "diverged")}
        if done != (set(before) if self.sweep.growth in ("seeds", "knob") else set()):
            yield f"The plan has {statuses}, after {sorted(before)}"
        diverged = {name for name, own in after.items() if own["results"][0]["status"] != "done"}
        if evaluated - diverged != statuses.keys() - done - diverged or evaluated & done:
            yield f"It evaluated {sorted(evaluated)}, and planned {statuses}"
        if after.keys() != before.keys() | statuses.keys():
            yield f"results.csv has {sorted(after)}, and not the earlier and the planned runs"
            return
        for name, tables in before.items():
            for table, rows in tables.items():
                now = after[name][table]
                if len(rows) != len(now) or not all(map(_is_kept, rows, now)):
                    yield f"{name}: its rows of {table} were {rows[:2]}, and are {now[:2]}"

    def _retraining_faults(self, statuses: Mapping[str, str]) -> Iterator[str]:
        """Runs share their weights if they differ only in their tests or their metric."""
        shared = collections.defaultdict(set)
        trained = 0
        for name, oracle in self.oracles.items():
            notes = json.loads((self.path / "records" / f"{name}.json").read_text())["notes"]
            steering = oracle.run.splits["id"] if oracle.results["patience"] else []
            pairs = tuple((one.source, one.answers) for one in [*oracle.run.training, *steering])
            swept = tuple(oracle.results[flag] for flag in ("seed", "model", "learning_rate"))
            shared[pairs, swept].add((notes["weights"], notes["row"]))
            if "trained_as" in notes and statuses.get(name) == "to do":
                yield f"{name} was only scored, but the plan was to train it"
            trained += "trained_as" not in notes
        weights = set().union(*shared.values())
        # Under --patience a user's model is known by its traced evaluation, which has the tests.
        may_repeat = any(
            ":" in oracle.results["model"] and oracle.results["patience"]
            for oracle in self.oracles.values()
        )
        most = len(self.oracles) if may_repeat else len(shared)
        if len(weights) != trained or not len(shared) <= trained <= most:
            yield f"{trained} runs trained {len(weights)} networks, where {len(shared)} differ"

    def _run_faults(self, command: Command, row: Row, tables: Mapping[str, list[Row]]) -> list[str]:
        (loaded,) = sgjax.load(self.path, run_id=row["run_id"])
        faults = []
        source = None
        if "init_from" in command.flags:
            oracles = self.source.oracles.values()
            (source,) = (one for one in oracles if one.results["seed"] == row["seed"])
            named = {own["run_id"]: own["source"] for own in read_csv(self.path / "init_from.csv")}
            if named[row["run_id"]] != source.run.name:
                faults.append(f"init_from.csv should name {source.run.name} for {row['run_id']}")
        for step in command.flags.get("keep_steps", ()):
            if step <= loaded.step:
                (kept,) = sgjax.load(self.path, step, run_id=row["run_id"])
                assert kept.step == step and kept.params.keys() == loaded.params.keys()
        with _without_warnings():  # Of each unknown word.
            run = observing.observe(command, row, loaded, source.run if source else None)
            if source:
                run.inherited_values = source.trained_values()
            oracle = self.oracles[run.name] = Oracle(run, tables)
            return faults + oracle.faults()

    def _report_faults(self, drawn: Sequence[Any], results: Sequence[Row]) -> list[str]:
        page = (self.path / "report.html").read_text("utf-8")
        summary = read_csv(self.path / "summary.csv")
        return report.faults(page, drawn, results, summary, self.oracles)


def _is_kept(was: Row, now: Row) -> bool:
    """Further runs may add columns, and may turn a column's whole numbers into real ones."""
    return all(
        cell.removesuffix(".0") == now.get(name, "").removesuffix(".0")
        for name, cell in was.items()
    )


@contextlib.contextmanager
def _figures(saves: bool) -> Iterator[list[Any]]:
    """Collects a report's figures. Saving them takes most of its time."""
    drawn = []
    save = figures.save_figure

    def collect(figure: Any, *place: Any) -> bytes:
        drawn.append(figure)
        return save(figure, *place) if saves else b""

    with mock.patch.object(figures, "save_figure", collect):
        yield drawn


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    usual = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(usual)
