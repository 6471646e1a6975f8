"""Seconds to report on many runs, in few conditions and in many.

  python -m benchmarks.report --runs=10000

One tiny sweep is trained, and its record is copied with other seeds, rates and made-up scores.
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import sgjax
from benchmarks.figures import publish


def generate(rng: random.Random) -> dict[str, list[tuple[str, str]]]:
    return {"train": [("a", "a"), ("b", "b")], "id": [("a", "a")], "ood": [("a b", "a")]}


def measure(family: str, runs: int, conditions: int) -> float:
    flags = {"generator": generate} if family == "pairs" else {"entropy": 1, "num_verbs": 4}
    with tempfile.TemporaryDirectory() as out:
        sgjax.sweep(family, out=out, preset="smoke", seeds=0, dropout=0, quiet=True, **flags)
        (path,) = Path(out, "records").iterdir()
        record = json.loads(path.read_text())
        rng = random.Random(0)
        for number in range(1, runs):
            rate = number % conditions / (2 * conditions)
            record["run_id"] = f"r{number:015x}"
            record["settings"] |= {"seed": number // conditions, "dropout": rate}
            record["origins"][0]["given"]["dropout"] = rate
            record["metrics"]["ood_accuracy"] = rng.random()
            path.with_stem(record["run_id"]).write_text(json.dumps(record))
        started = time.perf_counter()
        assert len(sgjax.report(out)) == conditions
        return round(time.perf_counter() - started, 1)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    seconds = {
        family: {conditions: measure(family, options.runs, conditions) for conditions in (10, 100)}
        for family in ("entropy", "pairs")
    }
    publish({"runs": options.runs, "seconds_by_conditions": seconds}, options.json)


if __name__ == "__main__":
    main()
