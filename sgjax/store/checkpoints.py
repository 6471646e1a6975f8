"""Orbax checkpoints of whole waves, without padding: training state, and finished weights.

Only process 0 uses this. A state checkpoint counts once its `wave.json`, written last, exists.
"""

import collections
import dataclasses
import hashlib
import json
import logging
import threading
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from sgjax import files
from sgjax.arrays import PyTree
from sgjax.config.inputs import digest
from sgjax.errors import UsageError
from sgjax.store import migrations, orbax_io
from sgjax.store.records import Entry, trained_as

LAST_STATE = "last_state"  # In a record's notes, it names all that training would go on from.
_INDEX = "wave.json"
_KEPT_PER_RUN = 2  # The older one stands in when the newer is damaged.

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SavedWave:
    """What is known of a state checkpoint without reading its arrays. All of it is plain JSON.

    Attributes:
        runs: What each run is, so that a command finds it as it would a finished one.
    """

    run_ids: list[str]
    step: int
    layout: dict[str, Any]
    curves: list[list[dict[str, Any]]]
    runs: list[Entry] = dataclasses.field(default_factory=list)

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
        self._shared = False
        self._lock = threading.Lock()  # Guards `_saved` and `_finished`.
        self._expected: dict[str, Entry] = {}
        # A wave's runs share one checkpoint.
        self._last_loaded: tuple[epath.Path | None, PyTree] = (None, None)

    def open(self, shared: bool = False) -> None:
        """Finds what can be resumed, and clears away what a killed process left half done.

        Args:
            shared: Whether a cluster's jobs write here too. Their waves are then left alone.
        """
        self._shared = shared
        self._saved = self.waves()
        if shared:
            return
        for path in files.visible_entries(self._states):
            if path.is_dir() and not _index(path):
                files.remove_tree(path)
        for path in files.visible_entries(self._directory / "weights"):
            if ".orbax-checkpoint-tmp" in path.name:
                files.remove_tree(path)

    def waves(self) -> list[SavedWave]:
        """Lists the state checkpoints now on disk, and changes nothing."""
        return list(filter(None, map(_index, files.visible_entries(self._states))))

    def expect(self, runs: Iterable[Entry]) -> None:
        """Describes the runs whose states may be saved."""
        described = {run["run_id"]: run for run in runs}
        with self._lock:
            self._expected |= described
            self._finished -= described.keys()  # A finished run may train again.

    def latest(self, run_ids: Container[str]) -> dict[str, SavedWave]:
        """The newest usable checkpoint of each of these runs that has one."""
        usable = (wave for wave in list(self._saved) if wave.name not in self._unusable)
        by_age = sorted(usable, key=lambda wave: (wave.step, wave.name))
        return {run_id: wave for wave in by_age for run_id in wave.run_ids if run_id in run_ids}

    def save_state(self, wave: SavedWave, arrays: dict[str, Any]) -> None:
        """Saves named arrays whose first axis follows `wave.run_ids`."""
        described = [self._expected[name] for name in wave.run_ids if name in self._expected]
        wave = dataclasses.replace(wave, runs=described)
        with self._lock:
            for same in [saved for saved in self._saved if saved.name == wave.name]:
                self._delete(same)
        orbax_io.save(self._states / wave.name / "arrays", arrays)
        files.write_json(self._states / wave.name / _INDEX, dataclasses.asdict(wave))
        with self._lock:
            self._saved.append(wave)
            self._prune()

    def load_latest(self, run_ids: Sequence[str]) -> dict[str, Any] | None:
        """The runs' part of their newest checkpoint: its `name`, what was `saved`, its `arrays`.

        None if no run has one. Empty if they have different ones, or it cannot be read.
        """
        latest = self.latest(set(run_ids))
        if not latest:
            return None
        wave = next(iter(latest.values()))
        if any(latest.get(run_id) is not wave for run_id in run_ids):
            return {}
        try:
            arrays = migrations.state(
                jax.device_get(orbax_io.load(self._states / wave.name / "arrays"))
            )
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds, some bare.
            self.reject(wave.name, " ".join(str(error).split()))
            return {}
        rows = [wave.run_ids.index(run_id) for run_id in run_ids]
        saved = SavedWave(list(run_ids), wave.step, wave.layout, [wave.curves[row] for row in rows])
        arrays = {name: array[rows] for name, array in arrays.items()}
        return {"name": wave.name, "saved": vars(saved), "arrays": arrays}

    def reject(self, name: str, reason: str) -> None:
        if name not in self._unusable:
            _logger.warning(
                "Checkpoint %s cannot be used (%.120s). Its runs go back to the one before, "
                "or start again.",
                self._states / name,
                reason,
            )
        self._unusable.add(name)

    def save_weights(self, run_ids: Sequence[str], params: PyTree, about: Any = None) -> str:
        """Saves parameters whose first axis follows `run_ids`, and returns the name to load.

        The name follows from the weights, so that no others can ever take their place.
        """
        name = _weights_name(run_ids, params)
        orbax_io.save(self._directory / "weights" / name, params)
        (self._directory / "weights" / f".{name}").unlink(missing_ok=True)  # They are whole now.
        if about is not None:
            files.write_json(self._directory / "weights" / f"{name}.json", about)
        return name

    def keep(self, run_ids: Sequence[str], step: int, params: PyTree) -> None:
        """Saves weights from along the way. Each run's note, written last, says where they lie."""
        name = self.save_weights(run_ids, params)
        for row, run_id in enumerate(run_ids):
            self.note_kept(run_id, step, {"weights": name, "row": row})

    def note_kept(self, run_id: str, step: int, notes: Mapping[str, Any]) -> None:
        place = {name: notes[name] for name in ("weights", "row")}
        files.write_json(self._directory / "kept" / run_id / f"{step}.json", place)

    def kept_steps(self, run_id: str) -> list[int]:
        return sorted(
            int(path.stem) for path in files.json_files(self._directory / "kept" / run_id)
        )

    def steps_with_weights(self, record: Mapping[str, Any]) -> list[int]:
        last = record["notes"]["steps_taken"]
        return [*(step for step in self.kept_steps(trained_as(record)) if step < last), last]

    def kept(self, run_id: str, step: int) -> dict[str, Any]:
        """Returns the notes with which `load_run` loads the weights kept at this step."""
        if not (path := self._directory / "kept" / run_id / f"{step}.json").exists():
            steps = ", ".join([*map(str, self.kept_steps(run_id)), "the last"])
            raise UsageError(
                f"{run_id} kept no weights at step {step}, only at {steps}. Give its sweep's "
                f"command again with --keep_steps={step}."
            )
        return files.read_json(path, "Restore it from a copy.", dict)

    def all_kept(self) -> Iterator[tuple[str, int, dict[str, Any]]]:
        """The id, the step and the notes of all weights from along the way."""
        for folder in files.visible_entries(self._directory / "kept"):
            for step in self.kept_steps(folder.name):
                yield folder.name, step, self.kept(folder.name, step)

    def drop_kept(self, run_id: str) -> None:
        files.remove_tree(self._directory / "kept" / run_id)

    def save_without(self, name: str, unused: Container[int]) -> tuple[str, list[int]]:
        """Saves the other rows of these weights as new ones. Returns their name, and those rows."""
        params = self._load(name, "Restore them, or remove their other runs too.")
        rows = [row for row in range(len(jax.tree.leaves(params)[0])) if row not in unused]
        some = jax.tree.map(lambda leaf: np.asarray(leaf)[rows], params)
        about = None
        if (path := self._directory / "weights" / f"{name}.json").exists():
            about = files.read_json(path, "Restore it from a copy.", lambda stored: stored)
        if isinstance(about, dict) and about.keys() == {"layout", "curves"}:  # Of a last state.
            about["curves"] = [about["curves"][row] for row in rows]
        # Records may name it already, if a kill came after this.
        if self.has_weights({"weights": (new := _weights_name([name], some))}):
            if about is not None:
                files.write_json(path.with_stem(new), about)
            return new, rows
        return self.save_weights([name], some, about), rows

    def drop_weights(self, name: str) -> None:
        """The folder goes under a mark, so that a kill never leaves half of it looking whole."""
        path = self._directory / "weights" / name
        files.write_atomically(mark := path.with_name(f".{name}"), "")
        files.remove_tree(path)
        path.with_suffix(".json").unlink(missing_ok=True)
        mark.unlink()

    def save_description(self, about: Any) -> str:
        """Saves the description of a run that reuses another's weights, and returns its name."""
        name = digest(about, "w")
        files.write_json(self._directory / "weights" / f"{name}.json", about)
        return name

    def load_description(self, notes: Mapping[str, Any]) -> Any:
        path = self._directory / "weights" / f"{notes.get('description', notes['weights'])}.json"
        if not path.exists():
            raise UsageError(f"{path} is missing, and has the run's vocabulary. Restore it.")
        return files.read_json(path, "Restore it from a copy.", migrations.description)

    def describe_run(self, record: Mapping[str, Any]) -> Any:
        return migrations.description_of(self.load_description(record["notes"]), record)

    def save_base(self, record: Mapping[str, Any]) -> None:
        path = self._directory / "pretraining" / f"{record['run_id']}.json"
        files.write_json(path, {"format": migrations.FORMAT, **record})

    def bases(self) -> list[Any]:
        """The records of the pretraining runs."""
        return list(map(migrations.base, files.json_files(self._directory / "pretraining")))

    def has_weights(self, notes: Mapping[str, Any]) -> bool:
        """Whether the weights exist, and are not a copy that a merge left unfinished."""
        path = self._directory / "weights" / notes["weights"]
        return path.exists() and not path.with_name(f".{path.name}").exists()

    def load_run(self, notes: Mapping[str, Any], remedy: str) -> PyTree:
        """The weights of the finished run whose record has these notes."""
        return jax.tree.map(lambda leaf: leaf[notes["row"]], self._load(notes["weights"], remedy))

    def _load(self, name: str, remedy: str) -> PyTree:
        path = self._directory / "weights" / name
        try:
            if self._last_loaded[0] != path:
                self._last_loaded = path, orbax_io.load(path)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # As in load_latest.
            cause = type(error).__name__
            raise UsageError(f"The weights in {path} cannot be read ({cause}). {remedy}") from error
        return self._last_loaded[1]

    def release(self, *run_ids: str) -> None:
        """Notes that runs are finished, so their optimiser states may go."""
        with self._lock:
            self._finished.update(run_ids)
            self._prune()

    def _prune(self) -> None:
        newer: collections.Counter[str] = collections.Counter()
        for wave in sorted(self._saved, key=lambda wave: wave.step, reverse=True):
            unfinished = [run_id for run_id in wave.run_ids if run_id not in self._finished]
            if self._shared and not self._expected.keys() >= {*wave.run_ids}:
                continue
            if all(newer[run_id] >= _KEPT_PER_RUN for run_id in unfinished):
                self._delete(wave)
            elif wave.name not in self._unusable:
                newer.update(unfinished)

    def _delete(self, wave: SavedWave) -> None:
        self._saved.remove(wave)
        self._unusable.discard(wave.name)
        (self._states / wave.name / _INDEX).unlink(missing_ok=True)
        files.remove_tree(self._states / wave.name)


def weights_digest(params: PyTree) -> str:
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(params):
        hashed.update(np.asarray(leaf).tobytes())
    return hashed.hexdigest()


def _index(path: epath.Path) -> SavedWave | None:
    try:
        return SavedWave(**migrations.wave(json.loads((path / _INDEX).read_bytes())))
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        return None


def _weights_name(run_ids: Sequence[str], params: PyTree) -> str:
    return _wave_name([*run_ids, weights_digest(params)])


def _wave_name(run_ids: Sequence[str]) -> str:
    return "w" + hashlib.sha256(" ".join(run_ids).encode()).hexdigest()[:15]
