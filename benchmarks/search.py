"""Simulates searches on curves whose crossing is known, and even grids beside them.

  python -m benchmarks.search --json=search.json

It counts how often the 95% interval holds the truth, and the runs that reach a given width.
"""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import simulated
from benchmarks.figures import publish

RISES = (0.1, 0.3)  # The rise takes a fifth of the range, or most of it.
_GRIDS = 10  # Of each size.
_GRID_LEVELS = (3, 4, 5, 7, 9, 13, 17, 25)
_GRID_SEEDS = np.unique(np.geomspace(2, 1024, 37).round().astype(int)).tolist()
_LEAST_COVERAGE = 0.8  # Of a grid that may compete. It is lenient, since the sample is small.


def best_grid(worlds: Sequence[simulated.World]) -> int | None:
    """The fewest runs with which half of the grids reach the width, knowing the kind of curve."""
    best = None
    for levels in reversed(_GRID_LEVELS):
        allowed = [seeds for seeds in _GRID_SEEDS if best is None or levels * seeds < best]
        low = 0
        high = len(allowed)
        covered = 0.0
        while low < high:  # The widest seed count first, since most grids cannot beat the best.
            middle = high - 1 if high == len(allowed) and best else (low + high) // 2
            outcomes = [simulated.even_grid(world, levels, allowed[middle]) for world in worlds]
            if np.mean([outcome.reached for outcome in outcomes]) >= 0.5:
                high = middle
                covered = np.mean([outcome.covered for outcome in outcomes]).item()
            else:
                low = middle + 1
        if high < len(allowed) and covered >= _LEAST_COVERAGE:
            best = levels * allowed[high]
    return best


def measure(count: int, seed: int) -> dict[str, Any]:
    rows = []
    for shape, noise, rise in itertools.product(simulated.SHAPES, simulated.NOISES, RISES):
        worlds = simulated.worlds(shape, noise, rise, count, seed)
        outcomes = pd.DataFrame(map(simulated.search, worlds))
        rows.append(
            {"shape": shape, "noise": noise, "rise": rise}
            | {"covered": outcomes.covered.mean(), "reached": outcomes.reached.mean()}
            | {"runs": outcomes.runs.median(), "grid_runs": best_grid(worlds[:_GRIDS])}
        )
    cases = pd.DataFrame(rows).assign(share=lambda table: table.runs / table.grid_runs)
    summaries = {"covered": "mean", "reached": "mean", "share": "median"}
    return {
        "searches": count * len(cases),
        **cases.agg(summaries).round(3).to_dict(),
        "cases_within_half": int((cases.share <= 0.5).sum()),
        **{
            f"by_{name}": cases.groupby(name).agg(summaries).round(3).to_dict("index")
            for name in ("noise", "shape", "rise")
        },
        "cases": cases.round(3).replace({np.nan: None}).to_dict("records"),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=20, help="searches for each kind of curve")
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    publish(measure(options.count, options.seed), options.json)


if __name__ == "__main__":
    main()
