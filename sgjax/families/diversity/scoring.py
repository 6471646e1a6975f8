"""A run's row of results, from its answers to the four tests."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sgjax.analysis import stats
from sgjax.families.diversity.attributes import SIZE, Pair

# A gap is read only where the model has learned this much.
LEARNED_BALANCED = 0.9
LEARNED_LEAD = 0.15


def summary(
    answers: Mapping[str, Mapping[str, np.ndarray]], train_counts: np.ndarray
) -> dict[str, float]:
    """Computes the metrics from each split's real, family, answer, model and question_only."""
    tests = {name: pd.DataFrame(columns).query("real") for name, columns in answers.items()}
    row = {}
    for name, test in tests.items():
        test["correct"] = test.model == test.answer
        row[f"{name}_accuracy"] = test.correct.mean()
        if name.startswith("minimal"):
            row[f"{name}_balanced_accuracy"] = test.groupby("answer").correct.mean().mean()
        else:
            row[f"{name}_accuracy_question_only"] = (test.question_only == test.answer).mean()
            row[f"{name}_accuracy_majority"] = (test.answer == train_counts.argmax()).mean()
    # Each OOD question against the IID accuracy of its own template and answer, where there is one.
    alike = tests["id"].groupby(["family", "answer"]).correct.mean().rename("expected")
    matched = tests["ood"].join(alike, on=["family", "answer"])
    row |= {
        "gap": row["ood_accuracy"] - row["id_accuracy"],
        "gap_matched": (matched.correct - matched.expected).mean(),
        "minimal_gap": row["minimal_ood_accuracy"] - row["minimal_id_accuracy"],
        "minimal_balanced_gap": row["minimal_ood_balanced_accuracy"]
        - row["minimal_id_balanced_accuracy"],
    }
    return {name: round(float(value), 6) for name, value in row.items()}


def trend(gaps: pd.Series) -> dict[str, float] | None:
    """Regresses the pairs' gaps on log2 of their diversity, and on whether they have a size.

    Diversity is the product of the two types' counts, so no fit can adjust for every type.
    """
    pairs = [Pair.named(name) for name in gaps.index]
    design = np.array([[np.log2(pair.diversity), SIZE in pair.types, 1] for pair in pairs])
    fit, squares, *_ = np.linalg.lstsq(design, gaps.to_numpy())
    if not len(squares):  # Too few pairs, or too few kinds of them.
        return None
    freedom = len(design) - len(fit)
    error = np.sqrt(squares[0] / freedom * np.linalg.inv(design.T @ design)[0, 0])
    return {"pairs": len(pairs), "slope": fit[0], "margin": stats.t_quantile(freedom) * error}


def learned(runs: pd.DataFrame, conditions: list[str]) -> pd.Series:
    """Marks the runs whose condition has learned the task, on average over seeds."""
    scores = runs.assign(lead=runs.id_accuracy - runs.id_accuracy_question_only)
    means = scores.groupby(conditions, dropna=False)[["lead", "minimal_id_balanced_accuracy"]]
    return (means.transform("mean") >= [LEARNED_LEAD, LEARNED_BALANCED]).all(axis=1)
