"""Runs one sweep on several hosts. Process 0 alone touches files.

Every host must make the same calls in the same order, from one thread at a time. With one process,
each function here is a plain call.
"""

import collections
import contextlib
import contextvars
import json
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from sgjax.config.options import Options
from sgjax.errors import Interrupted, OutOfMemory, UsageError

T = TypeVar("T")

_SMALLEST_PIECE = 2**10  # Bytes.
_LARGEST_PIECE = 2**23  # Every device holds all hosts' pieces.
_ARRAY = "(array)"
# From the mildest. Where hosts fail at once, the gravest error is raised on all.
_ERRORS = (OutOfMemory, Interrupted, UsageError, OSError, RuntimeError)
_failed = threading.Event()  # Every host knows of the error that is propagating.
_computing = contextvars.ContextVar("computing", default=False)  # The other hosts wait meanwhile.


def join(options: Options) -> None:
    """Connects to the other hosts, if asked to. Nothing may have touched a device yet."""
    if options.several_hosts and not jax.distributed.is_initialized():
        _initialize(options)
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise UsageError(
            f"This machine is one of {jax.process_count()} hosts. Give each --distributed."
        )
    counts = collections.Counter(device.process_index for device in jax.devices())
    if len(set(counts.values())) > 1:
        raise UsageError(
            f"The hosts have {' and '.join(map(str, counts.values()))} devices. Give each the "
            "same number, with CUDA_VISIBLE_DEVICES or JAX_NUM_CPU_DEVICES."
        )


def _initialize(options: Options) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    address = options.coordinator
    on_loopback = address and address.startswith(("127.", "localhost:", "[::1]:"))
    try:
        jax.distributed.initialize(
            address,
            options.num_processes,
            options.process_id,
            coordinator_bind_address=address if on_loopback else None,  # None is every interface.
            cluster_detection_method="deactivate" if address else None,
        )
    except ValueError as error:
        raise UsageError(
            f"--distributed found no TPU slice or SLURM job ({error}) "
            "Give --coordinator, --num_processes and --process_id."
        ) from None
    except RuntimeError as error:
        if "must be called before" not in str(error):
            raise
        raise UsageError(
            "JAX started before the hosts could join. Move the top-level jax.numpy calls of your "
            "script into functions, or call jax.distributed.initialize() before them."
        ) from None
    # JAX's preemption service has taken SIGTERM, and would swallow it. jax 0.7 cannot turn it off.
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def is_leader() -> bool:
    return _is_alone() or jax.process_index() == 0


def gather(value: T) -> list[T]:
    """Returns every host's value on every host. Values are JSON and NumPy arrays."""
    return [value] if _is_alone() else _exchange(value)


def on_leader(compute: Callable[[], T]) -> T | None:
    """Calls `compute` on process 0 alone. Inside it, this module acts as with one process."""

    def alone() -> T:
        _computing.set(True)
        return compute()

    return contextvars.copy_context().run(alone) if is_leader() else None


def broadcast(compute: Callable[[], T]) -> T:
    """Calls `compute` on process 0, and returns its value or raises its error on every host."""
    with _sharing_errors():
        value: Any = on_leader(compute)
        return gather(value)[0]


def check_same(value: object, what: str) -> None:
    """Stops every host unless all have the same value."""
    first, *others = gather(value)
    if any(other != first for other in others):
        raise UsageError(
            f"The hosts were given different {what}. Give each the same flags, files and code, "
            "and the same PYTHONHASHSEED if your code iterates over a set of strings."
        )


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A block that all hosts leave at once. An error on one is raised on all."""
    with _sharing_errors():
        yield
        gather(None)


@contextlib.contextmanager
def _sharing_errors() -> Iterator[None]:
    """Sends an error in place of the value that the other hosts gather next."""
    _failed.clear()
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if not (_is_alone() or _failed.is_set()):
            _exchange(None, error)
        raise


def _is_alone() -> bool:
    """Whether there is only one process. Does not start JAX, which a dry run never needs."""
    return _computing.get() or not jax.distributed.is_initialized() or jax.process_count() == 1


def _exchange(value: Any, error: BaseException | None = None) -> list[Any]:
    failure = error and _described(error)
    values, failures = zip(*map(_decode, _allgather(_encode([value, failure]))), strict=True)
    if gravest := max(filter(None, failures), default=None):
        _failed.set()
        raise error if error and failure and failure[0] == gravest[0] else _rebuilt(*gravest)
    return list(values)


def _described(error: BaseException) -> list[Any]:
    """Serializes an error as its index in _ERRORS and its message."""
    if isinstance(error, KeyboardInterrupt):
        return [_ERRORS.index(Interrupted), str(error)]
    for place, kind in enumerate(_ERRORS[:-1]):
        if isinstance(error, kind):
            return [place, str(error)]
    return [len(_ERRORS) - 1, f"Process {jax.process_index()} failed with {error!r}."]


def _rebuilt(place: int, text: str) -> BaseException:
    return _ERRORS[place](text)


def _allgather(payload: bytes) -> list[bytes]:
    """Sends pieces whose sizes are powers of two, since each size compiles a program."""
    lengths = multihost_utils.process_allgather(np.array(divmod(len(payload), 2**30), np.int32))
    lengths = lengths @ np.array([2**30, 1], np.int64)
    longest = int(lengths.max())
    size = min(max(_SMALLEST_PIECE, 1 << longest.bit_length()), _LARGEST_PIECE)
    pieces = [  # Each [host, size].
        multihost_utils.process_allgather(
            np.frombuffer(payload[start : start + size].ljust(size), np.uint8)
        )
        for start in range(0, longest, size)
    ]
    return [b"".join(piece[host] for piece in pieces)[:end] for host, end in enumerate(lengths)]


def _encode(value: object) -> bytes:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(item: Any) -> Any:
        if isinstance(item, Mapping):
            return dict(item)
        arrays[name := str(len(arrays))] = np.asarray(item)
        return {_ARRAY: name}

    text = json.dumps(value, default=set_aside)
    return serialization.msgpack_serialize({"text": text, "arrays": arrays})


def _decode(payload: bytes) -> Any:
    message: Any = serialization.msgpack_restore(payload)
    return json.loads(
        message["text"],
        object_hook=lambda item: message["arrays"][item[_ARRAY]] if _ARRAY in item else item,
    )
