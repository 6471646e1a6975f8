"""How far a directory's unfinished runs are, for another process to read. It imports no JAX."""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from sgjax import files

FOLDER = ".progress"
_SECONDS, _SECONDS_ON_A_SLOW_DISK = 1.0, 30.0
_SILENT_SECONDS = 60  # Beyond the interval. The clocks of a cluster's hosts may differ a little.


class Writer:
    """One process's two files: the runs that it has to do, and a heartbeat with their steps."""

    def __init__(self, directory: epath.Path, is_slow_disk: bool) -> None:
        self._path = directory / FOLDER / f"{uuid.uuid4().hex[:8]}.json"
        self._interval = _SECONDS_ON_A_SLOW_DISK if is_slow_disk else _SECONDS
        self._expected: dict[str, Any] = {}
        self._writing = threading.Lock()
        # By run id: the time and the step when it was first seen to move, and the latest.
        self._seen: dict[str, tuple[tuple[float, int], tuple[float, int]]] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """After a stop or an error, the list of runs stays."""
        ended = threading.Event()
        heartbeat = threading.Thread(target=self._beat, args=(ended,), daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            ended.set()
            heartbeat.join()
            self._path.unlink(missing_ok=True)
        self._path.with_suffix(".runs").unlink(missing_ok=True)

    def expect(self, runs: Mapping[str, Mapping[str, Any]]) -> None:
        """By id, each run's `steps` and chosen `settings`."""
        if runs:
            self._expected |= runs
            files.write_atomically(self._path.with_suffix(".runs"), json.dumps(self._expected))
            self._write()

    def advance(self, run_ids: Sequence[str], step: int) -> None:
        now = time.monotonic(), step
        for run_id in run_ids:
            first, latest = self._seen.get(run_id, ((0.0, step), (0.0, step)))
            if step != latest[1]:  # Its first chunk has waited for the compiler.
                first, latest = first if first[0] else now, now
            self._seen[run_id] = first, latest

    def finish(self, run_id: str) -> None:
        self._seen.pop(run_id, None)
        self._expected.pop(run_id, None)

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(self._interval):
            if self._expected:
                with contextlib.suppress(OSError):  # A full disk shows where it matters.
                    self._write()

    def _write(self) -> None:
        training, expected = {}, list(self._expected)
        for run_id, ((began, first), (now, step)) in list(self._seen.items()):
            rate = (step - first) / (now - began) if step > first else None
            training[run_id] = {"step": step, "rate": rate}
        state: dict[str, Any] = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "interval": self._interval,
        }
        state |= {"time": time.time(), "to_do": expected, "training": training}
        with self._writing:
            files.write_atomically(self._path, json.dumps(state))


class Unfinished(NamedTuple):
    """A run that a command has asked for.

    Attributes:
        is_awaited: Whether that command still runs.
        step, rate: While it trains, and the second in steps a second.
    """

    settings: Mapping[str, Any]
    steps: int | None
    is_awaited: bool = False
    step: int | None = None
    rate: float | None = None


def read(directory: epath.Path) -> dict[str, Unfinished]:
    """By id. Some of them may have finished since."""
    found: dict[str, Unfinished] = {}
    for path in files.visible_entries(directory / FOLDER):
        if path.suffix != ".runs":
            continue
        state = _read_json(path.with_suffix(".json"))
        state = state if state and _is_alive(state) else {"to_do": [], "training": {}}
        to_do = set(state["to_do"])
        for run_id, about in _read_json(path).items():
            run = Unfinished(
                **about, is_awaited=run_id in to_do, **state["training"].get(run_id, {})
            )
            # A cluster's job knows more than its submitter.
            known = found.get(run_id, run)
            found[run_id] = max(known, run, key=lambda one: (one.step is not None, one.is_awaited))
    return found


def clear(directory: epath.Path) -> None:
    files.remove_tree(directory / FOLDER)


def _read_json(path: epath.Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:  # Its process has just ended.
        return {}


def _is_alive(state: Mapping[str, Any]) -> bool:
    if state["host"] == socket.gethostname():
        try:
            os.kill(state["pid"], 0)  # It sends nothing.
        except ProcessLookupError:
            return False
        except PermissionError:  # It is another user's.
            pass
    return time.time() - state["time"] < state["interval"] + _SILENT_SECONDS
