"""Where the time of a whole entropy sweep goes, and its peak memory.

  python -m benchmarks.sweep --json=sweep.json --preset=paper --entropy=2 --seeds=0,1

Every flag but --json goes to launch.entropy_sweep, which runs in a temporary directory.
"""

import argparse
import collections
import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.contender import peak_memory_mib


def measure(flags: Sequence[str]) -> dict[str, Any]:
    started = time.perf_counter()
    import jax  # Imported on the clock: a user waits for these too.

    from launch import entropy_sweep
    from sgjax.engine import runtime
    from sgjax.engine.program import Program

    seconds: dict[str, float] = collections.defaultdict(float)
    first_call: dict[str, float] = {}
    call = Program._call

    def timed(program: Program, name: str, *arguments: Any) -> Any:
        program._compile(name, *arguments).result()  # Compilation is overhead, not training.
        before = time.perf_counter()
        first_call.setdefault(name, before - started)
        result = jax.block_until_ready(call(program, name, *arguments))
        seconds[name] += time.perf_counter() - before
        return result

    with tempfile.TemporaryDirectory() as out, mock.patch.object(Program, "_call", timed):
        entropy_sweep.main([*flags, f"--out={out}"])
        total = time.perf_counter() - started
        runs = len(list(Path(out, "records").iterdir()))
    return {
        "flags": list(flags),
        "runs": runs,
        "total_seconds": total,
        "training_seconds": seconds["train"],
        "evaluation_seconds": seconds["evaluate"],
        "other_share": 1 - (seconds["train"] + seconds["evaluate"]) / total,
        "seconds_to_first_step": first_call["train"],
        "peak_memory_mib": peak_memory_mib(),
        "machine": runtime.describe(),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options, flags = parser.parse_known_args(arguments)
    text = json.dumps(measure(flags), indent=1) + "\n"
    print(text, end="")
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(text)


if __name__ == "__main__":
    main()
