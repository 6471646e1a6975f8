"""The one place that changes JAX's global state, and the account of what a sweep ran on."""

import contextlib
import functools
import importlib.metadata
import logging
import math
import os
import platform
import threading
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import jax

from sgjax import files
from sgjax.config.options import Options
from sgjax.engine import cgroups, distributed
from sgjax.engine.plan import Machine
from sgjax.errors import UsageError
from sgjax.kernels import build, processor
from sgjax.version import __version__

_RECORDED_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_CACHE_BYTES = 2 * 10**9
_CACHE_DAMAGE = "Error reading persistent compilation cache"
_CACHE_UNWRITTEN = "Error writing persistent compilation cache"
_XLA_CACHES = "jax_persistent_cache_enable_xla_caches"
_DEFAULT_XLA_CACHES = "xla_gpu_per_fusion_autotune_cache_dir"
_BYTES_PER_WORKER = 2**29  # With its share of the process. Two take under 1 GiB in the benchmarks.

_logger = logging.getLogger(__name__)


def core_count() -> int:
    """The cores that this process may keep busy."""
    if hasattr(os, "sched_getaffinity"):  # Respects taskset and SLURM, but is absent on macOS.
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return math.ceil(min(cores, cgroups.cpu_quota()))


def worker_count(cores: int | None = None) -> int:
    """One for each of so many cores, by default all, as far as a memory limit allows."""
    fitting = cgroups.memory_limit() / _BYTES_PER_WORKER
    return max(1, int(min(cores or core_count(), fitting)))


def use_only_the_cpu() -> None:
    """Keeps this process from starting an accelerator. Its children are not affected."""
    jax.config.update("jax_platforms", "cpu")


def prepare(options: Options) -> None:
    configure(options)
    distributed.join(options)


def configure(options: Options) -> None:
    """Sets JAX up for a sweep, and starts no device. Whatever the user has configured stands."""
    use_cores()
    _set_cache(options.compilation_cache)
    _make_cache()
    # With a cache, JAX turns on that of XLA's autotuner, whose failed write can end a compilation.
    is_default = jax.config.values[_XLA_CACHES] == _DEFAULT_XLA_CACHES
    if is_default and _XLA_CACHES.upper() not in os.environ:
        jax.config.update(_XLA_CACHES, "none")


def use_cores(count: int | None = None) -> None:
    """Makes a CPU device for each worker of that many cores, unless the user has chosen."""
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and "host_platform_device_count" not in flags:
        # This fails once JAX has started, as in a notebook. Runs then share the cores in turn.
        with contextlib.suppress(RuntimeError):
            workers = worker_count(count)
            jax.config.update("jax_num_cpu_devices", workers)
            if workers < (count or core_count()):
                _logger.info(
                    "The memory limit of %.1f GiB allows %d CPU workers.",
                    cgroups.memory_limit() / 2**30,
                    workers,
                )


def host_cpu() -> jax.Device:
    """The CPU as a device. If JAX_PLATFORMS leaves it out, the first accelerator."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def machine() -> Machine:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        memory = cgroups.memory_limit() / jax.local_device_count()
    else:
        memory = (device.memory_stats() or {}).get("bytes_limit", math.inf)
    hosts = jax.process_count()
    return Machine(device.platform, jax.device_count(), core_count() * hosts, memory, hosts)


def advice_on_precision(precisions: Collection[str]) -> str | None:
    """Says which precision is faster on this machine, unless that is the only one in use."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        # GPUs before compute capability 8.0, such as Colab's T4, gain nothing.
        capability = str(getattr(device, "compute_capability", "")).partition(".")[0]
        if "float32" not in precisions or (capability.isdigit() and int(capability) < 8):
            return None
        return (
            f"The {device.platform.upper()} is running in float32, its slowest precision: try "
            "--precision=bfloat16 or tensorfloat32."
        )
    if processor.multiplies_pairs():
        is_slow = any(name != "bfloat16" for name in precisions)
        return "This CPU is faster with --precision=bfloat16." if is_slow else None
    if "bfloat16" not in precisions:
        return None
    if processor.has_matrix_unit():
        return "On this CPU, bfloat16 can be faster than float32 only for wide layers."
    return "On this CPU, bfloat16 is no faster than float32."


def load_kernels(choice: str) -> bool:
    """Returns whether the native kernels are to run, having built them if need be."""
    served = jax.default_backend() == "cpu" and not jax.config.values["jax_enable_x64"]
    if choice == "native" and not served:
        raise UsageError("--kernels=native is for a CPU, without jax_enable_x64. Leave it out.")
    if choice == "xla" or not served:
        return False
    cache = jax.config.values["jax_compilation_cache_dir"]
    usable = jax.config.values["jax_enable_compilation_cache"] and not files.is_bucket(cache or "")
    try:
        build.load(Path(cache) if cache and usable else None)
    except build.BuildError as error:
        remedy = "Install g++ or clang++, name one in CXX, or give --kernels=xla."
        if choice == "native":
            raise UsageError(f"The native kernels cannot be built, as {error}. {remedy}") from None
        _logger.warning("Training takes about twice as long, as %s. %s", error, remedy)
        return False
    return True


def _set_cache(directory: str | None) -> None:
    if directory == "off":
        jax.config.update("jax_enable_compilation_cache", False)
        return
    configured = jax.config.values
    if directory is None and (
        configured["jax_compilation_cache_dir"] or not configured["jax_enable_compilation_cache"]
    ):
        return
    jax.config.update("jax_enable_compilation_cache", True)
    if directory is None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sgjax").expanduser()
        _trim_cache(default)
        directory = str(default)
    jax.config.update("jax_compilation_cache_dir", os.path.expanduser(directory))  # noqa: PTH111
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _make_cache() -> None:
    """Turns the cache off if its folder cannot be made, or else JAX warns of every program."""
    directory = jax.config.values["jax_compilation_cache_dir"]
    enabled = jax.config.values["jax_enable_compilation_cache"]
    if not enabled or not directory or files.is_bucket(directory):
        return
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
    except OSError:
        jax.config.update("jax_enable_compilation_cache", False)
        _say_that_it_cannot_be_written(directory)


@functools.cache  # So that it is said once.
def _say_that_it_cannot_be_written(cache: str) -> None:
    _logger.warning(
        "The compilation cache in %s cannot be written, so programs compile afresh at every start. "
        "Results are not affected. Give --compilation_cache another folder, or off.",
        cache,
    )


def _trim_cache(directory: Path) -> None:
    """Deletes the entries that were read longest ago.

    JAX's own limit stops all caching for good once an entry lacks its time stamp, as do those
    written without the limit, or by a process that was killed.
    """
    with contextlib.suppress(OSError):  # Another process may be doing the same.
        entries = {path: path.stat() for path in directory.glob("*-cache")}
        total = 0
        for path in sorted(entries, key=lambda path: entries[path].st_atime, reverse=True):
            total += entries[path].st_size
            if total > _CACHE_BYTES:
                path.unlink()


@contextlib.contextmanager
def reporting_cache_damage() -> Iterator[None]:
    """Replaces JAX's warnings of a damaged or unwritable cache with one that names the fix.

    JAX never rewrites a damaged entry.
    """
    show_others = warnings.showwarning
    told = threading.Event()

    def show(message: Any, *details: Any, **more: Any) -> None:
        cache = jax.config.values["jax_compilation_cache_dir"]
        if str(message).startswith(_CACHE_UNWRITTEN):
            _say_that_it_cannot_be_written(cache)
        elif not str(message).startswith(_CACHE_DAMAGE):
            show_others(message, *details, **more)
        elif not told.is_set():
            told.set()
            _logger.warning(
                "The compilation cache in %s is damaged, so programs compile afresh at every "
                "start. Results are not affected. Delete that folder.",
                cache,
            )

    warnings.showwarning = show
    try:
        yield
    finally:
        warnings.showwarning = show_others


def describe(native: bool) -> dict[str, Any]:
    """Returns the hardware and the software versions, for the manifest."""
    device = jax.local_devices()[0]
    return {
        "device_count": jax.device_count(),
        "kernels": "native" if native else "xla",
        "hardware": {
            "platform": device.platform,
            "device": _processor() if device.platform == "cpu" else device.device_kind,
            "hosts": jax.process_count(),
        },
        "versions": {
            "sgjax": __version__,
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES},
        },
    }


def _processor() -> str:
    return processor.describe("model name") or platform.processor() or platform.machine()
