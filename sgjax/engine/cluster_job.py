"""What one job of a cluster does: it trains its share of the runs, and needs no other job."""

import contextlib
import dataclasses
import logging
import os
import pickle
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from sgjax import files
from sgjax.config import user_code, user_source
from sgjax.config.runs import Run
from sgjax.engine import observing, runtime
from sgjax.engine.compile import Compiler
from sgjax.engine.job import Experiment, Job
from sgjax.engine.pretraining import WithBase
from sgjax.engine.signals import stop_at_once
from sgjax.engine.sweep import expect, showing_progress, store_result
from sgjax.engine.users_code import all_inputs
from sgjax.errors import Interrupted, UsageError
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.submissions import Submission


class ClusterJob:
    """The callable that submitit sends to a job."""

    def __init__(
        self,
        submission: Submission,
        experiment: Experiment,
        job: Job,
        runs: Sequence[Run],
        cores: int | None,
    ) -> None:
        self._submission = submission
        self._cores = cores
        self._import_path = list(sys.path)
        trained = {run.id: job.trained[run.id] for run in runs if run.id in job.trained}
        shorter = {run.id: job.shorter[run.id] for run in runs if run.id in job.shorter}
        fields = {"runs": job.runs, "pending": runs, "options": job.options}
        fields |= {"trained": trained, "shorter": shorter}
        # Pickled apart, since it can be unpickled only on the submitter's import path.
        self._work = _pickled((experiment, fields, user_code.command().passed_only()))

    def __call__(self) -> None:
        """Trains the job's runs. On SIGUSR2, before the time limit, it saves and is requeued."""
        logging.basicConfig(format="%(message)s")
        logging.getLogger("sgjax").setLevel(logging.INFO)
        submission = self._submission
        warnings = []

        def stop(number: int, frame: FrameType | None) -> None:
            warnings.append(number)
            if len(warnings) == 1:  # A second signal would stop it without saving.
                signal.raise_signal(signal.SIGTERM)

        requeue: Any = signal.signal(signal.SIGUSR2, stop)
        lock = submission.lock() if submission.cluster == "local" else contextlib.nullcontext()
        try:
            with stop_at_once("Stopped."), lock:
                if submission.path().exists():  # Or else a later command has given it up.
                    self._train()
        except Interrupted as stopped:
            print(stopped, file=sys.stderr, flush=True)
            if warnings:
                requeue(signal.SIGUSR2, None)
            raise SystemExit(130) from None
        except UsageError as error:
            files.write_atomically(submission.path("error"), str(error))
            raise

    def checkpoint(self) -> Any:
        """Tells submitit what to requeue. The progress is in the sweep's directory."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)

    def _train(self) -> None:
        submission = self._submission
        sys.path[:] = self._import_path
        runtime.use_cores(self._cores or int(os.environ.get("SLURM_CPUS_ON_NODE", 0)))
        experiment, fields, code = pickle.loads(self._work)
        user_code.begin_command(code)
        options = fields["options"]
        store = Store(submission.folder.parent.parent)
        runtime.prepare(options)
        if options.asks_for_gpus and runtime.machine().platform == "cpu":
            raise UsageError('The job asked for GPUs, and JAX finds none in it. Install ".[cuda]".')
        records = store.by_id()
        checkpoints = Checkpoints(store.directory / "checkpoints")
        checkpoints.open(shared=True)
        checkpoints.expect(submission.runs)
        fields["pending"] = observing.unfinished(fields["pending"], records, options, checkpoints)
        checkpoints.release(*records.keys() - {run.id for run in fields["pending"]})
        with contextlib.ExitStack() as stack:
            compiler = stack.enter_context(contextlib.closing(Compiler(options)))
            files.write_json(submission.path("machine"), runtime.describe(compiler.native))
            job = Job(
                **fields, checkpoints=checkpoints, directory=store.directory, compiler=compiler
            )
            job = stack.enter_context(showing_progress(job))
            expect(job, job.pending)
            _check_unchanged(experiment, job.pending)
            if submission.pretrains and isinstance(experiment.execute, WithBase):
                experiment.execute.pretrain(job)
                return
            asked = {run.id: run for run in job.pending}
            for result in experiment.execute(job):
                result = dataclasses.replace(result, run=asked[result.run.id])
                store_result(experiment, store, job, result, submission.command)


def _check_unchanged(experiment: Experiment, runs: Sequence[Run]) -> None:
    """Raises if an input was edited while the job waited in the queue."""
    for source in all_inputs(experiment):
        for run in (run for run in runs if source.kind in run.inputs):
            was = run.inputs[source.kind]
            now = source.fingerprint(run.settings)
            if not now or now["scoring"] != was["scoring"]:
                raise UsageError(
                    f"The {source.kind} {was['name']} is not the same in the job as when it was "
                    "submitted. If you have edited it, give the command again. If not, it may "
                    "iterate over a set of strings, whose order follows PYTHONHASHSEED: sort that."
                )


def _pickled(work: object) -> bytes:
    """Pickles the work with the user's modules by value, so a passed object is used as it is."""
    import cloudpickle

    modules = [
        module
        for name, module in list(sys.modules.items())
        if getattr(module, "__name__", None) == name
        and user_source.is_users(Path(vars(module).get("__file__") or ""))
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(work)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"Your code cannot be sent to a job ({error}). Name it as module:function, or "
            "create that object inside the function that uses it."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
