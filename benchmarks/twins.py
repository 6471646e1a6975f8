"""Each study's model-steps a second and peak memory: by default, with XLA alone, and in bfloat16.

  python -m benchmarks.twins --json=twins.json
  python -m benchmarks.twins --only "entropy paper" --baseline=../older-checkout

Each recipe trains on all cores. The sides take turns. Run nothing else.
"""

import argparse
import contextlib
import runpy
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.contender import Contender, call_elsewhere
from benchmarks.figures import publish

WORKLOADS: dict[str, tuple[str, str, dict[str, Any]]] = {  # The family, its preset and flags.
    "entropy paper": ("entropy", "paper", {"model": "transformer"}),
    "entropy transformer": ("entropy", "quick", {"model": "transformer"}),
    "entropy cnn": ("entropy", "quick", {"model": "cnn"}),
    "rules lstm": ("rules", "quick", {"model": "lstm", "language": "L3"}),
    "rules mamba": ("rules", "quick", {"model": "mamba", "language": "L3"}),
    "masking society": ("masking", "quick", {"arm": "restricted"}),
    "diversity": ("diversity", "quick", {}),
    "complexity": ("complexity", "quick", {"width": 64, "train_size": 20_000}),
}
_WAVE = "benchmarks.jax_forms:wave"


def wave_of(checkout: Path, *arguments: object) -> Callable[[], int]:
    """Another checkout's own `jax_forms.wave`, since that reaches into its engine."""
    sys.path.insert(0, str(checkout))
    return runpy.run_path(str(checkout / "benchmarks" / "jax_forms.py"))["wave"](*arguments)


def measure(workload: str, options: argparse.Namespace) -> dict[str, Any]:
    family, preset, flags = WORKLOADS[workload]
    calls: dict[str, tuple] = {
        "default": (_WAVE, preset, flags, family),
        "xla": (_WAVE, preset, flags, family, "xla"),
        "bfloat16": (_WAVE, preset, flags | {"precision": "bfloat16"}, family),
    }
    if options.baseline:
        checkout = options.baseline.resolve()
        calls["baseline"] = ("benchmarks.twins:wave_of", checkout, preset, flags, family)
    with contextlib.ExitStack() as stack:
        sides = {
            name: stack.enter_context(contextlib.closing(Contender(*call)))
            for name, call in calls.items()
        }
        for _ in range(options.rounds):
            for side in sides.values():
                side.take_turn(options.seconds)
        found = {name: side.finish() for name, side in sides.items()}
    for figures in found.values():
        rounds = zip(figures["rounds"], found["default"]["rounds"], strict=True)
        figures["over_default"] = statistics.median(own / usual for own, usual in rounds)
    return found


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS))
    parser.add_argument("--baseline", type=Path, help="a checkout of another sgjax, to time too")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each side")
    parser.add_argument("--seconds", type=float, default=1, help="length of a turn")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    figures = {"machine": call_elsewhere("benchmarks.jax_forms:describe_machine")}
    for name in options.only:
        figures[name] = sides = measure(name, options)
        shown = ", ".join(f"{side} {found['per_second']:.1f}" for side, found in sides.items())
        print(f"{name}: {shown}", flush=True)
        publish(figures, options.json, printed=False)


if __name__ == "__main__":
    main()
