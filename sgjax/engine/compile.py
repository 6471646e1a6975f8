"""Lifts one run's functions to a wave with `jit`, `shard_map` and `vmap`, and compiles them.

That is what `jax.pmap` is built on. Runs never communicate, so a program has no collectives.
"""

import atexit
import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import math
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from sgjax import precision
from sgjax.arrays import PyTree
from sgjax.config.built_in import is_built_in
from sgjax.config.options import Options
from sgjax.engine import jaxprs, rng_checks, runtime
from sgjax.engine.cohort import FAMILY_CODE, Cohort, ProgramKey
from sgjax.engine.flat_params import unflatten
from sgjax.engine.plan import Layout
from sgjax.engine.task import Sizes
from sgjax.kernels import dispatch, gather

# Each function's arguments that have a value for each run. The shared ones follow.
_MAPPED = {"start": 2, "draw": 1, "train": 3, "evaluate": 3, "inspect": 4}
_REPEATED = ("train", "evaluate")  # These pass the state on from call to call.
_STARTING = ("start", "draw")
_MOST_BRIEF_VALUES = 2**20
_BY_RUN, _SHARED = P("runs"), P()

# How long a function runs decides how much compiling it is worth.
Use = Literal["repeated", "once", "brief"]

_compilations: weakref.WeakSet[concurrent.futures.Future] = weakref.WeakSet()


def mesh_of(devices: Sequence[jax.Device]) -> Mesh:
    """Builds a mesh ordered by host, so that each host's rows of a wave are contiguous."""
    ordered = sorted(devices, key=lambda device: device.process_index)
    return Mesh(np.array(ordered), ("runs",), axis_types=(AxisType.Auto,))


def lift(function: Callable[..., PyTree], mapped: int, mesh: Mesh) -> Callable[..., PyTree]:
    """Maps the first `mapped` arguments over their rows, which are split among the devices."""

    def on_device(of_runs: PyTree, shared: PyTree) -> PyTree:
        def on_run(of_run: PyTree) -> PyTree:
            return function(*of_run, *shared)

        if len(jax.tree.leaves(of_runs)[0]) > 1:
            return jax.vmap(on_run)(of_runs)
        # Unbatched matmuls reach faster CPU kernels than batches of one do.
        result = on_run(jax.tree.map(lambda leaf: leaf[0], of_runs))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], result)

    on_mesh = jax.shard_map(
        on_device,
        mesh=mesh.abstract_mesh,  # So that other devices can reuse the trace.
        in_specs=(_BY_RUN, _SHARED),
        out_specs=_BY_RUN,
        check_vma=False,  # A scan's carry may start constant, and then differ by device.
    )
    return functools.wraps(function)(lambda *given: on_mesh(given[:mapped], given[mapped:]))


def put(tree: PyTree, mesh: Mesh, spec: P = _BY_RUN) -> PyTree:
    """Places this host's rows on its devices, as its part of arrays that span the mesh."""
    if mesh.is_multi_process:
        return multihost_utils.host_local_array_to_global_array(tree, mesh, spec)
    return jax.device_put(tree, NamedSharding(mesh, spec))


@dataclasses.dataclass
class Function:
    """One of a cohort's functions, lifted. It may still be compiling."""

    name: str
    compiled: concurrent.futures.Future
    mesh: Mesh
    results: PyTree  # Their shapes.
    called: bool = False

    def __call__(self, *arguments: PyTree) -> PyTree:
        self.called = True
        return self.compiled.result()(*arguments)


@dataclasses.dataclass(frozen=True)
class Program:
    """A cohort compiled for one layout and mesh. Its arrays are [row, ...].

    `start`, and `draw` if the task says so, run on the host's CPU and make only that host's rows.
    """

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
    def mesh(self) -> Mesh:
        return self.train.mesh

    @property
    def awaited(self) -> bool:
        """Whether a wave waits for the compiler."""
        return any(f.called and not f.compiled.done() for f in self.functions.values())

    @functools.cached_property
    def shared(self) -> PyTree:
        """The cohort's shared arrays, copied once to each device."""
        return put(self.cohort.shared, self.mesh, _SHARED)

    def peak_bytes(self) -> int:
        """Returns XLA's peak memory for one device: training's arguments plus the largest call."""
        calls = (self.train, self.evaluate, self.inspect)
        found = [function.compiled.result().memory_analysis() for function in calls]
        added = (
            m.temp_size_in_bytes + m.output_size_in_bytes - m.alias_size_in_bytes for m in found
        )
        return found[0].argument_size_in_bytes + max(added) if all(found) else 0


class Compiler:
    """Traces a cohort's functions in turn, and compiles each in the background meanwhile.

    Args:
        keep: Whether to hold every program until `close`, for the next round of a search.
    """

    def __init__(self, options: Options, keep: bool = False) -> None:
        self._options = options
        self._keep = keep
        # What earlier rounds of a search were compiled for. The sizes are by `program_key`.
        self.kept_sizes: dict[Hashable, list[Sizes]] = collections.defaultdict(list)
        self.kept_layouts: dict[ProgramKey, Layout] = {}
        self._threads = concurrent.futures.ThreadPoolExecutor(runtime.core_count(), "sgjax-compile")
        self._traces: dict[Hashable, dict[Hashable, dict[Hashable, _Trace]]] = {}

    @functools.cached_property
    def native(self) -> bool:
        """Whether programs call the native kernels. The first use on a machine builds them."""
        return runtime.load_kernels(self._options.kernels)

    @property
    def _avoids_scatters(self) -> bool:
        return self._options.deterministic and jax.default_backend() == "gpu"

    @contextlib.contextmanager
    def tracing(self, cohort: Cohort, name: str, platform: str, threaded: bool) -> Iterator[None]:
        """Sets the precision and the kernels under which one of a cohort's functions is traced."""
        # Data and initial weights are the same in every precision.
        matmuls = precision.policy(
            "float32" if name in _STARTING else cohort.settings.precision, platform
        )
        kernels = dispatch.native(self.native, threaded)
        with FAMILY_CODE, matmuls, kernels, gather.avoiding_scatters(self._avoids_scatters):
            yield

    def program(self, cohort: Cohort, layout: Layout, mesh: Mesh) -> Program:
        key = cohort.key
        if key in self._traces or (is_built_in(cohort.task) and not cohort.settings.users_code()):
            return self._program(cohort, layout, mesh)
        try:
            with FAMILY_CODE, rng_checks.checked(cohort):
                return self._program(cohort, layout, mesh)
        except Exception:
            self._traces.pop(key, None)  # Or else the next worker would skip the check.
            raise

    def release(self, key: ProgramKey, sizes: Sizes | None, layout: Layout) -> None:
        """Frees a program that no unfinished run needs or, in a search, offers it to later ones."""
        if not self._keep:
            self._traces.pop(key, None)
            return
        self.kept_layouts[key] = layout
        if sizes is not None and sizes not in self.kept_sizes[key.settings]:
            self.kept_sizes[key.settings].append(sizes)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _program(self, cohort: Cohort, layout: Layout, mesh: Mesh) -> Program:
        on_mesh = on_host = functools.partial(self._function, cohort, layout, mesh, layout.rows)
        if layout.devices > 1 or layout.platform != "cpu":
            host, rows = mesh_of([runtime.host_cpu()]), layout.rows // jax.process_count()
            on_host = functools.partial(self._function, cohort, layout, host, rows)
        starting, traced = cohort.starting([cohort.example]), cohort.traced([cohort.example])
        shared, span = cohort.shared, np.zeros(3, np.int32)
        start = on_host("start", starting, np.ones(1, bool), shared)
        draw = (on_host if cohort.task.draws_on_host else on_mesh)("draw", starting, shared)
        state, data = start.results, draw.results
        train = on_mesh("train", traced, state, data, shared, span)
        evaluate = on_mesh("evaluate", traced, state, data, shared)
        params, details = jax.eval_shape(unflatten, _shapes(state.params)), evaluate.results[2]
        inspect = on_mesh("inspect", traced, params, data, details, shared)
        return Program(cohort, layout, start, draw, train, evaluate, inspect)

    def _function(
        self, cohort: Cohort, layout: Layout, mesh: Mesh, rows: int, name: str, *example: PyTree
    ) -> Function:
        """Traces and compiles one function.

        Other meshes, and lengths that trace alike, reuse it.
        """
        by_run, shared = NamedSharding(mesh, _BY_RUN), NamedSharding(mesh, _SHARED)
        mapped = _MAPPED[name]
        arguments = *_shapes(example[:mapped], by_run, rows), *_shapes(example[mapped:], shared)
        leaves, structure = jax.tree.flatten(_shapes(arguments))
        signature = (name, layout, cohort.chunk, *cohort.unreadable, structure, *leaves)
        known = self._traces.setdefault(cohort.key, {})
        traces = known.setdefault(signature, {})
        if cohort.settings not in traces:
            tracing = functools.partial(
                self.tracing, cohort, name, layout.platform, layout.threaded
            )
            new = _Trace(cohort, name, mesh, arguments, tracing)
            alike = (trace for trace in traces.values() if trace.computation == new.computation)
            traces[cohort.settings] = next(alike, new)
        trace = traces[cohort.settings]
        if mesh not in trace.functions:
            lowered, platform = trace.lower(arguments), mesh.devices.flat[0].platform
            use = _use(name, lowered.out_info)
            options = compiler_options(platform, layout.threaded, self._options.deterministic, use)
            _compilations.add(done := self._threads.submit(lowered.compile, options))
            trace.functions[mesh] = Function(name, done, mesh, lowered.out_info)
        return trace.functions[mesh]


class _Trace:
    """One function, traced once for any mesh of its size."""

    def __init__(
        self,
        cohort: Cohort,
        name: str,
        mesh: Mesh,
        arguments: tuple,
        tracing: Callable[[], contextlib.AbstractContextManager],
    ) -> None:
        self.functions: dict[Mesh, Function] = {}
        self._tracing = tracing
        self._jitted = jax.jit(
            lift(getattr(cohort, name), _MAPPED[name], mesh),
            donate_argnums=(1,) if name in _REPEATED else (),
        )
        with tracing():
            self._traced = self._jitted.trace(*arguments)

    @functools.cached_property
    def computation(self) -> object:
        """A key that is equal for two traces that one program can serve."""
        hasher = jaxprs.Hasher()
        outputs = hasher.outputs(self._traced.jaxpr)
        return self if hasher.calls_python else (outputs, jax.tree.structure(self._traced.out_info))

    def lower(self, arguments: tuple) -> jax.stages.Lowered:
        with self._tracing():
            return self._jitted.lower(*arguments)


def _shapes(tree: PyTree, sharding: NamedSharding | None = None, rows: int | None = None) -> PyTree:
    """Returns the tree's ShapeDtypeStructs. `rows` replaces the length of the first axis."""

    def shape(leaf: Any) -> jax.ShapeDtypeStruct:
        size = np.shape(leaf) if rows is None else (rows, *np.shape(leaf)[1:])
        return jax.ShapeDtypeStruct(size, jax.dtypes.result_type(leaf), sharding=sharding)

    return jax.tree.map(shape, tree)


def _use(name: str, results: PyTree) -> Use:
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
        if "xla_gpu_autotune_level" not in os.environ.get("XLA_FLAGS", ""):
            # Timing Triton's matmuls on the card takes longer than most sweeps train, and cuBLAS
            # needs no timing. The card is then free to train while other programs compile.
            options["xla_gpu_autotune_level"] = 0
            options["xla_gpu_enable_triton_gemm"] = False
        # Hosts compile in the background, in any order, so none may wait for another's timings.
        options["xla_gpu_shard_autotuning"] = False
        if deterministic:
            options["xla_gpu_deterministic_ops"] = True
    if platform == "cpu":
        options["xla_cpu_prefer_vector_width"] = 512
        if "xla_backend_optimization_level" not in os.environ.get("XLA_FLAGS", ""):
            # Higher levels compile for longer, which only some long runs repay.
            options["xla_backend_optimization_level"] = 0 if use == "brief" else 1
        if use != "repeated" and jax.__version_info__ < (0, 11):
            # The older emitters compile in two thirds of the time. Later XLAs have dropped them.
            options["xla_cpu_use_fusion_emitters"] = False
        if not threaded:  # Every core has a run already: splitting an operation only costs.
            options["xla_cpu_multi_thread_eigen"] = False
            options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


@atexit.register
def _exit_if_compiling() -> None:
    """Exits at once if Ctrl-C left XLA compiling, since a normal shutdown would abort."""
    if any(compilation.running() for compilation in _compilations):
        sys.stdout.flush()
        os._exit(130)
