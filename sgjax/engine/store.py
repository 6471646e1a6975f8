"""The sweep directory: its manifest, its lock and the record of each finished run."""

import contextlib
import dataclasses
import datetime
import json
import logging
import math
import sys
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import filelock
from etils import epath

from sgjax import files, stamps
from sgjax.engine.experiment import Experiment, Result
from sgjax.errors import UsageError

FORMAT_VERSION = 1

_logger = logging.getLogger(__name__)


class Store:
    """A sweep directory. Nothing is created or changed except inside `writing`."""

    def __init__(self, directory: epath.PathLike) -> None:
        self.directory = files.as_path(directory)
        self._manifest_path = self.directory / "manifest.json"
        self._records = self.directory / "records"

    def manifest(self) -> dict[str, Any] | None:
        """The manifest, or None where the directory holds no sweep."""
        if not self.directory.is_dir() or not self._manifest_path.exists():
            return None
        manifest = _read_json(
            self._manifest_path, "Restore it from a copy, or choose another --out."
        )
        if not isinstance(manifest, dict) or manifest.get("created_by") != "sgjax":
            return None
        if manifest["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{self.directory} is in format {manifest['format_version']}, and this sgjax "
                f"reads up to format {FORMAT_VERSION}. Upgrade sgjax."
            )
        return manifest

    def finished_family(self) -> str:
        """The family of a sweep that has something to show."""
        manifest = self.manifest()
        if manifest is None:
            raise UsageError(f"{self.directory} holds no sgjax sweep. Give the --out of a sweep.")
        if not self.finished_ids():
            raise UsageError(
                f"{self.directory} has no finished run yet. Let its sweep go on first."
            )
        return manifest["family"]

    def check_holds(self, family: str) -> None:
        """Refuses a directory that is neither empty nor a sweep of this family."""
        remedy = "Choose a new or empty directory."
        if self.directory.exists() and not self.directory.is_dir():
            raise UsageError(f"--out={self.directory} is a file. {remedy}")
        manifest = self.manifest()
        if manifest is None and (entries := files.visible_entries(self.directory)):
            raise UsageError(
                f"--out={self.directory} holds {entries[0].name} and is no sweep. {remedy}"
            )
        if manifest is not None and manifest["family"] != family:
            raise UsageError(
                f"--out={self.directory} holds a sweep of the {manifest['family']} family, "
                f"not of {family}. {remedy}"
            )

    @contextlib.contextmanager
    def writing(self, family: str) -> Iterator[None]:
        """Makes this process the only writer. A bucket cannot be locked, nor can some disks."""
        self.check_holds(family)
        self.directory.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            if not files.is_bucket(self.directory) and _can_be_locked(self.directory):
                try:
                    stack.enter_context(filelock.FileLock(self.directory / ".lock", timeout=0))
                except filelock.Timeout:
                    raise UsageError(
                        f"Another process is running the sweep in {self.directory}. "
                        "Wait for it, stop it, or choose another --out."
                    ) from None
            yield

    def log_command(self, family: str, command: Mapping[str, Any]) -> int:
        """Adds a command to the manifest and returns its number. The top level is the latest's."""
        earlier = self.manifest() or {"commands": []}
        for aspect in ("hardware", "versions"):
            before = earlier.get(aspect, {})
            changes = [
                f"{name} {before[name]} is now {now}"
                for name, now in command[aspect].items()
                if before.get(name, now) != now
            ]
            if changes:
                _logger.warning(
                    "This sweep last ran with other %s (%s). Old and new runs agree "
                    "statistically, not bit for bit.",
                    aspect,
                    "; ".join(changes),
                )
        started = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        commands = [*earlier["commands"], {"started": started, **command}]
        manifest = {
            "created_by": "sgjax",
            "format_version": FORMAT_VERSION,
            "family": family,
            **{key: command[key] for key in ("device_count", "hardware", "versions", "precision")},
            "commands": commands,
        }
        files.write_json(self._manifest_path, manifest)
        return len(commands) - 1

    def finished_ids(self) -> set[str]:
        return {path.stem for path in self._record_paths()}

    def records(self) -> list[dict[str, Any]]:
        return [self.record(path.stem) for path in self._record_paths()]

    def record(self, run_id: str) -> dict[str, Any]:
        remedy = "Delete it, and the sweep's command trains that run again."
        return _read_json(self._records / f"{run_id}.json", remedy)

    def commit(self, experiment: Experiment, result: Result, command: int) -> None:
        """Writes a run's record, which is what makes it finished. It never changes afterwards."""
        settings = dataclasses.asdict(result.run.settings)
        record = {
            "run_id": result.run.id,
            "revision": experiment.revision,
            "stamps": stamps.of(settings),
            "command": command,
            "status": result.status,
            "settings": settings,
            "metrics": result.metrics,
            "notes": result.notes,
            "tables": result.tables,
        }
        files.write_json(self._records / f"{result.run.id}.json", _strict_json(record))

    def _record_paths(self) -> list[epath.Path]:
        return [path for path in files.visible_entries(self._records) if path.suffix == ".json"]


def _can_be_locked(directory: epath.Path) -> bool:
    """Without flock, filelock would use a marker file, and a killed sweep leave it in the way."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=directory, prefix=".") as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            _logger.warning(
                "%s cannot be locked (%s). Never run two sweeps in it at the same time.",
                *(directory, error.strerror),
            )
            return False
    return True


def _read_json(path: epath.Path, remedy: str) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is damaged ({error}). {remedy}") from None


def _strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null, and a blank cell in the tables."""
    if isinstance(value, Mapping):
        return {key: _strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
