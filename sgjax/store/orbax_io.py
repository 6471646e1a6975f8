"""Saves and loads a tree of NumPy arrays with orbax, from process 0 alone."""

import functools
import os
import re
import sys
from typing import Any

import numpy as np
from etils import epath

from sgjax import files
from sgjax.arrays import PyTree


def _checkpointer(locks: bool = True) -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and of no use to a dry run or a refusal.

    # Naming process 0 as the only member keeps orbax from waiting for the other hosts.
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handler: Any = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    if not locks:  # OCDBT's manifest always takes a lock. A folder for each array need not.
        handler = ocp.PyTreeCheckpointHandler(
            use_ocdbt=False, multiprocessing_options=alone, type_handler_registry=_without_locks()
        )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _without_locks() -> Any:
    import orbax.checkpoint as ocp
    import tensorstore

    class Handler(ocp.type_handlers.NumpyHandler):
        async def serialize(self, values: Any, infos: Any, args: Any = None) -> Any:
            for info in infos:
                info.ts_context = tensorstore.Context({"file_io_locking": {"mode": "none"}})
            return await super().serialize(values, infos, args)

    return ocp.type_handlers.create_type_handler_registry((np.ndarray, Handler()))


def save(path: epath.Path, tree: PyTree) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _checkpointer(locks=not files.why_unlockable(path.parent)) as checkpointer:
            checkpointer.save(path, tree, force=True)
    except ValueError as error:  # TensorStore's kind for a failed write.
        code = re.search(r"os_error_code='(\d+)'", str(error))
        cause = os.strerror(int(code[1])) if code else " ".join(str(error).split())[:200]
        raise OSError(f"{path} could not be saved ({cause})") from error


def load(path: epath.Path) -> PyTree:
    try:
        with _checkpointer() as checkpointer:
            return checkpointer.restore(path)
    except Exception:
        _silence_late_reads()
        raise


@functools.cache
def _silence_late_reads() -> None:
    """Silences the errors of reads still under way when a failed one closes orbax's loop."""
    earlier = sys.unraisablehook

    def hook(fault: "sys.UnraisableHookArgs") -> None:
        if str(fault.exc_value) != "Event loop is closed":
            earlier(fault)

    sys.unraisablehook = hook
