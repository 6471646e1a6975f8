"""The page on predictors and the audit's note, worked out again from the record."""

import re

import pandas as pd
import pytest
from scipy import stats

from experiments.entropy.predictors import analysis, held_out
from sgjax.families.pairs.slots import TESTED_RANGE
from tests.helpers import ROOT
from tests.test_quoted_differences import quoted, row_of

RECORD = ROOT / "experiments/entropy/predictors"
PAGE = " ".join((ROOT / "docs/studies/predictors.md").read_text().split())
WINNER = "log2_distinct_rare"


def recorded(name):
    return pd.read_csv(RECORD / f"{name}.csv")


def distributions(name="results"):
    """Each one's knobs, statistics and mean scores, by its row of points.csv."""
    knobs = list(recorded("points"))
    scores = recorded(name).groupby(knobs)[["train_accuracy", "id_accuracy", "ood_accuracy"]].mean()
    table = recorded("statistics").join(scores, on=knobs, how="inner")
    return table.assign(distinct=2 ** table[WINNER])


def squared_errors():
    predicted = recorded("predictions")[list(held_out.TITLES)]
    accuracy = distributions().ood_accuracy
    predicted = predicted.assign(constant=accuracy[:30].mean())
    return (predicted.sub(accuracy, axis=0) ** 2)[30:]


def test_the_predictions_follow_from_the_first_half_alone():
    again = analysis.predictions(recorded("statistics"), distributions().ood_accuracy[:30])
    assert set(again) == set(held_out.TITLES)
    assert again.to_numpy() == pytest.approx(recorded("predictions")[list(again)], abs=1e-3)


def test_the_table_of_errors():
    errors = recorded("errors").set_index(["predictor", "runs"])
    titles = {"constant": "A constant, for comparison", **held_out.TITLES}
    for name, title in titles.items():
        rows = errors.loc[name]
        assert rows.error["held_out"] == pytest.approx(
            squared_errors()[name].mean() ** 0.5, abs=1e-4
        )
        cells = [
            f"{r.error:.2f} ({r.error_low:.2f} to {r.error_high:.2f})" for r in rows.itertuples()
        ]
        assert row_of("predictors", "The errors", title) == cells


def test_the_correlations_with_entropy():
    correlations = recorded("statistics").corr().shannon
    sentence = "of {:.2f} with Rényi's and {:.2f} with the share, but of only {:.2f} with"
    assert sentence.format(*correlations[["renyi_4", "rare_share", WINNER]]) in PAGE


def test_the_verdict():
    squared = squared_errors()
    low, high = stats.ttest_rel(squared.shannon, squared[WINNER]).confidence_interval(0.99)
    gain = f"{(high + low) / 2:.2f} ± {(high - low) / 2:.2f}"
    assert quoted("predictors", "lower than Shannon's by {}") == gain
    runs = held_out.read_runs("results").query("row >= 30")
    verdicts = held_out.judge(recorded("predictions")[list(held_out.TITLES)], runs)
    assert list(verdicts.query("beats_entropy").index) == [WINNER, f"mutual_information+{WINNER}"]


def test_the_distributions_that_were_memorised():
    table = distributions()
    few = table[table.distinct.round() <= 80]
    assert few.index.equals(table.query("id_accuracy < 0.95").index)
    assert len(few) == 20 and few.ood_accuracy.max() < 0.1
    assert f"`train_accuracy` of {few.train_accuracy.min():.2f} or more" in PAGE
    assert f"of only {few.id_accuracy.min():.2f} to {few.id_accuracy.max():.2f}" in PAGE
    (underfit,) = distributions("cnn").query("train_accuracy < 0.95").train_accuracy
    assert f"its `train_accuracy` is {underfit:.2f}" in PAGE


def test_the_papers_transformer_agrees_with_the_small_one():
    large = distributions("paper_size")
    small = distributions().loc[large.index]
    assert len(large) == 10 and large.train_accuracy.min() >= 0.95
    memorised = large.query("id_accuracy < 0.95").index
    assert len(memorised) == 4 and memorised.equals(small.query("id_accuracy < 0.95").index)
    assert f"is within {(large - small).ood_accuracy.abs().max():.2f} of the small" in PAGE


def test_how_few_were_enough():
    table = distributions()
    cells = table.groupby(["generator.repeats", "generator.rare_share"]).mean()
    rounded = cells.distinct.map(lambda count: float(f"{count:.2g}"))
    written = cells.ood_accuracy.map("{:.2f}".format) + rounded.map(" ({:,.0f})".format)
    for repeats, row in written.unstack(fill_value="").iterrows():
        assert row_of("predictors", "How few counterexamples are enough?", repeats) == list(row)
    fewest = table[table.ood_accuracy > 0.5].distinct.min()
    assert round(fewest, -1) == 370
    assert list(table[table.distinct.round(-1) == 370].ood_accuracy > 0.5) == [True] * 6

    note = " ".join(TESTED_RANGE.split())
    assert f"{table.distinct.min():.0f} to {round(table.distinct.max(), -2):,.0f} distinct" in note
    examples = re.findall(r"([\d.]+) with (\d+) at a share of (0\.\d+)", note)
    assert len(examples) == 2
    for accuracy, count, share in examples:
        assert f"{accuracy} ({count})" in list(written.xs(float(share), level=1))
