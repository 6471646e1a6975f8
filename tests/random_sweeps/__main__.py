"""Runs many random sweeps: python -m tests.random_sweeps 300 [--kind=K] [--first=N] [--jobs=N]."""

import argparse
import functools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tests.conftest  # noqa: F401  It sets XLA's flags, which must precede the import of JAX.
from tests.random_sweeps import arrays, over_time, running

KINDS = {"words": running.check, "arrays": arrays.check, "over_time": over_time.check}
MOST_REFUSED = 0.15
FEWEST_PARTLY_RIGHT = 0.5  # Of the runs. Scores of 0 and 1 would hide most faults.
_FEWEST_FOR_SHARES = 50
_SWEEPS_IN_A_PROCESS = 25  # JAX keeps every program that it has compiled.


def _outcomes(
    check: Callable[[int, Path], running.Outcome], seeds: range, jobs: int, keep: Path | None
) -> Iterator[tuple[int, running.Outcome | str]]:
    attempt = functools.partial(running.attempt, check=check, keep=keep)
    size = jobs * _SWEEPS_IN_A_PROCESS
    for start in range(0, len(seeds), size):
        some = seeds[start : start + size]
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            yield from zip(some, pool.map(attempt, some), strict=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.random_sweeps", description=__doc__)
    parser.add_argument("count", type=int, help="How many seeds to run.")
    parser.add_argument("--kind", choices=KINDS, default="words", help="What the sweeps try out.")
    parser.add_argument("--first", type=int, default=0, help="The first of them.")
    parser.add_argument("--keep", type=Path, help="A new folder in which the sweeps stay.")
    parser.add_argument("--jobs", type=int, default=1, help="Sweeps to run at the same time.")
    arguments = parser.parse_args()
    began = time.monotonic()
    outcomes, failed = [], []
    seeds = range(arguments.first, arguments.first + arguments.count)
    for seed, outcome in _outcomes(KINDS[arguments.kind], seeds, arguments.jobs, arguments.keep):
        if isinstance(outcome, str):
            failed.append(seed)
            rerun = f"{parser.prog} 1 --first={seed} --kind={arguments.kind} --keep=FOLDER"
            print(f"Seed {seed} FAILED\n{outcome}To run it again: {rerun}", flush=True)
            continue
        outcomes.append(outcome)
        said = f"refused: {outcome.refusal}" if outcome.refusal else f"{outcome.runs} runs"
        print(f"Seed {seed}, {outcome.seconds:.1f} s: {said}", flush=True)
    refused = sum(outcome.refusal is not None for outcome in outcomes)
    runs = sum(outcome.runs for outcome in outcomes)
    partly_right = sum(outcome.partly_right for outcome in outcomes)
    print(
        f"{len(outcomes) - refused} sweeps were confirmed, {refused} were refused and "
        f"{len(failed)} failed, in {time.monotonic() - began:.0f} s. {partly_right} of {runs} runs "
        f"were partly right. Ties explained {sum(one.ties for one in outcomes)} examples."
    )
    complaints = [f"These seeds failed: {failed}"] if failed else []
    if arguments.count >= _FEWEST_FOR_SHARES:
        if refused > MOST_REFUSED * arguments.count:
            complaints.append(f"Over {MOST_REFUSED:.0%} of the sweeps were refused.")
        if partly_right < FEWEST_PARTLY_RIGHT * runs:
            complaints.append(f"Under {FEWEST_PARTLY_RIGHT:.0%} of the runs were partly right.")
    for complaint in complaints:
        print(complaint)
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
