"""The project's one training loop: it hands waves to the devices, and stores what comes back."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sgjax.config.grid import cohorts
from sgjax.config.runs import Result, Run
from sgjax.engine import hosts, runtime, scoring, timing
from sgjax.engine.crew import Crew
from sgjax.engine.experiment import Job
from sgjax.engine.layout import Layout
from sgjax.engine.messages import Notice, Order, Outcome, Plan, Report
from sgjax.engine.program import Compiler
from sgjax.engine.progress import Progress
from sgjax.engine.schedule import Schedule
from sgjax.engine.signals import stop_requests
from sgjax.engine.task import Task
from sgjax.engine.workshop import Workshop
from sgjax.errors import Interrupted
from sgjax.store.checkpoints import SavedWave

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Trainer:
    """The executor that trains: pass `Trainer(MyTask)` as a family's `execute`.

    Attributes:
        shared: Stands in for the task's `load_shared`, where that needs more than the settings.
    """

    task: type[Task]
    shared: Callable[[Any], Any] | None = None

    def __call__(self, job: Job) -> Iterator[Result]:
        for settings in cohorts(job.pending):
            self.task.check(settings)
        to_score = [run for run in job.pending if run.id in job.trained]
        yield from scoring.results(self.task, self.shared, job, to_score)
        job = dataclasses.replace(job, pending=[r for r in job.pending if r.id not in job.trained])
        pending = cohorts(job.pending)
        batches = {(one.batch_size, self.task.real_batch_size(one)) for one in pending}  # type: ignore[attr-defined]
        for asked, real in sorted(batches):
            if real != asked and not job.kept:  # A later round has said so already.
                _logger.warning(
                    "--batch_size=%d gives steps of %d examples with these data.", asked, real
                )
        longest = max((one.steps for one in pending), default=None)  # type: ignore[attr-defined]
        if longest and not job.kept and max(job.options.keep_steps, default=0) > longest:
            _logger.warning("--keep_steps goes past the last step, which is %d.", longest)
        if pending:
            # Seed by seed, so that a sweep stopped early has whole curves.
            queues = [sorted(runs, key=lambda run: run.settings.seed) for runs in pending.values()]
            if job.costs is None:
                yield from self._train(job, queues)
            else:
                job.costs.extend(timing.costs(self.task, self.shared, job, queues))

    def _train(self, job: Job, queues: Sequence[Sequence[Run]]) -> Iterator[Result]:
        """Every host goes round this loop in step with process 0, while its devices train."""
        options, runs = job.options, {run.id: run for run in job.pending}
        examples = [queue[0].settings for queue in queues]
        unfinished = [len(queue) for queue in queues]
        allowance = options.state_budget(job.directory) / len(job.runs)
        with contextlib.ExitStack() as stack:
            whole_sweep = [run.settings for run in job.runs]
            lent = None
            if job.kept is not None:
                lent = job.kept.setdefault(self.task, Compiler(options.deterministic))
            workshop = Workshop(
                self.task, examples, self.shared, options.deterministic, whole_sweep, lent
            )
            stack.callback(workshop.close)
            crew = Crew(workshop, runs, options.checkpoint_every, allowance, options.keep_steps)
            stack.callback(crew.close)
            leader = _Leader(job, queues, workshop, hosts.collect(jax.local_device_count()))
            stack.callback(leader.progress.close)
            signalled = stack.enter_context(stop_requests())
            while True:
                reports = hosts.collect(crew.report(signalled.is_set()))
                plan = hosts.decide(functools.partial(leader.plan, reports), _part_for)
                for order in plan["orders"]:
                    crew.start(order)
                for notice in plan["notices"]:
                    crew.prepare(notice)
                if plan["stop"]:
                    crew.stop()
                finished = hosts.decide(functools.partial(leader.store, reports))
                crew.acknowledge()
                for number, run_id, fields in finished:
                    yield Result(runs[run_id], **fields)
                    unfinished[number] -= 1
                    if not unfinished[number]:
                        workshop.finish(number)
                if plan["over"]:
                    break
            late_signals = hosts.collect(signalled.is_set())
            try:
                hosts.decide(functools.partial(leader.close, any(late_signals)))
            except Exception:
                if crew.error is None:
                    raise
            if crew.error:  # The error itself, where other hosts get only its message.
                raise crew.error


def _part_for(host: int, plan: Plan) -> Plan:
    orders = [order for order in plan["orders"] if order["host"] == host]
    notices = [notice for notice in plan["notices"] if notice["host"] == host]
    return {**plan, "orders": orders, "notices": notices}


class _Leader:
    """Process 0's part. After a signal or an error, every device saves its wave and stops."""

    def __init__(
        self, job: Job, queues: Sequence[Sequence[Run]], workshop: Workshop, devices: Sequence[int]
    ) -> None:
        self._error: Exception | None = None
        self._saved_step = 0  # The latest since the stop.
        self._job, self._queues, self._workshop = job, queues, workshop
        self._steps = [queue[0].settings.steps for queue in queues]  # type: ignore[attr-defined]
        self._whole_sizes = {
            run.id: len(runs) for runs in cohorts(job.runs).values() for run in runs
        }
        ids = [[run.id for run in queue] for queue in queues]
        self._schedule = Schedule(ids, devices, job.checkpoints, self._layout, job.options.parallel)
        self._stopping = False
        self._finished: dict[tuple[int, int], list[tuple[Order, Outcome]]] = {}  # By cohort, host.
        self._sizes: dict[int, concurrent.futures.Future[int]] = {}
        steps = [steps for steps, queue in zip(self._steps, queues, strict=True) for _ in queue]
        self.progress = Progress(steps, job.options.progress and hosts.is_leader())

    def plan(self, reports: Sequence[Report]) -> Plan:
        """Comes before `store`, so that no device waits for a file."""
        for host, report in enumerate(reports):
            self._stopping |= report["signalled"]
            for outcome in report["outcomes"]:
                with self._stopping_at_an_error():
                    self._note(self._schedule.end(host, outcome), outcome)
        orders: list[Order] = []
        notices: list[Notice] = []
        if not self._stopping:
            with self._stopping_at_an_error():
                orders.extend(self._schedule.assign())
                if not orders:  # Those must reach the tracer first.
                    notices.extend(self._schedule.look_ahead())
        for order in orders:
            if resume := order.get("resume"):
                self.progress.skip(resume["saved"]["step"] * len(order["run_ids"]))
        compiling = any(report["compiling"] for report in reports)
        self.progress.show(sum(report["steps"] for report in reports), compiling)
        ending = self._stopping or not self._schedule.has_waiting_runs
        over = ending and not self._schedule.orders
        return Plan(orders=orders, notices=notices, stop=self._stopping, over=over)

    def store(self, reports: Sequence[Report]) -> list[tuple[int, str, Mapping[str, Any]]]:
        """Writes states and weights. Returns each finished run's cohort, id and result."""
        checkpoints = self._job.checkpoints
        for kept in (kept for report in reports for kept in report["kept"]):
            checkpoints.keep(**kept)  # Before any later state, from which a run would resume.
        if self._job.watch:
            self._job.watch({run: rows for one in reports for run, rows in one["curves"].items()})
        for state in (state for report in reports for state in report["states"]):
            checkpoints.save_state(SavedWave(**state["saved"]), state["arrays"])
            if self._stopping:
                self._saved_step = max(self._saved_step, state["saved"]["step"])
        results = []
        for (number, _), waves in self._finished.items():  # Waves that end together share a file.
            run_ids = [run_id for order, _ in waves for run_id in order["run_ids"]]
            weights = jax.tree.map(
                lambda *parts: np.concatenate(parts), *(outcome["weights"] for _, outcome in waves)
            )
            name = checkpoints.save_weights(run_ids, weights, waves[0][1]["about"])
            rows = (fields for _, outcome in waves for fields in outcome["results"])
            for row, (run_id, fields) in enumerate(zip(run_ids, rows, strict=True)):
                notes = {"weights": name, "row": row, **fields["notes"]}
                results.append((number, run_id, {**fields, "notes": notes}))
        self._finished.clear()
        return results  # type: ignore[return-value]

    def close(self, signalled: bool) -> None:
        """Raises whatever stopped the devices."""
        if self._error:
            raise self._error
        if self._stopping or signalled:
            step = self._saved_step
            raise Interrupted(f"Stopped and saved at step {step:,}." if step else "Stopped.")

    def _note(self, order: Order, outcome: Outcome) -> None:
        if outcome["kind"] == "failed":
            raise hosts.rebuild_error(outcome["error"])
        if outcome["kind"] == "finished":
            self._finished.setdefault((order["cohort"], order["host"]), []).append((order, outcome))
            count = len(order["run_ids"])
            self.progress.finish(count, count * self._steps[order["cohort"]])

    @contextlib.contextmanager
    def _stopping_at_an_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error, self._stopping = self._error or error, True

    def _layout(self, number: int) -> Layout | None:
        """On a CPU it ignores what is finished, so that a command run again gives the same bits."""
        job, queue, machine = self._job, self._queues[number], runtime.machine()
        counts = (len(queue), len(job.pending))
        if machine.platform == "cpu":
            counts = (self._whole_sizes[queue[0].id], len(job.runs))
        elif job.options.parallel is None:  # Measuring loads the cohort, which can take minutes.
            if number not in self._sizes:
                self._sizes[number] = self._workshop.bytes_per_run(number)
            if not self._sizes[number].done():
                return None
        return machine.layout(*counts, job.options.parallel, lambda: self._sizes[number].result())
