import collections
import itertools
import json
import random

import numpy as np
import pandas as pd
import pytest

from sgjax import UsageError
from sgjax.families.complexity import digits, familiarity, scoring, solve, verify
from sgjax.families.complexity.corpus import Instances
from sgjax.families.complexity.problems import PROBLEMS
from tests.families.complexity import oracle
from tests.helpers import reference_file


def small_instance(problem, rng):
    """Few values, so that ties, repeats and unsolvable instances are common."""

    def numbers():
        return rng.choices(range(7), k=rng.randint(1, 5))

    upper = np.triu(np.reshape(rng.choices(range(3), k=25), (5, 5)), 1)[
        : (n := rng.randint(2, 5)), :n
    ]
    fields = {"l": numbers(), "l1": numbers(), "l2": numbers(), "D": (upper + upper.T).tolist()}
    fields |= {
        "k": rng.randint(0, 4 if problem.name == "find_topk" else 14),
        "a": rng.randint(0, 12),
    }
    fields["b"] = fields["a"] + rng.randint(1, 4)
    return {name: fields[name] for name in problem.fields}


@pytest.mark.parametrize("task", PROBLEMS)
def test_the_verifier_accepts_every_valid_answer_and_no_other(task):
    problem = PROBLEMS[task]
    rng = random.Random(0)
    verdicts = set()
    for _ in range(60):
        instance = small_instance(problem, rng)
        valid = oracle.valid_answers(task, instance)
        solution = solve(task, instance)
        assert oracle.is_valid(task, valid, solution) if valid else solution is None
        values = instance.get("l") or instance.get("l1") or [0, *range(len(instance["D"]))]
        guesses = [*range(8), [], *(list(own) for own in valid if problem.answers_list)]
        for _ in range(30):
            size = rng.randint(1, len(values))
            guesses += [rng.sample(values, size), sorted(rng.choices(values, k=size))]
            guesses += [rng.sample(values, len(values))]
        for guess in guesses:
            verdicts.add(verdict := verify(task, instance, guess))
            assert verdict == oracle.is_valid(task, valid, guess), (instance, guess)
    assert verdicts == {True, False}


def test_answers_and_instances_as_users_give_them():
    instance = {"l": np.array([4, 1, 5, 4]), "k": 8}
    assert all(verify("two_sum", instance, own) for own in ((4, 4), np.array([4, 4]), [4.0, 4]))
    assert not any(verify("find_min", instance, own) for own in (True, "1", 1.5, None, np.nan, [1]))
    with pytest.raises(UsageError, match="Did you mean two_sum"):
        verify("twosum", instance, [])
    with pytest.raises(UsageError, match="has a=None"):
        verify("three_sum_in_range", instance, [])


@pytest.mark.parametrize("task", PROBLEMS)
def test_generated_instances_are_admissible_paired_and_kept_apart(task):
    problem = PROBLEMS[task]
    trained, held_out = familiarity.split_values(3)
    corpus = Instances((task,), 3, 6, 6, "digit_matched")
    pairs = corpus.test(problem).pairs
    train = corpus.training(problem)
    assert all(len(pair.id.row) == len(pair.ood.row) for pair in pairs)
    assert np.isin(np.hstack([pair.ood.row for pair in pairs]), held_out).all()
    assert np.isin(np.hstack([one.row for one in [*train, *(p.id for p in pairs)]]), trained).all()
    for instance, answer, *_ in itertools.chain(train, *pairs):
        assert verify(task, instance, answer)
        assert digits.read(problem, digits.completion(problem, answer)) == answer
        lengths = len(digits.prompt(problem, instance)), len(digits.completion(problem, answer))
        assert (np.array(lengths) <= corpus.max_tokens(problem, 2)).all()
        if problem.rule:
            sizes = [4, 5, 6] if task.startswith("subset_sum_") else None
            assert oracle.picks(task, instance, sizes) == [tuple(sorted(answer))]
        elif task in ("find_mode", "lcs", "tsp"):
            assert len(oracle.valid_answers(task, instance)) == (2 if task == "tsp" else 1)


def test_long_numbers_are_rare_in_training_and_never_a_test_input():
    corpus = Instances(("find_min", "subset_sum"), 0, 1000, 50, "four_digit", 0.02, 5)
    for problem, length in ((PROBLEMS["find_min"], 5), (PROBLEMS["subset_sum"], 6)):
        usual, rare = (np.array([p.row for p in corpus.training(problem, long)]) for long in (0, 1))
        assert (usual.shape, rare.shape) == ((490, length), (10, length))
        assert usual.max() < 100 and rare.min() >= 1000
        tested = {tuple(pair.ood.row) for pair in corpus.test(problem).pairs}
        assert not tested & set(map(tuple, rare))


def test_held_out_values_are_new_combinations_of_trained_digits():
    trained, held_out = familiarity.split_values(0)
    for place in (held_out // 10, held_out % 10):
        assert np.bincount(place).tolist() == [3] * 10
    assert sorted([*trained, *held_out]) == list(range(100))


@pytest.mark.parametrize("unfamiliar", familiarity.UNFAMILIAR)
@pytest.mark.parametrize("task", ["find_mode", "three_sum", "lcs", "tsp"])
def test_proposed_inputs_are_paired_with_unfamiliar_ones(task, unfamiliar):
    rng = np.random.default_rng(0)

    def proposal():
        upper = np.triu(rng.integers(5, 30, (5, 5)), 1)
        own = {"tsp": upper + upper.T, "lcs": rng.integers(5, 30, (2, 4))}
        return json.dumps(own.get(task, rng.integers(5, 30, rng.integers(1, 9))).tolist())

    replies = [f"Sure! [1234, x] {proposal()}\n[{proposal()}, [[1000, -1]], [7," for _ in range(20)]
    pairs = familiarity.probed_pairs(PROBLEMS[task], 25, replies, unfamiliar, 0)
    assert len({str(pair.id.instance) for pair in pairs}) == 25
    for familiar, other in pairs:
        assert verify(task, familiar.instance, familiar.answer)
        assert verify(task, other.instance, other.answer)
        assert not {*other.row} & {*range(6, 30), 1000}
        lengths = [[len(str(value)) for value in one.row] for one in (familiar, other)]
        if unfamiliar == "four_digit":
            assert lengths[1] == [3 if task == "tsp" else 4] * len(familiar.row)
        elif not other.repaired and task != "lcs":
            assert lengths[0] == lengths[1]
        if task == "find_mode":
            repeats = [sorted(collections.Counter(one.row).values()) for one in (familiar, other)]
            assert repeats[0] == repeats[1]


def test_the_published_level_means_give_the_published_scores():
    table = pd.read_csv(reference_file("generalization-complexity/published.csv"))
    models = [own for name, own in table.groupby("model") if name.startswith("Qwen1.5")]
    assert len(models) == 7
    for own in models:
        theirs = {metric: rows.value.to_numpy() for metric, rows in own.groupby("metric")}
        ours = scoring.level_values(theirs["id_accuracy"], theirs["ood_accuracy"], range(1, 6))
        assert scoring.critical_level(ours["gap"], range(1, 6)) == theirs["critical_level"]
        assert ours["generalization_score"] == pytest.approx(
            theirs["generalization_score"], abs=0.03
        )


def test_scores_of_a_worked_example():
    right = {"find_min": (8, 6), "find_max": (6, 8), "sort": (6, 2), "lis": (8, 4)}
    marks = [
        {"task": task, "split": split, "correct": index < count, "parsed": True}
        for task, counts in right.items()
        for split, count in zip(scoring.SPLITS, counts, strict=True)
        for index in range(8)
    ]
    metrics, tables = scoring.summary(marks, collections.defaultdict(float))
    assert (metrics["gap_level1"], metrics["signed_gap_level1"]) == (0.125, 0)
    assert (metrics["generalization_score_level2"], metrics["critical_level"]) == (-0.25, 2)
    assert metrics["lis_level"] == 1.6
    assert tables["levels"][1]["gap_low"] < 0.5 < tables["levels"][1]["gap_high"]
    chances = collections.defaultdict(lambda: 1.0, {("sort", "id"): 0.5, ("sort", "ood"): 0.2})
    corrected, _ = scoring.summary(marks, chances)
    assert corrected["corrected_gap_level2"] == 0.25 / 0.5 - 0.05 / 0.8
    assert corrected["corrected_gap_level1"] == 0
    one_wrong = [mark | {"correct": place != 8} for place, mark in enumerate(marks)]
    metrics, _ = scoring.summary(one_wrong, collections.defaultdict(float))
    assert metrics["gap_level1"] > 0 and np.isnan(metrics["critical_level"])
    assert np.isnan(scoring.critical_level(np.zeros(2), [1, 2]))
    assert scoring.critical_level(np.array([0.3, 0.1 + 0.2]), [1, 2]) == 1


def test_chance_is_one_in_four_for_three_of_four_numbers():
    posed = [{"l": [1, 2, 4, 8], "k": 7}] * 100
    assert scoring.chance(PROBLEMS["three_sum"], posed) == pytest.approx(0.25, abs=0.04)
