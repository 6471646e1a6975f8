"""Cuts a sweep into independent jobs, submits them through submitit, and waits for them.

All jobs write into the sweep's directory. Each run and each wave has files of its own, and only
the submitting process writes the others.
"""

import contextlib
import importlib.util
import logging
import math
import os
import shutil
import time
import uuid
from collections.abc import Sequence
from typing import Any

from etils import epath

from sgjax import files
from sgjax.config import grid
from sgjax.config.options import Options
from sgjax.config.runs import Run
from sgjax.engine import runtime, sbatch
from sgjax.engine.cluster_job import ClusterJob
from sgjax.engine.job import Job
from sgjax.engine.pretraining import WithBase
from sgjax.engine.progress import Progress
from sgjax.engine.signals import stop_at_once
from sgjax.engine.sweep import Sweep
from sgjax.errors import UsageError
from sgjax.store import submissions
from sgjax.store.directory import Store
from sgjax.store.records import entry_of
from sgjax.store.submissions import Submission

_POLL_SECONDS = {"local": 0.2, "slurm": 5}
_DEFAULT_MINUTES = {"local": 365 * 24 * 60, "slurm": 60}
# Ends a job whose time limit is too short to reach a checkpoint. submitit starts a local job only
# six times, whatever it is told.
_MOST_REQUEUES = {"local": 5, "slurm": 50}

_logger = logging.getLogger(__name__)


def check(options: Options, store: Store) -> None:
    """Refuses a sweep that could not be submitted, and keeps SLURM's submitter to the CPU."""
    flag = f"--cluster={options.cluster}"
    if not importlib.util.find_spec("submitit"):
        raise UsageError(f'{flag} needs submitit. In your clone, run: pip install ".[cluster]"')
    if options.cluster == "slurm" and not shutil.which("sbatch"):
        raise UsageError(
            f"{flag} finds no sbatch. Give it on a login node, or use --cluster=local."
        )
    if files.is_bucket(store.directory):
        raise UsageError(f"{flag} cannot write to a bucket. Give --out a disk that all jobs share.")
    if options.cluster == "local":
        _local_cards(options.jobs or 1, options.gpus or 0)
    else:
        runtime.use_only_the_cpu()  # A login node has the CUDA plugin, and often no driver.


def _local_cards(jobs: int, gpus: int) -> list[list[str]]:
    """Each local job's GPUs, from those that this process may use."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        cards = [str(number) for number in range(jobs * gpus)]
    else:
        cards = visible.replace(",", " ").split()
    if len(cards) < jobs * gpus:
        raise UsageError(
            f"--jobs={jobs} with --gpus={gpus} needs {jobs * gpus} cards, and "
            f"CUDA_VISIBLE_DEVICES={visible} has {len(cards)}. Lower one of the two flags."
        )
    return [cards[job * gpus : (job + 1) * gpus] for job in range(jobs)]


def cut_into_jobs(runs: Sequence[Run], jobs: int) -> list[list[Run]]:
    """Splits runs into jobs of about equal size. Only a cohort larger than a job is split."""
    share = math.ceil(len(runs) / jobs)
    cohorts = grid.cohorts(runs).values()
    pieces = [
        members[at : at + share] for members in cohorts for at in range(0, len(members), share)
    ]
    shares: list[list[Run]] = [[] for _ in range(jobs)]
    for piece in sorted(pieces, key=len, reverse=True):
        min(shares, key=len).extend(piece)
    return list(filter(None, shares))


def _start_locally(
    work: Sequence[ClusterJob], folder: epath.Path, minutes: int, gpus: int
) -> list[Any]:
    """Returns submitit's handle on each job."""
    import submitit

    executor = submitit.LocalExecutor(os.fspath(folder), _MOST_REQUEUES["local"])
    executor.update_parameters(timeout_min=minutes, gpus_per_node=gpus, stderr_to_stdout=True)
    handles = []
    for part, cards in zip(work, _local_cards(len(work), gpus), strict=True):
        # update_parameters takes only numbers, and a card may be named by its UUID.
        executor.parameters["visible_gpus"] = cards
        handles.append(executor.submit(part))
    return handles


def _submit_to_slurm(
    work: Sequence[ClusterJob], folder: epath.Path, minutes: int, options: Options
) -> None:
    import submitit

    chosen = sbatch.script_options(options)
    executor = submitit.SlurmExecutor(os.fspath(folder), _MOST_REQUEUES["slurm"])
    executor.update_parameters(
        job_name=folder.name,
        time=minutes,
        signal_delay_s=sbatch.warning_seconds(minutes),
        stderr_to_stdout=True,
        additional_parameters=chosen,
        srun_args=sbatch.srun_options(chosen),
    )
    errors = submitit.core.utils
    try:
        with sbatch.environment(chosen):
            executor.submit_array(work)
    except (errors.FailedJobError, errors.FailedSubmissionError) as error:
        said = " ".join(str(error).split())
        raise UsageError(
            f"SLURM refused the jobs ({said}). Fix the option it names, or add it to --sbatch."
        ) from None


class ClusterSweep(Sweep):
    """Hands its runs to jobs. It takes over those that an earlier command left running."""

    def _execute(self, job: Job) -> None:
        if self.options.cluster == "local" and not self.store.is_locked:
            raise UsageError("--cluster=local needs a disk that can lock. Choose another --out.")
        if isinstance(executor := self.experiment.execute, WithBase):
            # First, or else two jobs would each pretrain a base that they must share.
            self._through_jobs(job, executor.lacking_a_base(job), pretrains=True)
            self._check_finished(executor.lacking_a_base(job))
        self._through_jobs(job, self._missing(job.pending), pretrains=False)
        self._check_finished(self._missing(job.pending))

    def _through_jobs(self, job: Job, runs: Sequence[Run], pretrains: bool) -> None:
        self._handles: dict[str, Any] = {}  # Of the local jobs that this process started.
        self._ended: list[Submission] = []
        running = [other for other in self._poll() if other.pretrains == pretrains]
        if pretrains and running:  # Their runs may be others, and yet have these runs' bases.
            self._wait(running, [])
            runs = self.experiment.execute.lacking_a_base(job)  # type: ignore[attr-defined]
            running = []
        taken = {entry["run_id"] for other in running for entry in other.runs}
        self._ended.clear()
        if left := [run for run in self._missing(runs) if run.id not in taken]:
            running += self._submit(job, cut_into_jobs(left, self.options.jobs or 1), pretrains)
        if running:
            self._wait(running, [] if pretrains else runs)

    def _submit(self, job: Job, shares: list[list[Run]], pretrains: bool) -> list[Submission]:
        cluster = str(self.options.cluster)
        folder = self.store.directory / submissions.FOLDER / f"sgjax-{uuid.uuid4().hex[:8]}"
        # Each has its own entry in the manifest, since each may get other hardware.
        first = self.store.add_commands(self.experiment.name, [self._described(s) for s in shares])
        cores = self.options.cpus
        if cluster == "local" and not cores:
            cores = max(1, runtime.worker_count() // len(shares))
        submitted = []
        work = []
        for index, runs in enumerate(shares):
            entries = [entry_of(self.experiment, run) for run in runs]
            submitted.append(Submission(folder, index, cluster, first + index, pretrains, entries))
            work.append(ClusterJob(submitted[-1], self.experiment, job, runs, cores))
        for submission in submitted:
            submission.write()
        minutes = self.options.minutes or _DEFAULT_MINUTES[cluster]
        if cluster == "local":
            handles = _start_locally(work, folder, minutes, self.options.gpus or 0)
            for submission, handle in zip(submitted, handles, strict=True):
                self._handles[submission.name] = handle
        else:
            _submit_to_slurm(work, folder, minutes, self.options)
        _logger.info(
            "Submitted %d jobs as %s. Their logs are in %s.", len(work), folder.name, folder
        )
        return submitted

    def _wait(self, jobs: Sequence[Submission], runs: Sequence[Run]) -> None:
        names = {job.name for job in jobs}
        pending = list(runs)
        cancel = " ".join(sorted({f"scancel --name={job.folder.name}" for job in jobs}))
        message = f"Stopped waiting. The jobs go on, unless you run: {cancel}."
        steps = {run.id: getattr(run.settings, "steps", 1) for run in runs}
        progress = Progress(steps, self.options.progress and bool(runs))
        with (
            contextlib.closing(progress),
            stop_at_once(message if not self._handles else "Stopped."),
        ):
            while names:
                time.sleep(_POLL_SECONDS[jobs[0].cluster])
                try:
                    names &= {job.name for job in self._poll()}
                except OSError as error:  # A busy controller is no reason to give up.
                    _logger.warning("%s. Trying again.", error)
                left = self._missing(pending)
                for run_id in {run.id for run in pending} - {run.id for run in left}:
                    progress.finish(run_id)
                    if self._job.progress:
                        self._job.progress.finish(run_id)
                pending = left
                progress.show(compiling=False)
                self._refresh_tables()

    def _poll(self) -> list[Submission]:
        """Returns the unfinished jobs, notes their hardware, and retires the others."""
        known = submissions.read(self.store.directory)
        ours = [job for job in known if job.name in self._handles]
        running = [job for job in ours if not self._handles[job.name].done()]
        running += submissions.unfinished([job for job in known if job not in running])
        for job in known:
            self.store.note_machine(job)
            if job not in running:
                self.store.retire(job)
                self._ended.append(job)
        return running

    def _missing(self, runs: Sequence[Run]) -> list[Run]:
        """A job may have replaced the record of a run that it has trained again."""
        self.store.forget(run.id for run in super()._missing(runs))
        return super()._missing(runs)

    def _check_finished(self, missing: Sequence[Run]) -> None:
        if not missing:
            return
        ids = {run.id for run in missing}
        failed = [job for job in self._ended if ids & {entry["run_id"] for entry in job.runs}]
        if self.store.records():
            self.tables().write(self.store.directory)
        for refusal in (job.path("error") for job in failed if job.path("error").exists()):
            raise UsageError(refusal.read_text())
        places = ", ".join(sorted({str(job.folder) for job in failed}))
        raise OSError(
            f"{len(failed)} of the jobs ended early, and {len(missing)} runs are unfinished. "
            f"The logs in {places} say why"
        )
