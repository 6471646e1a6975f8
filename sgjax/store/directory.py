"""The sweep directory: its manifest, its lock and the record of each finished run."""

import collections
import contextlib
import dataclasses
import datetime
import io
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import filelock
import numpy as np
from etils import epath

from sgjax import files
from sgjax.config.inputs import Fingerprint, digest
from sgjax.config.provenance import Provenance
from sgjax.config.runs import FamilySpec
from sgjax.errors import UsageError
from sgjax.store import migrations, records
from sgjax.store.records import Record
from sgjax.store.submissions import Submission

_LATEST = ("device_count", "hardware", "versions", "precision")  # Repeated at the manifest's top.
_RESTORE = "Restore it from a copy, or move it out of the sweep:"

_logger = logging.getLogger(__name__)


class Store:
    """A sweep directory. Nothing is created or changed except inside `writing`."""

    def __init__(self, directory: epath.PathLike) -> None:
        self.directory = files.as_path(directory)
        self._manifest_path = self.directory / "manifest.json"
        self._records = self.directory / "records"
        self._origins = self.directory / "origins"
        self._read: dict[str, Record] = {}  # By file name.
        self._amendments_path = self.directory / "amendments.json"
        self._amended: dict[str, dict[str, Any]] | None = None
        self._unsaved = False
        self.is_locked = False

    def manifest(self) -> dict[str, Any] | None:
        """Reads the manifest. None if the directory has none, or another program's."""
        if not self.directory.is_dir() or not self._manifest_path.exists():
            return None
        remedy = f"{_RESTORE} every result is in records/, and it only lists the commands."
        return files.read_json(self._manifest_path, remedy, self._checked_manifest)

    def _checked_manifest(self, manifest: Any) -> dict[str, Any] | None:
        maker = manifest.get("created_by") if isinstance(manifest, dict) else None
        if maker != "sgjax" and (maker or not files.json_files(self._records)):
            return None
        if not maker or not isinstance(manifest.get("format_version"), int):
            raise ValueError("it names no format")
        if manifest["format_version"] > migrations.FORMAT:
            raise UsageError(
                f"{self.directory} is in format {manifest['format_version']}, and this sgjax "
                f"reads up to format {migrations.FORMAT}. Upgrade sgjax."
            )
        commands = manifest.get("commands")
        if not isinstance(manifest.get("family"), str) or not isinstance(commands, list):
            raise ValueError("it has no family or no commands")
        if not all(
            isinstance(command, dict) and {"command", *_LATEST} <= command.keys()
            for command in commands
        ):
            raise ValueError("a command is incomplete")
        return manifest

    def finished_family(self) -> str:
        """The family of a sweep that has something to show. It may have lost its manifest."""
        if manifest := self.manifest():
            if not self.records():
                raise UsageError(
                    f"{self._records} has no finished run. Restore it if it was lost, or let the "
                    "sweep go on."
                )
            return manifest["family"]
        if not self._has_lost_its_manifest():
            raise UsageError(f"{self.directory} holds no sgjax sweep. Give the --out of a sweep.")
        if name := next(filter(None, (record["family"] for record in self.records())), None):
            return name
        raise UsageError(
            f"{self._manifest_path} is missing. Give the sweep's command again: it keeps every "
            "record, and writes a new manifest."
        )

    def check_holds(self, family: FamilySpec) -> None:
        """Refuses a directory that is neither empty nor a sweep of this family."""
        remedy = "Choose a new or empty directory."
        if self.directory.exists() and not self.directory.is_dir():
            raise UsageError(f"--out={self.directory} is a file. {remedy}")
        if manifest := self.manifest():
            if manifest["family"] != family.name:
                raise UsageError(
                    f"--out={self.directory} holds a sweep of the {manifest['family']} family, "
                    f"not of {family.name}. {remedy}"
                )
        elif self._has_lost_its_manifest():
            stored = self.records()
            if stored and not any(migrations.is_of(record, family) for record in stored):
                raise UsageError(
                    f"{self._manifest_path} is missing, and the records beside it are not of the "
                    f"{family.name} family. {remedy}"
                )
        elif entries := files.visible_entries(self.directory):
            raise UsageError(
                f"--out={self.directory} holds {entries[0].name} and is no sweep. {remedy}"
            )

    def _has_lost_its_manifest(self) -> bool:
        if not self.directory.is_dir() or self._manifest_path.exists():
            return False
        ours = ("records/r???????????????*.json", "checkpoints/state/w*/wave.json")
        return any(any(self.directory.glob(pattern)) for pattern in ours)

    @contextlib.contextmanager
    def writing(self, family: FamilySpec) -> Iterator[None]:
        """Makes this process the only writer. A bucket cannot be locked, nor can some disks."""
        self.check_holds(family)
        self.directory.mkdir(parents=True, exist_ok=True)
        with self.locked():
            yield

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self.is_locked = not files.is_bucket(self.directory) and _can_be_locked(self.directory)
            if self.is_locked:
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
        earlier = self.manifest() or {}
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
        return self.add_commands(family, [command])

    def add_commands(self, family: str, added: Sequence[Mapping[str, Any]]) -> int:
        """Appends commands and returns the first one's number. Lost commands keep their numbers."""
        started = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        earlier = self.manifest()
        added = [{"started": started, **command} for command in added]
        if earlier is None:
            lost = 1 + max((record["command"] for record in self.records()), default=-1)
            earlier = {"commands": []}
            if lost:
                earlier["lost_commands"] = lost
        manifest = {
            "created_by": "sgjax",
            "family": family,
            **earlier,
            "format_version": migrations.FORMAT,
            **{key: command[key] for command in added for key in _LATEST},
            "commands": [*earlier["commands"], *added],
        }
        files.write_json(self._manifest_path, manifest)
        return earlier.get("lost_commands", 0) + len(earlier["commands"])

    def note_machine(self, job: Submission) -> None:
        """Puts what a cluster's job runs on into the manifest, once the job has said so."""
        if not (path := job.path("machine")).exists():
            return
        machine = files.read_json(path, "Delete it.", dict)
        manifest = self.manifest() or {}
        number = job.command - manifest.get("lost_commands", 0)
        if 0 <= number < len(manifest.get("commands", ())):
            manifest["commands"][number] |= machine
            files.write_json(self._manifest_path, manifest | machine)
        path.unlink()

    def retire(self, job: Submission) -> None:
        """Forgets a job that has ended, but for its log."""
        self.note_machine(job)
        job.path().unlink(missing_ok=True)
        if not files.json_files(job.folder):
            for path in job.folder.glob("*.pkl"):  # Code, which must not travel with a sweep.
                path.unlink()

    def records(self) -> list[Record]:
        """Returns one record for each finished run. Of duplicates, the file of its name wins."""
        paths = {path.name: path for path in files.json_files(self._records)}
        new = dict.fromkeys(sorted(paths.keys() - self._read.keys()))
        remedy = f"{_RESTORE} the sweep's command then trains that run again if it must."
        if new:
            stored = [files.read_json(paths[name], remedy, records.check) for name in new]
            upgraded = migrations.records(stored, self.manifest(), self.directory)
            self._read |= zip(new, upgraded, strict=True)
        by_id: dict[str, Record] = {}
        for name in sorted(paths, key=lambda name: name != f"{self._read[name]['run_id']}.json"):
            kept = by_id.setdefault(self._read[name]["run_id"], self._read[name])
            if name in new and kept["metrics"] != self._read[name]["metrics"]:
                _logger.warning(
                    "%s has other scores for the run %s, and is not counted.",
                    paths[name],
                    kept["run_id"],
                )
        amended: Any = self._amendments()
        return [record | amended.get(run_id, {}) for run_id, record in by_id.items()]

    def amend(
        self, run_id: str, settings: Mapping[str, Any], inputs: Mapping[str, Fingerprint]
    ) -> None:
        """Notes the settings and input versions that a finished run has under the current code."""
        record: Any = self._read.get(f"{run_id}.json", {})
        today = records.strict_json({"settings": settings, "inputs": inputs})
        changed = {name: value for name, value in today.items() if value != record.get(name)}
        self._unsaved |= changed != self._amendments().get(run_id, {})
        self._amendments()[run_id] = changed

    def drop_amendment(self, run_id: str) -> bool:
        """Drops the amendment of a run whose record was deleted. Returns whether it had one."""
        had_one = bool(self._amendments().pop(run_id, None))
        self._unsaved |= had_one
        return had_one

    def save_amendments(self) -> None:
        if self._unsaved:
            amended = {run_id: changes for run_id, changes in self._amendments().items() if changes}
            files.write_json(self._amendments_path, amended)
            self._unsaved = False

    def _amendments(self) -> dict[str, dict[str, Any]]:
        if self._amended is None:
            path = self._amendments_path
            remedy = f"{_RESTORE} the sweep's command writes it again."
            self._amended = files.read_json(path, remedy, _amendments) if path.exists() else {}
        return self._amended

    def record(self, run_id: str) -> Record:
        return self.by_id()[run_id]

    def commit(self, record: Record) -> None:
        """Writes a run's record, which marks it finished."""
        if self.drop_amendment(record["run_id"]):
            self.save_amendments()
        files.write_json(self._records / f"{record['run_id']}.json", record)
        self.forget([record["run_id"]])

    def delete(self, run_ids: Collection[str]) -> None:
        """Deletes the runs' records, and any copies of them."""
        self.records()
        for name in [name for name, record in self._read.items() if record["run_id"] in run_ids]:
            (self._records / name).unlink(missing_ok=True)
            del self._read[name]
        for run_id in run_ids:
            self.drop_amendment(run_id)
        self.save_amendments()

    def forget(self, run_ids: Iterable[str]) -> None:
        """Has these records read again, since a run that trains again gets a new one."""
        for run_id in run_ids:
            self._read.pop(f"{run_id}.json", None)

    def by_id(self) -> dict[str, Record]:
        return {record["run_id"]: record for record in self.records()}

    def save_arrays(self, run_id: str, arrays: Mapping[str, Any]) -> None:
        packed = io.BytesIO()
        typed: Any = {n: np.array(a, int if n == "step" else np.float32) for n, a in arrays.items()}
        np.savez_compressed(packed, **typed)
        files.write_atomically(self.directory / "arrays" / f"{run_id}.npz", packed.getvalue())

    def arrays(self, run_id: str) -> dict[str, np.ndarray]:
        path = self.directory / "arrays" / f"{run_id}.npz"
        return dict(np.load(io.BytesIO(path.read_bytes()))) if path.exists() else {}

    def provenance(self) -> dict[str, tuple[Provenance, ...]]:
        """Returns, by run, how it was asked for: when it trained, and by any command since."""
        later: dict[str, list[Provenance]] = collections.defaultdict(list)
        for path in files.json_files(self._origins):
            remedy = f"{_RESTORE} the sweep's commands write it again, and train nothing."
            for run_id, origins in files.read_json(path, remedy, _origins_by_run).items():
                later[run_id] += origins
        found = {}
        for record in self.records():
            more = later[record["run_id"]]
            every = [*records.provenance_in(migrations.provenance(record, more)), *more]
            found[record["run_id"]] = tuple(o for at, o in enumerate(every) if o not in every[:at])
        return found

    def note_provenance(self, asked: Mapping[str, Sequence[Provenance]]) -> None:
        """Saves the provenance that finished runs' records lack."""
        known = self.provenance()
        later = {
            run_id: new
            for run_id in sorted(known.keys() & asked.keys())
            if (new := [dataclasses.asdict(o) for o in asked[run_id] if o not in known[run_id]])
        }
        if later:
            files.write_json(self._origins / f"{digest(later, 'o')}.json", later)


def _amendments(stored: Any) -> dict[str, dict[str, Any]]:
    if not all(
        changes.keys() <= {"settings", "inputs"} for changes in map(dict, dict(stored).values())
    ):
        raise ValueError("it changes more than settings and inputs")
    return {run_id: migrations.amendment(changes) for run_id, changes in stored.items()}


def _origins_by_run(stored: Any) -> dict[str, tuple[Provenance, ...]]:
    return {
        run_id: records.provenance_in(provenance) for run_id, provenance in dict(stored).items()
    }


def _can_be_locked(directory: epath.Path) -> bool:
    """Whether the disk has flock. Else filelock uses a marker file, which a kill leaves behind."""
    if reason := files.why_unlockable(directory):
        _logger.warning(
            "%s cannot be locked (%s). Never run two sweeps in it at the same time.",
            directory,
            reason,
        )
    return not reason
