"""The cluster jobs that were submitted for a directory, which may outlive their submitter."""

import dataclasses
import os
import shutil
import subprocess
from collections.abc import Sequence

import filelock
from etils import epath

from sgjax import files
from sgjax.store.records import Entry

FOLDER = "jobs"


@dataclasses.dataclass(frozen=True)
class Submission:
    """One job. Its file is written before it is submitted, and deleted once it has ended.

    Attributes:
        folder: Holds the files of its array, and gives that its name.
        index: In that array.
        command: Its number in the manifest.
        pretrains: Whether it trains only the bases of its `runs`.
    """

    folder: epath.Path
    index: int
    cluster: str
    command: int
    pretrains: bool
    runs: Sequence[Entry]

    @property
    def name(self) -> str:
        return f"{self.folder.name}[{self.index}]"

    def path(self, suffix: str = "json") -> epath.Path:
        return self.folder / f"{self.index}.{suffix}"

    def lock(self, timeout: float = -1) -> filelock.BaseFileLock:
        """Returns the lock that a local job holds while it runs."""
        return filelock.FileLock(self.path("lock"), timeout=timeout)

    def write(self) -> None:
        files.write_json(self.path(), {k: v for k, v in vars(self).items() if k != "folder"})


def read(directory: epath.Path) -> list[Submission]:
    remedy = "Cancel its job if that still runs, and delete the file."
    return [
        files.read_json(path, remedy, lambda stored, path=path: Submission(path.parent, **stored))  # type: ignore[misc]
        for folder in files.visible_entries(directory / FOLDER)
        if folder.is_dir()
        for path in files.json_files(folder)
    ]


def unfinished(submissions: Sequence[Submission]) -> list[Submission]:
    """Returns the jobs that are queued or running."""
    arrays = {job.folder.name for job in submissions if job.cluster == "slurm"}
    queued = {name: _queued(name) for name in arrays}
    return [
        job
        for job in submissions
        if (job.index in queued[job.folder.name] if job.cluster == "slurm" else _is_locked(job))
    ]


def _queued(array: str) -> set[int]:
    """Asks squeue, since submitit asks sacct, and so never sees a job die without accounting."""
    if not shutil.which("squeue"):  # The directory was copied off the cluster.
        return set()
    command = ["squeue", "--all", "--array", "--noheader", f"--name={array}", "--format=%K"]
    # A user's defaults, such as SQUEUE_STATES, would hide jobs, which would then count as ended.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    if done.returncode:
        raise OSError(f"squeue failed ({done.stderr.strip()})")
    # A lone job is no array, and has the index N/A. SLURM_CLUSTERS may add a heading.
    lines = [line.strip().replace("N/A", "0") for line in done.stdout.splitlines()]
    return {int(line) for line in lines if line.isdigit()}


def _is_locked(job: Submission) -> bool:
    try:
        with job.lock(timeout=0):
            return False
    except filelock.Timeout:
        return True
