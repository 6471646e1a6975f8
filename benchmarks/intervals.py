"""Measures how often `--within` holds the truth, and how often noise gets a threshold.

  python -m benchmarks.intervals --json=intervals.json

Each recorded condition's scores, and runs that fail 5% to 50% of the time, are resampled until
`--within` would stop. The same is done for paired differences.
"""

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.figures import publish
from sgjax.analysis import stats
from sgjax.analysis.crossing import Crossing, Scale, locate
from sgjax.analysis.smoothing import Curve
from sgjax.search.adaptive_seeds import seeds_to_add
from sgjax.search.placement import Width

RECORDS = Path(__file__).resolve().parents[1] / "experiments"
_MEASURED = ("id_", "ood_acc", "entropy_", "accuracy", "rare_", "train_acc")
_FIRST_SEEDS = 3
_LOOK_AGAIN = 0.97
_FAILURES = np.arange(1, 11) / 20
_GRIDS = ((2, 3), (2, 10), (3, 3), (4, 2), (4, 3), (7, 5), (12, 2), (25, 2))  # Levels and seeds.
NOISES: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "normal": lambda random, runs: random.normal(0.5, 0.1, runs),
    "uniform": lambda random, runs: random.random(runs),
    "learn or fail": lambda random, runs: (random.random(runs) < 0.5).astype(float),
}

Population = tuple[str, np.ndarray]  # A name, and scores that are equally likely.


def recorded(differences: bool) -> Iterator[Population]:
    """Each condition's ood_accuracy or, by seed, its difference from the next condition's."""
    for path in sorted(RECORDS.glob("*/*/results.csv")):
        runs = pd.read_csv(path)
        if "ood_accuracy" not in runs:
            continue
        columns = runs.loc[:, "status":].columns[1:]  # The settings, and then what was measured.
        settings = itertools.takewhile(lambda name: not name.startswith(_MEASURED), columns)
        groups = runs.dropna(subset="ood_accuracy").groupby(["model", *settings], dropna=False)
        scores = [group.groupby("seed").ood_accuracy.first() for _, group in groups]
        if differences:
            scores = [(first - second).dropna() for first, second in itertools.pairwise(scores)]
        name = str(path.parent.relative_to(RECORDS))
        yield from ((name, each.to_numpy()) for each in scores if len(each) > 1)


def failing(differences: bool) -> Iterator[Population]:
    """Runs that score 1 or fail. They are paired with runs that never fail, and with their like."""
    for share in _FAILURES:
        scores = (np.arange(20) >= round(20 * share)).astype(float)
        if differences:
            yield f"fails {share:.0%}", scores - 1
            yield f"both fail {share:.0%}", np.subtract.outer(scores, scores).ravel()
        else:
            yield f"fails {share:.0%}", scores


def until_settled(
    population: np.ndarray, limits: stats.Range, within: float, random: np.random.Generator
) -> tuple[bool, int]:
    """Whether the last bound holds the population's mean, and the seeds that it took."""
    scores = random.choice(population, _FIRST_SEEDS)
    while more := seeds_to_add(scores, limits, Width(within)):
        scores = np.append(scores, random.choice(population, more))
    low, high = stats.bound(scores, limits)
    return low - 1e-9 <= population.mean() <= high + 1e-9, len(scores)


def coverage(
    populations: Sequence[Population], differences: bool, within: float, count: int, seed: int
) -> dict[str, Any]:
    limits = stats.of_differences(stats.SHARE) if differences else stats.SHARE
    random = np.random.default_rng(seed)
    rows = []
    for name, scores in populations:
        trials = [until_settled(scores, limits, within, random) for _ in range(count)]
        if np.mean([held for held, _ in trials]) < _LOOK_AGAIN:  # Or chance would pick the worst.
            trials = [until_settled(scores, limits, within, random) for _ in range(20 * count)]
        held, seeds = np.transpose(trials)
        rows.append({"name": name, "held": held.mean(), "seeds": np.median(seeds)})
    table = pd.DataFrame(rows)
    return {
        "conditions": len(table),
        "mean": round(table.held.mean(), 3),
        "worst": round(table.held.min(), 3),
        "worst_in": table.name[table.held.idxmin()],
        "median_seeds": [table.seeds.min(), table.seeds.max()],
    }


def false_thresholds(noise: str, levels: int, seeds: int, count: int, seed: int) -> float:
    """The share of flat curves at the level for which a threshold is announced."""
    random = np.random.default_rng(seed)
    values, numbers = np.array(list(itertools.product(range(levels), range(seeds)))).T
    curves = (
        Curve(1.0 * values, NOISES[noise](random, len(values)), numbers) for _ in range(count)
    )
    return float(np.mean([isinstance(locate(c, 0.5, Scale()), Crossing) for c in curves]))


def measure(within: float, count: int, seed: int) -> dict[str, Any]:
    figures: dict[str, Any] = {"within": within, "resamples": count}
    for source, differences in itertools.product((recorded, failing), (False, True)):
        name = f"{source.__name__}_{'differences' if differences else 'means'}"
        figures[name] = coverage(list(source(differences)), differences, within, count, seed)
    figures["false_thresholds_on_the_worst_grid"] = {
        noise: max(false_thresholds(noise, *grid, 5 * count, seed) for grid in _GRIDS)
        for noise in NOISES
    }
    return figures


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--within", type=float, default=0.1)
    parser.add_argument("--count", type=int, default=200, help="resamples of each condition")
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    publish(measure(options.within, options.count, options.seed), options.json)


if __name__ == "__main__":
    main()
