"""Lifts a cohort's functions to a wave with `vmap`, and compiles them. No other module maps."""

import concurrent.futures
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Hashable
from typing import Any, Literal

import jax
import numpy as np

from sgjax import precision
from sgjax.engine import jaxprs, randomness, runtime
from sgjax.engine.cohort import FAMILY_CODE, Cohort, kin_of
from sgjax.engine.fusing import unfuse
from sgjax.engine.layout import Layout
from sgjax.errors import UsageError

# Each function's arguments that have a value for each run. The shared ones follow.
_MAPPED = {"start": 2, "draw": 1, "train": 3, "evaluate": 3, "inspect": 4}
_REPEATED = ("train", "evaluate")  # These pass the state on from call to call.
_STARTING = ("start", "draw")
_MOST_BRIEF_VALUES = 2**20

# How long a function runs decides how much compiling it is worth.
Use = Literal["repeated", "once", "brief"]


def over_runs(function: Callable[..., Any], mapped: int, width: int) -> Callable[..., Any]:
    """Maps the first `mapped` arguments over their first axis, of length `width`."""

    @functools.wraps(function)
    def lifted(*arguments: Any) -> Any:
        def one(*of_run: Any) -> Any:
            return function(*of_run, *arguments[mapped:])

        if width > 1:
            return jax.vmap(one)(*arguments[:mapped])
        # Unbatched matrix products reach faster CPU kernels than batches of one do.
        result = one(*jax.tree.map(lambda leaf: leaf[0], arguments[:mapped]))
        return jax.tree.map(lambda leaf: leaf[None], result)

    return lifted


@dataclasses.dataclass
class Function:
    """One of a cohort's functions, lifted. It may still be compiling."""

    name: str
    compiled: concurrent.futures.Future
    device: Any
    results: Any  # Their shapes.
    called: bool = False

    def __call__(self, *arguments: Any) -> Any:
        self.called = True
        return self.compiled.result()(*arguments)


@dataclasses.dataclass(frozen=True)
class Program:
    """A cohort compiled for one layout and device. Its arrays are [width, ...]."""

    cohort: Cohort
    layout: Layout
    start: Function
    draw: Function
    train: Function
    evaluate: Function
    inspect: Function

    @property
    def functions(self) -> dict[str, Function]:
        return {name: getattr(self, name) for name in _MAPPED}

    @property
    def awaited(self) -> bool:
        """Whether a wave waits for the compiler."""
        return any(one.called and not one.compiled.done() for one in self.functions.values())

    @functools.cached_property
    def shared(self) -> Any:
        """On the device that trains, where it is copied once."""
        return jax.device_put(self.cohort.shared, self.train.device)


class Compiler:
    """Traces a cohort's functions in turn, and compiles each in the background meanwhile."""

    def __init__(self, deterministic: bool = False) -> None:
        self._deterministic = deterministic
        self._workers = concurrent.futures.ThreadPoolExecutor(runtime.core_count(), "sgjax-compile")
        self._traces: dict[Hashable, dict[Hashable, dict[Any, _Trace]]] = {}  # By kin.

    def program(self, cohort: Cohort, layout: Layout, device: Any) -> Program:
        if kin_of(cohort.settings) in self._traces or not cohort.task.has_users_code(
            cohort.settings
        ):
            return self._program(cohort, layout, device)
        try:
            with FAMILY_CODE:
                before = randomness.state_of(cohort.task)
                randomness.check_start(cohort)
                program = self._program(cohort, layout, device)
                randomness.check_step(cohort, randomness.state_of(cohort.task) != before)
        except UsageError:
            self.forget(kin_of(cohort.settings))  # Or else the next device would not be refused.
            raise
        return program

    def _program(self, cohort: Cohort, layout: Layout, device: Any) -> Program:
        lift = functools.partial(self._function, cohort, layout)
        host, shared = device if device.platform == "cpu" else runtime.host_cpu(), cohort.shared
        runs = [cohort.example] * layout.width
        starting, traced = cohort.starting(runs), cohort.traced(runs)
        start = lift("start", host, starting, np.ones(layout.width, bool), shared)
        draw = lift("draw", host if cohort.task.draws_on_host else device, starting, shared)
        state, data = start.results, draw.results
        train = lift("train", device, traced, state, data, shared, np.zeros(2, np.int32))
        evaluate = lift("evaluate", device, traced, state, data, shared)
        params, details = jax.eval_shape(unfuse, _shapes(state.params)), evaluate.results[2]
        inspect = lift("inspect", device, traced, params, data, details, shared)
        return Program(cohort, layout, start, draw, train, evaluate, inspect)

    def forget(self, kin: Hashable) -> None:
        self._traces.pop(kin, None)

    def close(self) -> None:
        self._workers.shutdown(wait=False, cancel_futures=True)

    def _function(
        self, cohort: Cohort, layout: Layout, name: str, device: Any, *arguments: Any
    ) -> Function:
        """Other devices reuse its trace, and other lengths its compilation if they trace alike."""
        leaves, structure = jax.tree.flatten(_shapes(arguments))
        signature = (name, layout, cohort.chunk, *cohort.unreadable, structure, *leaves)
        traces = self._traces.setdefault(kin_of(cohort.settings), {}).setdefault(signature, {})
        if cohort.settings not in traces:
            new = _Trace(cohort, name, layout, arguments)
            alike = (one for one in traces.values() if one.computation == new.computation)
            traces[cohort.settings] = next(alike, new)
        trace = traces[cohort.settings]
        if device not in trace.functions:
            lowered = trace.lower(device)
            options = compiler_options(
                device.platform, layout.threaded, self._deterministic, _use(name, lowered.out_info)
            )
            compiled = self._workers.submit(lowered.compile, options)
            trace.functions[device] = Function(name, compiled, device, lowered.out_info)
        return trace.functions[device]


class _Trace:
    """One function, traced once for any device."""

    def __init__(self, cohort: Cohort, name: str, layout: Layout, arguments: tuple) -> None:
        self.functions: dict[Any, Function] = {}  # By device.
        self._arguments = _shapes(arguments)
        # Data and initial weights are the same in every precision.
        self._precision = "float32" if name in _STARTING else cohort.settings.precision
        self._jitted = jax.jit(
            over_runs(getattr(cohort, name), _MAPPED[name], layout.width),
            donate_argnums=(1,) if name in _REPEATED else (),
        )
        with FAMILY_CODE, precision.policy(self._precision):
            self._traced = self._jitted.trace(*self._arguments)

    @functools.cached_property
    def computation(self) -> Any:
        """Equal for two traces that one program can serve."""
        hasher = jaxprs.Hasher()
        outputs = hasher.outputs(self._traced.jaxpr)
        return self if hasher.calls_python else (outputs, jax.tree.structure(self._traced.out_info))

    def lower(self, device: Any) -> Any:
        # JAX 0.12 deprecates the class for the function.
        single = getattr(jax.sharding, "make_single_device_sharding", None)
        placed = _shapes(self._arguments, (single or jax.sharding.SingleDeviceSharding)(device))
        with FAMILY_CODE, precision.policy(self._precision):
            return self._jitted.lower(*placed)


def _shapes(tree: Any, sharding: Any = None) -> Any:
    """Shapes and types as JAX takes them."""

    def shape(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(np.shape(leaf), jax.dtypes.result_type(leaf), sharding=sharding)

    return jax.tree.map(shape, tree)


def _use(name: str, results: Any) -> Use:
    if name in _REPEATED:
        return "repeated"
    values = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(results))
    return "brief" if name in _STARTING and values < _MOST_BRIEF_VALUES else "once"


def compiler_options(
    platform: str, threaded: bool, deterministic: bool, use: Use = "repeated"
) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if platform == "gpu":
        # That pass searches tilings for every norm and softmax: two thirds of the compile time.
        options["xla_disable_hlo_passes"] = "triton-softmax-rewriter"
        if deterministic:
            options["xla_gpu_deterministic_ops"] = True
    if platform == "cpu":
        options["xla_cpu_prefer_vector_width"] = 512
        if "xla_backend_optimization_level" not in os.environ.get("XLA_FLAGS", ""):
            # Higher levels compile for longer, which only some long runs repay.
            options["xla_backend_optimization_level"] = 0 if use == "brief" else 1
        if use != "repeated" and _has_older_emitters():
            options["xla_cpu_use_fusion_emitters"] = False
        if not threaded:  # Every core has a run already: splitting an operation only costs.
            options["xla_cpu_multi_thread_eigen"] = False
            options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


def _has_older_emitters() -> bool:
    """They compile in two thirds of the time. Later versions of XLA have dropped them."""
    return jax.__version_info__ < (0, 11)
