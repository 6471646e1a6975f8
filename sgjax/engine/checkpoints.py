"""Orbax checkpoints of whole waves, without padding: training state, and finished weights.

Only process 0 uses this. A state checkpoint counts once its `wave.json`, written last, exists.
"""

import collections
import dataclasses
import functools
import hashlib
import json
import logging
import os
import re
import sys
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any

import jax
from etils import epath

from sgjax import files
from sgjax.errors import UsageError

_INDEX = "wave.json"
_KEPT_PER_RUN = 2  # The older one stands in when the newer is damaged.

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SavedWave:
    """What is known of a state checkpoint without reading its arrays. All of it is plain JSON."""

    run_ids: list[str]
    step: int
    layout: dict[str, Any]
    curves: list[list[dict[str, Any]]]

    @property
    def name(self) -> str:
        return f"{_wave_name(self.run_ids)}-{self.step}"


class Checkpoints:
    def __init__(self, directory: epath.Path) -> None:
        self._directory = directory
        self._states = directory / "state"
        self._saved: list[SavedWave] = []
        self._unusable: set[str] = set()  # Not deleted, since the fault may be a passing one.
        self._finished: set[str] = set()
        self._last_loaded: tuple[Any, Any] = None, None  # A wave's runs share one checkpoint.

    def open(self, finished: Collection[str]) -> None:
        """Finds what can be resumed, and clears away what a killed process left half done."""
        self._finished = set(finished)
        for path in files.visible_entries(self._states):
            try:
                self._saved.append(SavedWave(**json.loads((path / _INDEX).read_bytes())))
            except (FileNotFoundError, TypeError, ValueError):
                path.rmtree()
            except NotADirectoryError:
                continue
        for path in files.visible_entries(self._directory / "weights"):
            if ".orbax-checkpoint-tmp" in path.name:
                path.rmtree()
        self._prune()

    def latest(self, run_ids: Container[str]) -> dict[str, SavedWave]:
        """The newest usable checkpoint of each of these runs that has one."""
        usable = (wave for wave in self._saved if wave.name not in self._unusable)
        by_age = sorted(usable, key=lambda wave: (wave.step, wave.name))
        return {run_id: wave for wave in by_age for run_id in wave.run_ids if run_id in run_ids}

    def save_state(self, wave: SavedWave, arrays: dict[str, Any]) -> None:
        """Saves named arrays whose first axis follows `wave.run_ids`."""
        for same in [saved for saved in self._saved if saved.name == wave.name]:
            self._delete(same)
        _save(self._states / wave.name / "arrays", arrays)
        files.write_json(self._states / wave.name / _INDEX, dataclasses.asdict(wave))
        self._saved.append(wave)
        self._prune()

    def load_state(self, wave: SavedWave) -> dict[str, Any] | None:
        """The saved arrays, or None if they cannot be read."""
        try:
            return jax.device_get(_load(self._states / wave.name / "arrays"))
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds, some bare.
            self.reject(wave, " ".join(str(error).split()))
            return None

    def reject(self, wave: SavedWave, reason: str) -> None:
        if wave.name not in self._unusable:
            _logger.warning(
                "Checkpoint %s cannot be used (%.120s). Its runs go back to the one before, "
                "or start again.",
                *(self._states / wave.name, reason),
            )
        self._unusable.add(wave.name)

    def save_weights(self, run_ids: Sequence[str], params: Any, about: Any = None) -> str:
        """Saves parameters whose first axis follows `run_ids`, and returns the name to load."""
        name = _wave_name(run_ids)
        _save(self._directory / "weights" / name, params)
        if about is not None:
            files.write_json(self._directory / "weights" / f"{name}.json", about)
        return name

    def keep(self, run_ids: Sequence[str], step: int, params: Any) -> None:
        """Saves weights from along the way. Each run's note, written last, says where they lie."""
        name = f"{_wave_name(run_ids)}-{step}"
        _save(self._directory / "weights" / name, params)
        for row, run_id in enumerate(run_ids):
            notes = {"weights": name, "row": row}
            files.write_json(self._directory / "kept" / run_id / f"{step}.json", notes)

    def kept(self, run_id: str, step: int) -> dict[str, Any]:
        """What `load_run` takes."""
        paths = {
            path.stem: path for path in files.visible_entries(self._directory / "kept" / run_id)
        }
        if str(step) not in paths:
            steps = ", ".join([*sorted(paths, key=lambda name: (len(name), name)), "the last"])
            raise UsageError(
                f"{run_id} kept no weights at step {step}, only at {steps}. Train it in a new "
                f"directory with --keep_steps={step}."
            )
        return files.read_json(paths[str(step)], "Restore it from a copy.", dict)

    def load_description(self, name: str) -> Any:
        path = self._directory / "weights" / f"{name}.json"
        remedy = "Restore it from a copy, or move it away: the run's settings then stand in for it."
        return files.read_json(path, remedy, lambda about: about) if path.exists() else None

    def load_run(self, notes: Mapping[str, Any], remedy: str) -> Any:
        """The weights of the finished run whose record has these notes."""
        path = self._directory / "weights" / notes["weights"]
        try:
            if self._last_loaded[0] != path:
                self._last_loaded = path, _load(path)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # As in load_state.
            cause = type(error).__name__
            raise UsageError(f"The weights in {path} cannot be read ({cause}). {remedy}") from error
        return jax.tree.map(lambda leaf: leaf[notes["row"]], self._last_loaded[1])

    def release(self, run_id: str) -> None:
        """Notes that a run is finished, so its optimiser state may go."""
        self._finished.add(run_id)
        self._prune()

    def _prune(self) -> None:
        newer: collections.Counter[str] = collections.Counter()
        for wave in sorted(self._saved, key=lambda wave: wave.step, reverse=True):
            unfinished = [run_id for run_id in wave.run_ids if run_id not in self._finished]
            if all(newer[run_id] >= _KEPT_PER_RUN for run_id in unfinished):
                self._delete(wave)
            elif wave.name not in self._unusable:
                newer.update(unfinished)

    def _delete(self, wave: SavedWave) -> None:
        self._saved.remove(wave)
        self._unusable.discard(wave.name)
        (self._states / wave.name / _INDEX).unlink(missing_ok=True)
        (self._states / wave.name).rmtree(missing_ok=True)


def _wave_name(run_ids: Sequence[str]) -> str:
    return "w" + hashlib.sha256(" ".join(run_ids).encode()).hexdigest()[:15]


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and of no use to a dry run or a refusal.

    # Naming process 0 as the only member keeps orbax from waiting for the other hosts.
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _save(path: epath.Path, tree: Any) -> None:
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(path, tree, force=True)
    except ValueError as error:  # TensorStore's kind for a failed write.
        code = re.search(r"os_error_code='(\d+)'", str(error))
        cause = os.strerror(int(code[1])) if code else " ".join(str(error).split())[:200]
        raise OSError(f"{path} could not be saved ({cause})") from error


def _load(path: epath.Path) -> Any:
    try:
        with _checkpointer() as checkpointer:
            return checkpointer.restore(path)
    except Exception:
        _silence_late_reads()
        raise


@functools.cache
def _silence_late_reads() -> None:
    """When one read fails, orbax closes its loop, and each read still under way complains."""
    earlier = sys.unraisablehook

    def hook(fault: Any) -> None:
        if str(fault.exc_value) != "Event loop is closed":
            earlier(fault)

    sys.unraisablehook = hook
