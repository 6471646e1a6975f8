"""The project's one training loop: it hands waves to the devices, and stores what comes back."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sgjax.engine import hosts, runtime
from sgjax.engine.checkpoints import SavedWave
from sgjax.engine.crew import Crew
from sgjax.engine.experiment import Job, Result, Run
from sgjax.engine.grid import cohorts
from sgjax.engine.layout import Layout
from sgjax.engine.messages import Order, Outcome, Report
from sgjax.engine.progress import Progress
from sgjax.engine.schedule import Schedule
from sgjax.engine.signals import stop_requests
from sgjax.engine.task import Task
from sgjax.engine.workshop import Workshop
from sgjax.errors import Interrupted


@dataclasses.dataclass(frozen=True)
class Trainer:
    """The executor that trains: pass `Trainer(MyTask)` as a family's `execute`.

    Attributes:
        shared: Stands in for the task's `load_shared`, where that needs more than the settings.
    """

    task: type[Task]
    shared: Callable[[Any], Any] | None = None

    def __call__(self, job: Job) -> Iterator[Result]:
        pending = cohorts(job.pending)
        for settings in pending:
            self.task.check(settings)
        if pending:
            # Seed by seed, so that a sweep stopped early has whole curves.
            queues = [sorted(runs, key=lambda run: run.settings.seed) for runs in pending.values()]
            yield from self._train(job, queues)

    def _train(self, job: Job, queues: Sequence[Sequence[Run]]) -> Iterator[Result]:
        """Every host goes round this loop in step with process 0, while its devices train."""
        options, runs = job.options, {run.id: run for run in job.pending}
        examples = [queue[0].settings for queue in queues]
        unfinished = [len(queue) for queue in queues]
        allowance = options.state_budget(job.directory) / len(job.runs)
        with contextlib.ExitStack() as stack:
            workshop = Workshop(self.task, examples, self.shared, options.deterministic)
            stack.callback(workshop.close)
            crew = Crew(workshop, runs, options.checkpoint_every, allowance)
            stack.callback(crew.close)
            leader = _Leader(job, queues, workshop, hosts.collect(jax.local_device_count()))
            stack.callback(leader.progress.close)
            signalled = stack.enter_context(stop_requests())
            while True:
                reports = hosts.collect(crew.report(signalled.is_set()))
                plan = hosts.decide(functools.partial(leader.plan, reports))
                for order in plan["orders"]:
                    if order["host"] == jax.process_index():
                        crew.start(order)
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
            try:
                hosts.decide(leader.close)
            except Exception:
                if crew.error is None:
                    raise
            if crew.error:  # The error itself, where other hosts get only its message.
                raise crew.error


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
        self._finished: dict[int, list[tuple[Order, Outcome]]] = {}  # By cohort, until stored.
        steps = [steps for steps, queue in zip(self._steps, queues, strict=True) for _ in queue]
        self.progress = Progress(steps, job.options.progress and hosts.is_leader())

    def plan(self, reports: Sequence[Report]) -> dict[str, Any]:
        """Comes before `store`, so that no device waits for a file."""
        for host, report in enumerate(reports):
            self._stopping |= report["signalled"]
            for outcome in report["outcomes"]:
                with self._stopping_at_an_error():
                    self._note(self._schedule.end(host, outcome), outcome)
        busy = set(self._schedule.orders)
        if not self._stopping:
            with self._stopping_at_an_error():
                self._schedule.assign()
        orders = [order for seat, order in self._schedule.orders.items() if seat not in busy]
        for order in orders:
            if resume := order.get("resume"):
                self.progress.skip(resume["saved"]["step"] * len(order["run_ids"]))
        compiling = any(report["compiling"] for report in reports)
        self.progress.show(sum(report["steps"] for report in reports), compiling)
        return {"orders": orders, "stop": self._stopping, "over": not self._schedule.orders}

    def store(self, reports: Sequence[Report]) -> list[tuple[int, str, Mapping[str, Any]]]:
        """Writes states and weights. Returns each finished run's cohort, id and result."""
        checkpoints = self._job.checkpoints
        for state in (state for report in reports for state in report["states"]):
            checkpoints.save_state(SavedWave(**state["saved"]), state["arrays"])
            if self._stopping:
                self._saved_step = max(self._saved_step, state["saved"]["step"])
        results = []
        for number, waves in self._finished.items():  # Waves that end together share a file.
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

    def close(self) -> None:
        """Raises whatever stopped the devices."""
        if self._error:
            raise self._error
        if self._stopping:
            step = self._saved_step
            raise Interrupted(f"Stopped and saved at step {step:,}." if step else "Stopped.")

    def _note(self, order: Order, outcome: Outcome) -> None:
        if outcome["kind"] == "failed":
            raise hosts.rebuild_error(outcome["error"])
        if outcome["kind"] == "finished":
            self._finished.setdefault(order["cohort"], []).append((order, outcome))
            count = len(order["run_ids"])
            self.progress.finish(count, count * self._steps[order["cohort"]])

    @contextlib.contextmanager
    def _stopping_at_an_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error, self._stopping = self._error or error, True

    def _layout(self, number: int) -> Layout:
        """On a CPU it ignores what is finished, so that a command run again gives the same bits."""
        job, queue, machine = self._job, self._queues[number], runtime.machine()
        sizes = (len(queue), len(job.pending))
        if machine.platform == "cpu":
            sizes = (self._whole_sizes[queue[0].id], len(job.runs))
        return machine.layout(
            *sizes, job.options.parallel, lambda: self._workshop.cohort(number).bytes_per_run()
        )
