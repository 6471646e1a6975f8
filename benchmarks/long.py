"""The memory and the time that a sweep takes to score a test of long examples.

  python -m benchmarks.long --words=8192 --models decoder_only t5

Each model trains briefly on short examples, with a run on each core, in a process of its own.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.contender import call_elsewhere, peak_memory_mib
from benchmarks.figures import publish


def generate(rng: random.Random, words: int = 8, tests: int = 1) -> dict[str, Any]:
    """Lists of letters, and the last few of each. A test has so many words in all."""

    def example(length: int) -> tuple[str, str]:
        letters = rng.choices("abcdefghij", k=length - length // 2)
        return " ".join(letters), " ".join(letters[-(length // 2) :])

    short = [example(16) for _ in range(160)]
    return {"train": short[:128], "id": short[128:], "ood": [example(words) for _ in range(tests)]}


def measure(model: str, kernels: str, words: int, tests: int) -> dict[str, float]:
    import sgjax
    from sgjax.engine import runtime

    started = time.perf_counter()
    flags: Any = {"generator.words": words, "generator.tests": tests}
    with tempfile.TemporaryDirectory() as out:
        sgjax.sweep(
            "pairs",
            out=out,
            generator="benchmarks.long:generate",
            model=model,
            kernels=kernels,
            seeds=list(range(runtime.core_count())),
            steps=50,
            evaluations=1,
            quiet=True,
            **flags,
        )
    return {"seconds": time.perf_counter() - started, "peak_memory_mib": peak_memory_mib()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", default=["decoder_only"])
    parser.add_argument("--kernels", default="auto", choices=("auto", "xla"))
    parser.add_argument("--words", type=int, default=8192, help="of a test's input and output")
    parser.add_argument("--tests", type=int, default=8, help="examples of that length")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    given = options.kernels, options.words, options.tests
    figures = {m: call_elsewhere("benchmarks.long:measure", m, *given) for m in options.models}
    publish(figures, options.json)


if __name__ == "__main__":
    main()
