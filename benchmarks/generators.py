"""Times training on a generator's examples beside the same examples in files.

  python -m benchmarks.generators

A generated run is padded to a shape that other seeds share, so its steps cost a little more.
"""

import argparse
import random
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sgjax
from benchmarks.figures import publish


def generate(rng: random.Random) -> dict[str, list[tuple[str, str]]]:
    """Lists of 1 to 16 letters, to be reversed."""

    def examples(count: int) -> list[tuple[str, str]]:
        lists = (rng.choices("abcdefghij", k=rng.randint(1, 16)) for _ in range(count))
        return [(" ".join(letters), " ".join(reversed(letters))) for letters in lists]

    return {"train": examples(6000), "id": examples(200), "ood": examples(500)}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        files = {flag: Path(folder, f"{flag}.tsv") for flag in ("train", "dev", "test")}
        for path, pairs in zip(files.values(), generate(random.Random(0)).values(), strict=True):
            path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
        sources: dict[str, dict[str, Any]] = {
            "files": files,
            "generator": {"generator": "benchmarks.generators:generate"},
        }
        seconds: dict[str, list[float]] = {name: [] for name in sources}
        for _ in range(options.rounds):
            for name, flags in sources.items():
                plan = sgjax.plan("pairs", steps=10_000, seeds="0,1", estimate=True, **flags)
                seconds[name].append(plan.seconds.mean())
    medians = {name: round(statistics.median(each), 1) for name, each in seconds.items()}
    publish({"seconds_for_10000_steps": medians, "rounds": seconds}, options.json)


if __name__ == "__main__":
    main()
