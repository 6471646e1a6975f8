"""Writes points.csv: two sets of distributions in which the statistics are least alike.

python -m experiments.entropy.predictors.design
"""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from examples.skewed_slots import EVEN_SHARE, TRAINED, zipf
from experiments.entropy.predictors.measures import mutual_information, renyi

KNOBS = {
    "verbs": [6, 8, 16, 32],
    "rare_share": [0.1, 0.2, 0.35, 0.5, 0.7, 0.85],
    "free_skew": [0, 1, 2],
    "barred_skew": [-2, 0, 2],
    "repeats": [1, 8, 64],
}
HALF, DRAWS = 30, 20_000


def expected(
    verbs: int, rare_share: float, free_skew: float, barred_skew: float, repeats: int
) -> dict[str, float]:
    free = np.append(1 - rare_share, rare_share * np.array(zipf(verbs - 1, free_skew)))
    skewed = np.array(zipf(verbs - 1, barred_skew))
    barred = np.append(0, EVEN_SHARE / (verbs - 1) + (1 - EVEN_SHARE) * skewed)
    return {
        "shannon": renyi(free, 1),
        "renyi": renyi(free, 0.5),
        "mutual_information": mutual_information(free, barred),
        "distinct_rare": rare_share * TRAINED / repeats,
        "rare_share": rare_share,
    }


def main() -> None:
    grid = pd.DataFrame(itertools.product(*KNOBS.values()), columns=list(KNOBS))
    ranks = pd.DataFrame(expected(**row) for row in grid.to_dict("records")).rank().to_numpy()
    rng = np.random.default_rng(0)
    chosen: list[int] = []
    for _ in range(2):
        left = np.setdiff1d(grid.index, chosen)
        draws = (rng.choice(left, HALF, replace=False) for _ in range(DRAWS))
        # The determinant of a correlation matrix is largest where nothing correlates.
        chosen.extend(max(draws, key=lambda rows: np.linalg.det(np.corrcoef(ranks[rows].T))))
    points = grid.loc[chosen].add_prefix("generator.")
    points.to_csv(Path(__file__).with_name("points.csv"), index=False)
    print(np.corrcoef(ranks[chosen].T).round(2))


if __name__ == "__main__":
    main()
