"""Several hosts as one. Process 0 alone decides and touches files; the others are told.

They talk through the key-value store of JAX's coordinator. A collective would queue behind the
training on every device, and hold all of them to the pace of the slowest. With one process every
function here is a plain call.
"""

import collections
import json
import signal
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from flax import serialization

from sgjax.config.options import Options
from sgjax.errors import Interrupted, UsageError

T = TypeVar("T")

_PIECE_BYTES = 2**26
_PATIENCE_MS = 2**31 - 1  # The coordinator itself ends every process when it misses one.
_ARRAY = "(array)"
_ERRORS = {kind.__name__: kind for kind in (UsageError, OSError, Interrupted)}
_letters: collections.Counter[tuple[int, int]] = collections.Counter()  # By sender and receiver.


def join(options: Options) -> None:
    """Connects to the other hosts, if asked to. Nothing may have touched a device yet."""
    if options.several_hosts and not jax.distributed.is_initialized():
        _initialize(options)
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise UsageError(
            f"This machine is one of {jax.process_count()} hosts. Give each --distributed."
        )


def _initialize(options: Options) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        jax.distributed.initialize(
            options.coordinator,
            options.num_processes,
            options.process_id,
            coordinator_bind_address=_bind_address(options.coordinator),
            cluster_detection_method="deactivate" if options.coordinator else None,
        )
    except ValueError as error:
        raise UsageError(
            f"--distributed found no TPU slice or SLURM job ({error}) "
            "Give --coordinator, --num_processes and --process_id."
        ) from None
    # JAX's preemption service has taken SIGTERM, and would swallow it. jax 0.7 cannot turn it off.
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _bind_address(coordinator: str | None) -> str | None:
    """JAX listens on every interface. A coordinator on loopback has no need to."""
    local = coordinator and coordinator.startswith(("127.", "localhost:", "[::1]:"))
    return coordinator if local else None


def is_leader() -> bool:
    return jax.process_index() == 0


def decide(
    choose: Callable[[], T], part_for: Callable[[int, T], T] = lambda host, value: value
) -> T:
    """Calls `choose` on process 0, and returns its value or raises its error on all.

    The value is made of JSON values and NumPy arrays. `part_for` cuts it down to what a host needs.
    """
    if not is_leader():
        outcome = _receive(0)
        if "error" in outcome:
            raise rebuild_error(outcome["error"])
        return outcome["value"]
    others = range(1, jax.process_count())
    try:
        value = choose()
    except BaseException as error:
        for host in others:
            _send(host, {"error": describe_error(error)})
        raise
    for host in others:
        _send(host, {"value": part_for(host, value)})
    return part_for(0, value)


def collect(value: T) -> list[T]:
    """On process 0, every host's value in order. The others get an empty list."""
    if is_leader():
        return [value, *map(_receive, range(1, jax.process_count()))]
    _send(0, value)
    return []


def describe_error(error: BaseException) -> dict[str, str]:
    """An error as it travels to the other hosts."""
    for name, kind in _ERRORS.items():
        if isinstance(error, kind):
            return {"kind": name, "text": str(error)}
    return {"kind": "", "text": f"Process {jax.process_index()} failed with {error!r}."}


def rebuild_error(described: Mapping[str, str]) -> BaseException:
    return _ERRORS.get(described["kind"], RuntimeError)(described["text"])


def _send(receiver: int, value: Any) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(item: Any) -> Any:
        if isinstance(item, Mapping):
            return dict(item)
        arrays[name := str(len(arrays))] = np.asarray(item)
        return {_ARRAY: name}

    text = json.dumps(value, default=set_aside)
    payload = serialization.msgpack_serialize({"text": text, "arrays": arrays})
    for start in range(0, len(payload) + 1, _PIECE_BYTES):  # The last piece is short, if empty.
        piece = b"." + payload[start : start + _PIECE_BYTES]
        _mailbox().key_value_set_bytes(_next_key(jax.process_index(), receiver), piece)


def _receive(sender: int) -> Any:
    pieces: list[bytes] = []
    while not pieces or len(pieces[-1]) == _PIECE_BYTES:
        key = _next_key(sender, jax.process_index())
        pieces.append(_mailbox().blocking_key_value_get_bytes(key, _PATIENCE_MS)[1:])
        _mailbox().key_value_delete(key)
    letter: Any = serialization.msgpack_restore(b"".join(pieces))
    return json.loads(
        letter["text"],
        object_hook=lambda item: letter["arrays"][item[_ARRAY]] if _ARRAY in item else item,
    )


def _next_key(sender: int, receiver: int) -> str:
    _letters[sender, receiver] += 1
    return f"sgjax/{sender}-{receiver}-{_letters[sender, receiver]}"


def _mailbox() -> Any:
    from jax._src import distributed  # It has no public name. Orbax reaches it in the same way.

    return distributed.global_state.client
