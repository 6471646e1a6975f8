"""Where the time of a whole entropy sweep goes, and its peak memory.

  python -m benchmarks.sweep --json=sweep.json --preset=paper --entropy=2 --seeds=0,1

Every flag but --json goes to launch.entropy_sweep, which runs in a temporary directory. The
seconds of training and evaluation are means over the devices.
"""

import argparse
import collections
import gc
import json
import statistics
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.contender import peak_memory_mib
from benchmarks.figures import publish


def measure(flags: Sequence[str]) -> dict[str, Any]:
    started = time.perf_counter()
    import jax  # Imported on the clock: a user waits for these too.

    from launch import entropy_sweep
    from sgjax.engine import runtime
    from sgjax.engine.compile import Function

    gc.freeze()  # As the launcher does in a process of its own.
    # By function, and by the thread that drives a device.
    seconds: dict[str, dict[int, float]] = collections.defaultdict(
        lambda: collections.defaultdict(float)
    )
    first_call: dict[str, float] = {}
    call = Function.__call__

    def timed(function: Function, *arguments: Any) -> Any:
        function.compiled.result()  # Compilation is overhead, not training.
        before = time.perf_counter()
        first_call.setdefault(function.name, before - started)
        result = jax.block_until_ready(call(function, *arguments))
        seconds[function.name][threading.get_ident()] += time.perf_counter() - before
        return result

    with tempfile.TemporaryDirectory() as out, mock.patch.object(Function, "__call__", timed):
        entropy_sweep.main([*flags, f"--out={out}"])
        total = time.perf_counter() - started
        kernels = json.loads(Path(out, "manifest.json").read_text())["commands"][0]["kernels"]
        runs = len(list(Path(out, "records").iterdir()))
    training, evaluation = (statistics.mean(seconds[n].values()) for n in ("train", "evaluate"))
    return {
        "flags": list(flags),
        "runs": runs,
        "total_seconds": total,
        "training_seconds": training,
        "evaluation_seconds": evaluation,
        "other_share": 1 - (training + evaluation) / total,
        "seconds_to_first_step": first_call["train"],
        "peak_memory_mib": peak_memory_mib(),
        "machine": runtime.describe(native=kernels == "native"),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options, flags = parser.parse_known_args(arguments)
    publish(measure(flags), options.json)


if __name__ == "__main__":
    main()
