"""Fits each predictor to the first half, and writes what it predicts for every distribution.

python -m experiments.entropy.predictors.analysis results.csv
"""

import itertools
import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special

from examples.skewed_slots import generate
from experiments.entropy.predictors.design import HALF
from experiments.entropy.predictors.measures import mutual_information, renyi

HERE = Path(__file__).parent
SEEDS = range(300, 310)
ORDERS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.5, 2, 4)


def statistics(seed: int, **knobs: float) -> dict[str, float]:
    """Of the training set that a run with this seed draws."""
    train = generate(random.Random(seed), **knobs)["train"]
    # The barred slot is executed first, and every clause ends on its verb's action.
    actions = ([w for w in target.split() if w.startswith("VERB")] for _, target in train)
    verbs = np.array([[int(own[at].removeprefix("VERB")) for at in (0, -1)] for own in actions])
    barred, free = (np.bincount(slot, minlength=knobs["verbs"]) / len(train) for slot in verbs.T)
    rare = set(itertools.compress(train, verbs[:, 1] > 0))
    return {
        "shannon": renyi(free, 1),
        **{f"renyi_{order}": renyi(free, order) for order in ORDERS},
        "mutual_information": mutual_information(free, barred),
        "log2_distinct_rare": np.log2(len(rare)),
        "rare_share": 1 - free[0],
    }


def mean_statistics(point: dict[str, float]) -> pd.Series:
    knobs = {name.removeprefix("generator."): value for name, value in point.items()}
    return pd.DataFrame(statistics(seed, **knobs) for seed in SEEDS).mean()


def fit(values: pd.DataFrame, accuracy: pd.Series) -> pd.Series:
    """Returns a logistic curve's prediction for each row. It is fitted to those of `accuracy`."""
    design = ((values - values.mean()) / values.std()).assign(constant=1)
    known = design.loc[accuracy.index].to_numpy()
    weights = optimize.least_squares(
        lambda weights: special.expit(known @ weights) - accuracy.to_numpy(),
        np.zeros(design.shape[1]),
    ).x
    return special.expit(design @ weights)


def predictions(table: pd.DataFrame, accuracy: pd.Series) -> pd.DataFrame:
    """A column for each predictor, named after the statistics that it uses."""

    def error(names: list[str]) -> float:
        return ((fit(table[names], accuracy) - accuracy) ** 2).mean()

    best_renyi = min(([f"renyi_{order}"] for order in ORDERS), key=error)
    singles = ["shannon", *best_renyi, "mutual_information", "log2_distinct_rare", "rare_share"]
    best_pair = min(map(list, itertools.combinations(singles, 2)), key=error)
    predictors = [[name] for name in singles] + [best_pair]
    return pd.DataFrame({"+".join(names): fit(table[names], accuracy) for names in predictors})


def main(results: str) -> None:
    points = pd.read_csv(HERE / "points.csv")
    table = pd.DataFrame(map(mean_statistics, points.to_dict("records")))
    points.join(table).round(5).to_csv(HERE / "statistics.csv", index=False)
    runs = points.head(HALF).reset_index(names="row").merge(pd.read_csv(results))
    if len(runs) != HALF * len(SEEDS):
        raise SystemExit(f"{results} has {len(runs)} runs of the first half. Finish it first.")
    accuracy = runs.groupby("row").ood_accuracy.mean()
    predicted = predictions(table, accuracy)
    points.join(predicted).round(4).to_csv(HERE / "predictions.csv", index=False)
    print((predicted.sub(accuracy, axis=0) ** 2).mean() ** 0.5)


if __name__ == "__main__":
    main(*sys.argv[1:])
