"""Model-steps a second and peak memory with the native kernels, and with XLA alone.

  python -m benchmarks.twins --json=twins.json

Each study's `quick` recipe trains on all cores. The two sides take turns. Run nothing else.
"""

import argparse
import contextlib
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.contender import Contender, call_elsewhere
from benchmarks.figures import publish

WORKLOADS = {
    "entropy transformer": ("entropy", {"model": "transformer"}),
    "entropy cnn": ("entropy", {"model": "cnn"}),
    "rules lstm": ("rules", {"model": "lstm", "language": "L3"}),
    "rules mamba": ("rules", {"model": "mamba", "language": "L3"}),
    "masking society": ("masking", {"arm": "restricted"}),
}
_SIDES = ("native", "xla")


def measure(family: str, flags: dict[str, Any], rounds: int, seconds: float) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        sides = {}
        for kernels in _SIDES:
            side = Contender("benchmarks.jax_forms:wave", "quick", flags, family, kernels)
            sides[kernels] = stack.enter_context(contextlib.closing(side))
        for _ in range(rounds):
            for side in sides.values():
                side.take_turn(seconds)
        found = {kernels: side.finish() for kernels, side in sides.items()}
    ratios = (
        ours / theirs for ours, theirs in zip(*(s.rates for s in sides.values()), strict=True)
    )
    return {"speedup": statistics.median(ratios), **found}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns of each side")
    parser.add_argument("--seconds", type=float, default=1, help="length of a turn")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    figures = {}
    for name, (family, flags) in WORKLOADS.items():
        figures[name] = measure(family, flags, options.rounds, options.seconds)
        print(f"{name}: {figures[name]['speedup']:.2f}×")
    machine = call_elsewhere("benchmarks.jax_forms:describe", "smoke", {})["machine"]
    publish({**figures, "machine": machine}, options.json, printed=False)


if __name__ == "__main__":
    main()
