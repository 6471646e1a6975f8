"""Gap, generalization score and critical complexity, from which answers were right."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy import special

from sgjax.config.runs import Row
from sgjax.families.complexity import answers
from sgjax.families.complexity.answers import Instance
from sgjax.families.complexity.problems import PROBLEMS, Problem

SPLITS = ("id", "ood")
_BY_SPLIT = ("parsed", "truncated", "refused")
_RESAMPLES = 2000
_GUESSES = 8


def level_values(
    id_accuracy: npt.ArrayLike,
    ood_accuracy: npt.ArrayLike,
    levels: Sequence[int],
    chances: npt.ArrayLike = (0, 0),
) -> dict[str, np.ndarray]:
    """Averages accuracies [..., task] into [..., level]. The gap is clipped per task first.

    `chances` is [split, task].
    """
    id_accuracy = np.asarray(id_accuracy)
    ood_accuracy = np.asarray(ood_accuracy)
    gap = np.maximum(id_accuracy - ood_accuracy, 0)
    members = np.array(levels)[:, None] == np.unique(levels)
    values = {
        "id_accuracy": id_accuracy,
        "ood_accuracy": ood_accuracy,
        "signed_gap": id_accuracy - ood_accuracy,
        "gap": gap,
        "generalization_score": ood_accuracy - gap,
        "corrected_gap": np.subtract(
            *map(_above_chance, (id_accuracy, ood_accuracy), np.asarray(chances))
        ),
    }
    return {name: own @ (members / members.sum(0)) for name, own in values.items()}


def _above_chance(accuracy: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Rescales accuracy so that chance, or less, is 0."""
    return np.maximum(accuracy - chance, 0) / np.where(chance < 1, 1 - chance, 1)


def shown_peak(levels: pd.DataFrame) -> float:
    """Returns the critical level among those whose signed gap differs from 0, or NaN.

    Each level's 95% interval is first widened for their number, by Bonferroni's rule.
    """
    widening = special.ndtri(0.025 / len(levels)) / special.ndtri(0.025)
    differs = levels.signed_gap > widening * (levels.signed_gap - levels.signed_gap_low)
    gaps = levels.gap.where(differs & (levels.signed_gap_low > 0), 0)
    return float(critical_level(gaps.to_numpy(), levels.index))


def critical_level(gaps: np.ndarray, levels: Sequence[int]) -> np.ndarray:
    """Returns the level of the largest gap [..., level]: the lowest of a tie, NaN if all are 0."""
    gaps = gaps.round(9)
    return np.where(gaps.any(-1), np.unique(levels)[gaps.argmax(-1)], np.nan)


def placement(levels: Sequence[int], curve: Sequence[float], accuracy: float) -> float:
    """Finds the level at which OOD accuracy first meets a probe task's, or NaN."""
    for (x0, y0), (x1, y1) in itertools.pairwise(zip(levels, curve, strict=True)):
        if y0 != y1 and min(y0, y1) <= accuracy <= max(y0, y1):
            return x0 + (x1 - x0) * (accuracy - y0) / (y1 - y0)
    return np.nan


def marked(problem: Problem, split: str, instance: Instance, answer: object) -> dict[str, object]:
    """Scores one answer. One that could not be parsed is wrong."""
    correct = answers.is_valid(problem, instance, answer)
    return {"task": problem.name, "split": split, "correct": correct, "parsed": answer is not None}


def chance(problem: Problem, posed: Iterable[Instance]) -> float:
    """Returns the accuracy of well-formed random guesses made of the input's own numbers."""
    random = np.random.default_rng(0)
    right = [
        answers.is_valid(problem, instance, _guess(problem, instance, random))
        for instance in posed
        for _ in range(_GUESSES)
    ]
    return float(np.mean(right))


def _guess(problem: Problem, instance: Instance, random: np.random.Generator) -> answers.Answer:
    if problem.name == "tsp":
        return [0, *(1 + random.permutation(len(instance["D"]) - 1)).tolist(), 0]
    values = instance[problem.fields[0]]
    if problem.name == "lcs":
        return values[slice(*sorted(random.choice(len(values) + 1, 2, replace=False)))]
    if problem.name == "remove_duplicates":
        values = sorted(set(values))
    if problem.name in ("lis", "lce") or (problem.rule and not problem.size):
        members = random.integers(1, 2 ** len(values))
        return [value for place, value in enumerate(values) if members >> place & 1]
    shuffled = random.permutation(values).tolist()
    return shuffled[: problem.size] if problem.answers_list else shuffled[0]


def summary(
    marks: Sequence[Row], chances: Mapping[tuple[str, str], float]
) -> tuple[dict[str, float], dict[str, list[Row]]]:
    """Returns a run's metrics, and its tables of tasks and levels.

    Args:
        marks: The rows of `marked`, and any other booleans, with both splits in the same order.
        chances: By task and split.
    """
    table = pd.DataFrame(marks)
    rates = {"correct": "accuracy", "parsed": "parse_rate"}
    rates |= {name: f"{name}_rate" for name in table.columns[4:] if table[name].dtype == bool}
    tasks = []
    draws = []
    random = np.random.default_rng(0)
    for name, own in table.groupby("task", sort=False):
        sides = {split: own[own.split == split] for split in SPLITS}
        row = {"task": name, "level": PROBLEMS[name].level, "instances": len(sides["id"])}
        for split, side in sides.items():
            row |= {f"{split}_{rate}": float(side[column].mean()) for column, rate in rates.items()}
            row[f"{split}_chance"] = chances[name, split]
        tasks.append(row)
        if row["level"]:  # Resamples whole pairs.
            rows = random.integers(row["instances"], size=(_RESAMPLES, row["instances"]))
            draws.append([side.correct.to_numpy()[rows].mean(1) for side in sides.values()])
    anchors = pd.DataFrame([row for row in tasks if row["level"]])
    by_chance = anchors[["id_chance", "ood_chance"]].T
    values = level_values(anchors.id_accuracy, anchors.ood_accuracy, anchors.level, by_chance)
    by_split = np.stack(draws, -1)  # [split, resample, task]
    resampled = level_values(by_split[0], by_split[1], anchors.level, by_chance)
    levels = anchors.groupby("level")[["id_chance", "ood_chance"]].mean()
    for name, own in values.items():
        low, high = np.quantile(resampled[name], [0.025, 0.975], axis=0)
        levels = levels.assign(**{name: own, f"{name}_low": low, f"{name}_high": high})
    metrics = {name: own.mean() for name, own in values.items()}
    metrics["critical_level"] = shown_peak(levels)
    if not np.isnan(metrics["critical_level"]):
        peaks = critical_level(resampled["gap"], anchors.level)
        ends = np.nanquantile(peaks, [0.025, 0.975], method="nearest")
        metrics |= dict(zip(("critical_level_low", "critical_level_high"), ends, strict=True))
    metrics |= {rate: table[column].mean() for column, rate in rates.items() if column != "correct"}
    for column, split in itertools.product(_BY_SPLIT, SPLITS):
        if column in rates:
            metrics[f"{split}_{rates[column]}"] = table[column][table.split == split].mean()
    for row in (row for row in tasks if not row["level"]):
        where = placement(levels.index, levels.ood_accuracy, row["ood_accuracy"])
        metrics[f"{row['task']}_level"] = where
    metrics |= {f"{n}_level{level}": levels[n][level] for n in values for level in levels.index}
    tables = {"tasks": tasks, "levels": levels.round(6).reset_index().to_dict("records")}
    return {name: round(float(value), 6) for name, value in metrics.items()}, tables
