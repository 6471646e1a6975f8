"""Lifts one run to a wave: `pmap` over devices around `vmap` over runs. No other module maps."""

import concurrent.futures
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from sgjax.engine import hosts, step
from sgjax.engine.layout import Layout
from sgjax.engine.settings import specs, traced_values
from sgjax.engine.step import RunState
from sgjax.engine.task import Task, TrainingSettings

Traced = dict[str, Any]
_PREPARED = "(prepared)"  # No setting can have this name.


class Cohort:
    """The functions of one run, for any values of the traced settings.

    Each takes (traced settings, state, data) and then arguments that a wave shares.
    """

    def __init__(
        self, task: type[Task], settings: TrainingSettings, shared: Callable | None = None
    ) -> None:
        self.task = task
        self.settings = settings
        self.stops = step.evaluation_steps(settings.steps, settings.evaluations)
        self.chunk = step.chunk_length(self.stops)
        self.shared = (shared or task.load_shared)(settings)

    def traced(self, runs: Sequence[Any]) -> Traced:
        """The traced settings of several runs, as arrays [run]."""
        declared = specs(type(self.settings))
        rows = [
            traced_values(run) | {"data_seed": run.seed if run.data_seed is None else run.data_seed}
            for run in runs
        ]
        dtypes = {float: np.float32, int: np.uint32, bool: np.bool_}
        return {
            name: np.array([row[name] or 0 for row in rows], dtypes[declared[name].kind])
            for name in rows[0]
            if declared[name].kind in dtypes  # Text reaches the program through `prepare`.
        }

    def starting(self, runs: Sequence[Any]) -> Traced:
        """What `start` takes: the traced settings, and what each run prepares on the host."""
        prepared = [self.task(run, self.shared).prepare() for run in runs]
        return {**self.traced(runs), _PREPARED: jax.tree.map(lambda *own: np.stack(own), *prepared)}

    def start(self, traced: Traced, active: jax.Array, shared: Any) -> tuple[RunState, Any]:
        return step.start(self._task(traced, shared), active)

    def train(
        self, traced: Traced, state: RunState, data: Any, shared: Any, span: jax.Array
    ) -> RunState:
        """One chunk. `span` [2] holds its first step and the step at which to stop."""
        steps = span[0] + np.arange(self.chunk, dtype=np.int32)
        return step.train(self._task(traced, shared), state, data, steps, span[1])

    def evaluate(self, traced: Traced, state: RunState, data: Any, shared: Any) -> Any:
        return step.evaluate(self._task(traced, shared), state, data)

    def inspect(self, traced: Traced, state: RunState, data: Any, shared: Any) -> Any:
        return self._task(traced, shared).inspect(state.params, data)

    def bytes_per_run(self) -> int:
        """An estimate, without compiling: the data, the state twice and the saved activations."""

        def held(traced: Traced, shared: Any) -> Any:
            task = self._task(traced, shared)
            state, data = step.start(task, jax.numpy.bool_(True))
            key = jax.random.key(0, impl="threefry2x32")
            _, backward = jax.vjp(
                lambda p: task.loss(p, data, state.steps_taken, key), state.params
            )
            return data, state, state, backward

        traced = jax.tree.map(lambda values: values[0], self.starting([self.settings]))
        leaves = jax.tree.leaves(jax.eval_shape(held, traced, self.shared))
        return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)

    def _task(self, traced: Traced, shared: Any) -> Task:
        values = dict(traced)
        prepared = values.pop(_PREPARED, None)
        return self.task(dataclasses.replace(self.settings, **values), shared, prepared)


def matmul_precision(precision: str) -> contextlib.AbstractContextManager:
    """Makes float32 mean float32. Left alone, JAX uses TF32 on GPUs and bfloat16 on TPUs."""
    return jax.default_matmul_precision("highest" if precision == "float32" else "bfloat16")


def over_runs(function: Callable[..., Any], mapped: int, width: int) -> Callable[..., Any]:
    """Maps the first `mapped` arguments over their first axis, of length `width`."""

    @functools.wraps(function)
    def lifted(*arguments: Any) -> Any:
        def one(*own: Any) -> Any:
            return function(*own, *arguments[mapped:])

        if width > 1:
            return jax.vmap(one)(*arguments[:mapped])
        # Unbatched matrix products reach faster CPU kernels than batches of one do.
        result = one(*jax.tree.map(lambda leaf: leaf[0], arguments[:mapped]))
        return jax.tree.map(lambda leaf: leaf[None], result)

    return lifted


class Program:
    """A cohort compiled for one layout. Its arrays are [device, width, ...], local to the host.

    Runs never talk to each other, so each host maps over its own devices alone.
    """

    def __init__(self, cohort: Cohort, layout: Layout, deterministic: bool = False) -> None:
        self.cohort = cohort
        self.layout = layout
        self._options = _compiler_options(layout, deterministic)
        self._devices = jax.local_devices()[: layout.devices]
        self._compiled: dict[str, concurrent.futures.Future] = {}
        self._shared = self._per_device(cohort.shared)
        if jax.tree.leaves(self._shared):  # Copied to the devices once, not at every call.
            self._shared = jax.pmap(lambda tree: tree, devices=self._devices)(self._shared)

    def spread(self, tree: Any) -> Any:
        """This host's part of arrays [run, ...]. Padding repeats the last run."""
        layout = self.layout

        def local(leaf: np.ndarray) -> np.ndarray:
            places = np.arange(layout.places).reshape(layout.hosts, layout.devices, layout.width)
            return leaf[np.minimum(places[jax.process_index()], len(leaf) - 1)]

        return jax.tree.map(local, tree)

    def collect(self, tree: Any, count: int) -> Any:
        """The arrays [run, ...] of the first `count` places, from every host, in NumPy."""
        return jax.tree.map(
            lambda leaf: leaf.reshape(self.layout.places, *leaf.shape[3:])[:count],
            hosts.gather(tree),
        )

    def start(self, traced: Traced, active: jax.Array) -> tuple[RunState, Any]:
        return self._call("start", (traced, active))

    def train(self, traced: Traced, state: RunState, data: Any, first: int, stop: int) -> RunState:
        span = self._per_device(np.array([first, stop], np.int32))
        state = self._call("train", (traced, state, data), span)
        for later in ("evaluate", "inspect"):  # They compile while the devices train.
            self._compile(later, (traced, state, data))
        return state

    def evaluate(self, traced: Traced, state: RunState, data: Any) -> tuple[RunState, Any]:
        return self._call("evaluate", (traced, state, data))

    def inspect(self, traced: Traced, state: RunState, data: Any) -> Any:
        return self._call("inspect", (traced, state, data))

    def _call(self, name: str, own: tuple, *common: Any) -> Any:
        """Calls the cohort's function `name` on each run's `own` arguments and `common` ones."""
        return self._compile(name, own, *common).result()(*own, self._shared, *common)

    def _compile(self, name: str, own: tuple, *common: Any) -> concurrent.futures.Future:
        """Traces a function the first time it is named, and compiles it in the background."""
        if name in self._compiled:
            return self._compiled[name]
        function = jax.pmap(
            over_runs(getattr(self.cohort, name), len(own), self.layout.width),
            devices=self._devices,
            donate_argnums=(1,) if name in ("train", "evaluate") else (),
        )
        with matmul_precision(self.cohort.settings.precision):
            lowered = function.lower(*own, self._shared, *common)
        worker = concurrent.futures.ThreadPoolExecutor(1)
        self._compiled[name] = worker.submit(lowered.compile, self._options)
        worker.shutdown(wait=False)
        return self._compiled[name]

    def _per_device(self, tree: Any) -> Any:
        count = self.layout.devices
        return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *np.shape(leaf))), tree)


def _compiler_options(layout: Layout, deterministic: bool) -> dict[str, Any]:
    if layout.platform == "gpu" and deterministic:
        return {"xla_gpu_deterministic_ops": True}
    if layout.platform != "cpu":
        return {}
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if not layout.threaded:  # Every core has a run already: splitting an operation only costs.
        options["xla_cpu_multi_thread_eigen"] = False
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options
