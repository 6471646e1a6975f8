"""The time to patch one activation in 10 trained runs, and in 100.

  python -m benchmarks.patching

Each count has a new process, whose time includes loading the runs and compiling. Run nothing else.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.contender import call_elsewhere
from benchmarks.figures import publish

_COUNTS = (10, 100)
_PLACE = "decoder/layer_0/attention/heads/output"


def generate(rng: random.Random) -> dict[str, Any]:
    def pairs(count: int) -> list[tuple[list[str], list[str]]]:
        lists = (rng.choices("abcdefgh", k=8) for _ in range(count))
        return [(letters, letters[::-1]) for letters in lists]

    return {"train": pairs(512), "id": pairs(32), "ood": pairs(128)}


def train(out: str) -> None:
    import sgjax

    flags: Any = {"model": "decoder_only", "width": 64, "layers": 2, "heads": 4, "steps": 8}
    seeds = range(max(_COUNTS))
    sgjax.sweep(
        "pairs", generator=generate, out=out, seeds=seeds, evaluations=1, quiet=True, **flags
    )


def patch(out: str, count: int) -> dict[str, float]:
    """Gives each test example the heads' outputs of another."""
    import sgjax

    load = sgjax.load  # Its import is not timed.
    times = [time.perf_counter()]
    for run in load(out, seed=range(count)):
        examples = run.data["ood"]
        _, layers = run.apply(examples, intermediates=True)
        run.apply(examples, edit={_PLACE: lambda _, clean=layers[_PLACE]: clean[::-1]})
        times.append(time.perf_counter())
    return {
        "seconds": times[-1] - times[0],
        "seconds_a_later_run": (times[-1] - times[1]) / (count - 1),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as out:
        call_elsewhere("benchmarks.patching:train", out)
        found = {
            str(count): call_elsewhere("benchmarks.patching:patch", out, count) for count in _COUNTS
        }
    publish({"runs": found}, options.json)


if __name__ == "__main__":
    main()
