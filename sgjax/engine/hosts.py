"""Several hosts as one. Process 0 alone decides and touches files; the others are told.

With one process every function here is a plain call.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from sgjax.engine.options import Options
from sgjax.errors import UsageError

T = TypeVar("T")


def join(options: Options) -> None:
    """Connects to the other hosts, if asked to. Nothing may have touched a device yet."""
    if not options.several_hosts or jax.distributed.is_initialized():
        return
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


def _bind_address(coordinator: str | None) -> str | None:
    """JAX listens on every interface. A coordinator on loopback has no need to."""
    local = coordinator and coordinator.startswith(("127.", "localhost:", "[::1]:"))
    return coordinator if local else None


def is_leader() -> bool:
    return jax.process_index() == 0


def decide(choose: Callable[[], T]) -> T:
    """Calls `choose` on process 0, and returns its JSON value or raises its error on all."""
    if jax.process_count() == 1:
        return choose()
    outcome: dict[str, Any] = {}
    if is_leader():
        try:
            outcome = {"value": choose()}
        except (UsageError, OSError) as error:
            outcome = {"error": str(error), "usage": isinstance(error, UsageError)}
    text = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    size = int(broadcast(np.int32(text.size)))
    outcome = json.loads(broadcast(text if is_leader() else np.zeros(size, np.uint8)).tobytes())
    if "error" in outcome:
        raise (UsageError if outcome["usage"] else OSError)(outcome["error"])
    return outcome["value"]


def broadcast(tree: T) -> T:
    """Process 0's arrays. The others pass arrays of the same shapes and types."""
    if jax.process_count() == 1:
        return tree
    received = multihost_utils.broadcast_one_to_all(tree)
    return jax.tree.map(lambda got, sent: np.asarray(got, sent.dtype), received, tree)


def gather(tree: T) -> T:
    """Every process's arrays in NumPy, stacked along a new first axis."""
    local = jax.device_get(tree)
    if jax.process_count() == 1:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], local)
    return multihost_utils.process_allgather(local)
