"""Lists a directory's runs and how far they are. It imports nothing slow, and changes nothing."""

import collections
import contextlib
import datetime
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from sgjax import files
from sgjax.errors import UsageError
from sgjax.store import progress

_ORDER = ("training", "waiting", "stopped", "diverged", "done")


class _Run(NamedTuple):
    status: str
    settings: Mapping[str, Any]
    step: int | None
    steps: int | None
    rate: float | None = None  # Steps a second.

    @property
    def steps_left(self) -> int:
        return (self.steps or 0) - (self.step or 0)


def status(directory: epath.PathLike) -> str:
    """A table of the runs, with those that train first, and a line of totals."""
    place = files.as_path(directory)
    if not any((place / name).exists() for name in ("manifest.json", "records")):
        raise UsageError(f"{place} holds no sgjax sweep. Give the --out of a sweep.")
    runs = _runs(place)
    if not runs:
        return f"{place} has no runs yet."
    values = collections.defaultdict(set)
    names = dict.fromkeys(name for run in runs.values() for name in run.settings)
    for run in runs.values():
        for name in names:
            values[name].add(_text(run.settings.get(name)))
    varying = [name for name in names if len(values[name]) > 1 and name not in ("model", "seed")]
    shown = ["model", *varying, "seed"]

    def rank(run: _Run) -> tuple:
        cells = (run.settings.get(name) for name in shown)
        by_kind = ((0, c, "") if isinstance(c, int | float) else (1, 0, _text(c)) for c in cells)
        return _ORDER.index(run.status), *by_kind

    rows = [["run_id", *shown, "status", "step", "time left"]]
    for run_id, run in sorted(runs.items(), key=lambda item: rank(item[1])):
        step = "" if run.steps is None else f"{run.step or 0:,}/{run.steps:,}"
        left = _duration(run.steps_left / run.rate) if run.rate else ""
        rows.append([run_id, *(_text(run.settings.get(n)) for n in shown), run.status, step, left])
    return "\n".join([*_aligned(rows), _totals(list(runs.values()))])


def _runs(directory: epath.Path) -> dict[str, _Run]:
    # First, so that a run which finishes meanwhile is found among the records.
    unfinished = progress.read(directory)
    saved: dict[str, int] = {}
    for wave in _read_all(
        [p / "wave.json" for p in files.visible_entries(directory / "checkpoints/state")]
    ):
        saved |= {name: max(wave["step"], saved.get(name, 0)) for name in wave["run_ids"]}
    runs = {}
    for record in _read_all(files.json_files(directory / "records")):
        settings = record["settings"]
        origins = record.get("origins", ())
        chosen = {n: v for one in origins for n, v in (one["swept"] | one["given"]).items()}
        chosen |= {"model": settings["model"], "seed": settings["seed"]}
        taken = record["notes"].get("steps_taken")
        runs[record["run_id"]] = _Run(record["status"], chosen, taken, settings.get("steps"))
    for run_id, run in unfinished.items():
        if run.step is not None:
            runs[run_id] = _Run("training", run.settings, run.step, run.steps, run.rate)
        elif run.is_awaited or run_id not in runs:
            state = "waiting" if run.is_awaited else "stopped"
            runs[run_id] = _Run(state, run.settings, saved.get(run_id), run.steps)
    return runs


def _read_all(paths: Sequence[epath.Path]) -> Iterator[dict[str, Any]]:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # The sweep has just deleted it.
            yield files.read_json(path, "Move it out of the sweep.", dict)


def _totals(runs: Sequence[_Run]) -> str:
    counts = collections.Counter(run.status for run in runs)
    line = ", ".join(f"{counts[name]:,} {name}" for name in _ORDER if counts[name]) + "."
    if rate := sum(run.rate or 0 for run in runs):
        left = sum(run.steps_left for run in runs if run.status in ("training", "waiting"))
        line += f" At the present rate, the sweep has {_duration(left / rate)} left."
    if counts["stopped"]:
        line += " The sweep's command goes on with the stopped ones."
    return line


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def _text(value: Any) -> str:
    """JSON's escapes keep a control character from acting on the terminal."""
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return "-" if value is None else json.dumps(str(value), ensure_ascii=False)[1:-1]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
