"""Each difference that the manual quotes, worked out again from its record with pandas alone."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from sgjax.families.complexity.corpus import Instances
from sgjax.families.complexity.problems import PROBLEMS
from sgjax.families.diversity.scoring import trend
from tests.helpers import ROOT

STUDIES = ROOT / "docs/studies"
MIDDLE = "entropy in (1, 2)"


def means(record, query, metric="ood_accuracy"):
    """For each seed, over the levels."""
    runs = pd.read_csv(ROOT / "experiments" / record / "results.csv").query(query)
    sizes = runs.groupby("seed").size()
    assert sizes.nunique() == 1
    return runs.groupby("seed")[metric].mean(), sizes.iloc[0]


def differences(sides):
    first, second = (means(*side)[0] for side in sides)
    return first - second


def with_interval(values, digits=2):
    half = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{values.mean():.{digits}f} ± {half:.{digits}f}".replace("-", "−")


def interval_of(test):
    """A t test's difference and its interval, as the manual writes them."""
    low, high = test.confidence_interval()
    mean, half = (round(x / 2, 2) + 0 for x in (high + low, high - low))
    return f"{mean:.2f} ± {half:.2f}".replace("-", "−")


def quoted(page, words):
    """The figure that a study's page has at the `{}` of `words`, which must occur there once.

    `...` skips part of a line.
    """
    pattern = r"\s+".join(map(re.escape, words.split()))
    pattern = pattern.replace(re.escape("..."), ".*?")
    pattern = pattern.replace(re.escape("{}"), r"(?<![−\d.])(−?[\d.]+ ± \d+(?:\.\d+)?)")
    found = re.findall(pattern, (STUDIES / f"{page}.md").read_text())
    assert len(found) == 1, f"{page}.md has {len(found)} places like {words!r}"
    return found[0]


def row_of(page, heading, name):
    """The other cells of the row that starts with `name`, under a heading of a study's page."""
    _, below = (STUDIES / f"{page}.md").read_text().split(f"# {heading}\n")
    lines = below.split("\n#")[0].splitlines()
    (row,) = [line for line in lines if line.startswith(f"| {name} |")]
    return [cell.strip() for cell in row.split("|")[2:-1]]


def of(record, first, second, both="seed >= 0", metric="ood_accuracy", other=None):
    return (
        (record, f"{first} and {both}", metric),
        (other or record, f"{second} and {both}", metric),
    )


def models(record, first, second, both="seed >= 0", metric="ood_accuracy"):
    return of(record, f"model == '{first}'", f"model == '{second}'", both, metric)


def metrics(record, model, first, second):
    return (record, f"model == '{model}'", first), (record, f"model == '{model}'", second)


def rise(model):
    return of(VERTICAL, "entropy == 3", "entropy == 0", f"model == '{model}'")


def horizontal_rise(model):
    return of(HORIZONTAL, "entropy == 2", "entropy == 1", f"model == '{model}'")


def gain_from_choosing_on_the_test(model):
    return metrics(VERTICAL, model, "ood_accuracy_test_selected", "ood_accuracy")


def horizontal_minus_vertical(model):
    query = f"model == '{model}'"
    return ("entropy/horizontal", query), ("entropy/architectures", query)


def above_chance(model):
    return metrics(RANKING, model, "ood_r1", "ood_r1_chance")


def lead_over(model, metric):
    return models(RANKING, "transformer", model, metric=metric)


def arms(first, second):
    return of(
        "masking/base_or_budget",
        f"arm == '{first}'",
        f"arm == '{second}'",
        metric="accuracy_depth2",
    )


def masking_gap(arm, steps):
    """The restricted twin, which always has 20,000 steps, against a global arm."""
    twin = arm.replace("global", "restricted")
    return of(MARKERS, f"arm == '{twin}'", f"arm == '{arm}' and steps == {steps}")


MARKERS = "masking/markers_and_time"
VERTICAL = "entropy/vertical"
POSITIONS = "entropy/positions_at_scale"
FRESH = "entropy/scaling_and_width"
RANKING = "rules/ranking"
HORIZONTAL = "entropy/horizontal_at_scale"
# By page, the words around each difference, and its two sides.
QUOTED = {
    "claims": {
        "| Accuracy rises with entropy |... Transformer {}": rise("transformer"),
        "| Accuracy rises with entropy |... CNN {}": rise("cnn"),
        "| Accuracy rises with entropy |... RNN in batches {}": rise("rnn"),
        "| The Transformer rises first |... the CNN by {}": models(
            VERTICAL, "transformer", "cnn", MIDDLE
        ),
        "| The Transformer rises first |... their RNN by {}": of(
            VERTICAL, "model == 'transformer'", "model == 'rnn'", MIDDLE, other="entropy/rnn"
        ),
        "| The Transformer rises first |... the CNN leads, by {}": models(
            HORIZONTAL, "cnn", "transformer", f"{MIDDLE} and seed in (830, 231, 42)"
        ),
        "| Absolute positions beat ... relative {}": models(
            POSITIONS, "transformer_relative", "transformer"
        ),
        "| Absolute positions beat ... their RoPE {}": models(
            POSITIONS, "transformer_rope_published", "transformer"
        ),
        "| The number of examples does not matter |... and 1.5: {}": of(
            "entropy/sample_size_fresh", "train_size == 3000", "train_size == 6000"
        ),
        "| Nor does the model's size |... and 2: {}": of(
            FRESH, "width == 64", "width == 32", "scaling == 'vertical'"
        ),
        "| Accuracy also rises as verbs ... to 2: CNN {}": horizontal_rise("cnn"),
        "| Accuracy also rises as verbs ... and Transformer {}": horizontal_rise("transformer"),
        "| Accuracy also rises as verbs ... the Transformer gain {}": of(
            FRESH, "entropy == 2", "entropy == 1", "scaling == 'horizontal'"
        ),
        "| Models keep rule 1 ... Transformer {}": above_chance("transformer"),
        "| Models keep rule 1 ... LSTM {}": above_chance("lstm"),
        "| Models keep rule 1 ... xLSTM {}": above_chance("xlstm"),
        "| Models keep rule 1 ... Mamba {}": above_chance("mamba"),
        "| The Transformer is best ... the LSTM by {}": lead_over("lstm", "ood_r1"),
        "| The Transformer is best ... the xLSTM by {}": lead_over("xlstm", "ood_r1"),
        "| The Transformer is best ... Mamba by {}": lead_over("mamba", "ood_r1"),
        "| The LSTM is best on L1 |...{}": models(
            "rules/parity", "lstm", "xlstm", "language == 'L1'", "ood_r1"
        ),
        "| Restricted societies generalize better ...{}": arms("restricted", "global"),
        "| Marking a cell's slot ...{} with markers": masking_gap("global_marked", 20_000),
        "with markers, and {} without": masking_gap("global", 20_000),
    },
    "masking": {
        "twins in `ood_accuracy` by {}": masking_gap("global", 20_000),
        "the marked arms the gap is {}": masking_gap("global_marked", 20_000),
        "On the default base the lead is {}": of(
            "masking/base_or_budget", "arm == 'restricted'", "arm == 'global'"
        ),
        "the lead is still {}": masking_gap("global", 80_000),
    },
    "entropy": {
        "they differ by {}": of(
            "entropy/precision", "precision == 'bfloat16'", "precision == 'float32'", MIDDLE
        ),
    },
    "entropy-records": {
        "adds little...{} for the Transformer": gain_from_choosing_on_the_test("transformer"),
        "adds little...{} for the CNN": gain_from_choosing_on_the_test("cnn"),
        "adds little...{} for the RNN": gain_from_choosing_on_the_test("rnn"),
        "adds little...{} for the equivariant": gain_from_choosing_on_the_test("equivariant"),
        "RoPE changes its accuracy there by {}": models(
            "entropy/positions", "transformer_rope", "transformer_rope_published"
        ),
        "learned positions differ from sinusoids by {}": models(
            "entropy/positions", "transformer_learned", "transformer"
        ),
        "how far a rerun agrees... the mean moves by {}": of(
            POSITIONS, "seed >= 0", "entropy in (1.5, 2)", "model == 'transformer'", other=VERTICAL
        ),
        "the Transformer gains {} from H = 1 to 2": of(
            FRESH, "entropy == 2", "entropy == 1", "scaling == 'horizontal'"
        ),
        "differs from vertical scaling by {}": of(
            FRESH, "scaling == 'horizontal'", "scaling == 'vertical'", "width == 32"
        ),
        "horizontal minus vertical is {} for the CNN": horizontal_minus_vertical("cnn"),
        "horizontal minus vertical is ...{} for the RNN": horizontal_minus_vertical("rnn"),
        "horizontal minus vertical is ...{} for the equivariant": horizontal_minus_vertical(
            "equivariant"
        ),
        "the CNN leads the Transformer by {}": models(
            "entropy/horizontal", "cnn", "transformer", MIDDLE
        ),
    },
    "predictors": {
        "Accuracy rises by {}": of(
            "entropy/rebalance", "augment == 'rebalance'", "augment == 'none'", MIDDLE
        ),
        "Accuracy changes by {}": of(
            "entropy/zipf", "scaling == 'zipf'", "scaling == 'vertical'", MIDDLE
        ),
    },
    "questions": {
        "executed second changes accuracy by {}": of(
            "entropy/barred_slot", "barred_slot == 'second'", "barred_slot == 'first'", MIDDLE
        ),
    },
    "rules": {
        "Our sinusoids change `ood_r1` by {}": of(
            RANKING,
            "not as_published",
            "as_published",
            "model == 'transformer'",
            "ood_r1",
            other="rules/positions",
        ),
        "In `ood_accuracy` it is {} over the LSTM": lead_over("lstm", "ood_accuracy"),
        "over the LSTM, {} over the xLSTM": lead_over("xlstm", "ood_accuracy"),
        "over the xLSTM and {} over Mamba": lead_over("mamba", "ood_accuracy"),
    },
}


@pytest.mark.parametrize(
    ("page", "words"), [(page, words) for page in QUOTED for words in QUOTED[page]]
)
def test_the_manual_quotes_it(page, words):
    (first, count), (second, other_count) = (means(*side) for side in QUOTED[page][words])
    assert first.index.equals(second.index)
    assert count == other_count
    assert quoted(page, words) == interval_of(stats.ttest_rel(first, second))


@pytest.mark.parametrize("depth", [2, 3])
@pytest.mark.parametrize("split", ["train_", ""])
def test_the_means_of_masking(split, depth):
    metric = f"{split}accuracy_depth{depth}"
    ours, taught = (
        pd.read_csv(ROOT / f"experiments/masking/{name}/results.csv").groupby("arm")[metric].mean()
        for name in ("base_or_budget", "fair")
    )
    cells = [
        *ours[["restricted", "global", "restricted_marked", "global_marked"]],
        taught["global"],
    ]
    assert row_of("masking", "Results", f"`{metric}`") == [f"{cell:.2f}" for cell in cells]


def test_the_masking_societies_of_one_seed_saw_the_same_examples():
    runs = pd.concat(map(pd.read_csv, ROOT.glob("experiments/masking/*/results.csv")))
    assert (runs.groupby(["seed", "steps"]).stream_hash.nunique() == 1).all()


def test_masking_on_the_base_that_was_taught_only_the_markers():
    record, page = ROOT / "experiments" / MARKERS, (STUDIES / "masking.md").read_text()
    runs = pd.read_csv(record / "results.csv").groupby(["arm", "steps"])
    columns = [
        runs.get_group(key)
        for key in [
            ("restricted", 20_000),
            ("global", 20_000),
            ("global", 80_000),
            ("restricted_marked", 20_000),
            ("global_marked", 20_000),
        ]
    ]
    heading = "On a base that was taught only the markers"
    for depth in (2, 3):
        for metric in (f"train_accuracy_depth{depth}", f"accuracy_depth{depth}"):
            cells = [f"{own[metric].mean():.2f}" for own in columns]
            assert row_of("masking", heading, f"`{metric}`") == cells
    _, _, longer, restricted_marked, global_marked = columns
    fit = longer.train_accuracy_depth3
    assert f"fit only {fit.min():.2f} to {fit.max():.2f} at depth 3" in page
    followed = global_marked.marker_followed_accuracy.mean()
    assert f"markers with an accuracy of {followed:.2f}" in page
    default = pd.read_csv(ROOT / "experiments/masking/base_or_budget/results.csv")
    unmasked = (
        own.filter(regex="^crossed_accuracy").mean(axis=None)
        for own in (restricted_marked, default.query("arm == 'restricted_marked'"))
    )
    assert "score {:.2f} with their mask removed, against {:.2f}".format(*unmasked) in page
    claims = (STUDIES / "claims.md").read_text()
    assert f"fit depth 2 and score {longer.accuracy_depth2.mean():.2f} on its tests" in claims
    (checked,) = pd.read_csv(record / "markers_check.csv").marker_followed_accuracy
    assert f"`marker_followed_accuracy` of {checked:.2f}" in page

    # The flagfile's conditions, which leave time open and let marking be judged.
    assert is_settled(differences(masking_gap("global", 20_000)), 2)
    assert is_settled(0.25 - differences(masking_gap("global_marked", 20_000)), 2)
    assert not is_settled(0.25 - differences(masking_gap("global", 80_000)), 2)
    assert longer.train_accuracy.mean() < 0.95
    assert min(restricted_marked.train_accuracy.mean(), global_marked.train_accuracy.mean()) >= 0.95
    assert followed >= 0.9


@pytest.mark.parametrize("language", ["L1", "L2", "L3", "L4", "L5", "L6"])
def test_the_table_of_rules(language):
    folders = [ROOT / "experiments/rules" / name for name in ("ranking", "parity", "baselines")]
    runs = pd.concat(pd.read_csv(folder / "results.csv") for folder in folders)
    fit = ["id_r1", "id_r2", "id_finished"]
    scores = runs[runs.language == language].groupby("model")[[*fit, "ood_r1"]].mean()
    scores = scores.loc[["lstm", "mamba", "transformer", "xlstm", "linear", "solomonoff"]]
    cells = scores.ood_r1.map("{:.2f}".format).where(scores[fit].min(axis=1) >= 0.9, "–")
    row = row_of("rules", "Results", language)
    assert [cell.split()[0] for cell in row[1:]] == list(cells)


@pytest.mark.parametrize(("model", "title"), [("transformer", "Transformer"), ("cnn", "CNN")])
def test_the_table_of_horizontal_scaling(model, title):
    runs = pd.read_csv(ROOT / "experiments" / HORIZONTAL / "results.csv")
    levels = runs[runs.model == model].groupby("entropy")
    published = pd.read_csv(ROOT / "sgjax/families/entropy/published.csv")
    theirs = published.query(f"scaling == 'horizontal' and model == '{model}'").set_index("entropy")
    rows = {
        title: levels.ood_accuracy.agg(with_interval),
        "… chosen on test loss": levels.ood_accuracy_test_selected.agg(with_interval),
        "… published": theirs.accuracy.loc[[0, 1, 2, 3]].map("{:.2f}".format),
    }
    lines = (f"| {name} | {' | '.join(cells)} |\n" for name, cells in rows.items())
    assert "".join(lines) in (STUDIES / "entropy-records.md").read_text()
    assert levels.id_accuracy.mean().min() >= 0.995


@pytest.mark.parametrize(
    ("model", "entropy", "words"),
    [("cnn", 1, "our CNN differs from theirs by {}"), ("transformer", 2, "our Transformer by {}")],
)
def test_the_departures_from_the_published_horizontal_curves(model, entropy, words):
    condition = f"model == '{model}' and entropy == {entropy}"
    ours, _ = means(HORIZONTAL, condition, "ood_accuracy_test_selected")
    published = pd.read_csv(ROOT / "sgjax/families/entropy/published.csv")
    (theirs,) = published.query(f"scaling == 'horizontal' and {condition}").itertuples()
    # Welch's test needs only the mean and the spread of their five seeds.
    like_theirs = theirs.accuracy + theirs.std * stats.zscore(np.arange(5), ddof=1)
    test = stats.ttest_ind(ours, like_theirs, equal_var=False)
    assert quoted("entropy-records", words) == interval_of(test)
    assert test.pvalue > 0.05 / 4


def test_half_the_examples():
    runs = pd.read_csv(ROOT / "experiments/entropy/sample_size_fresh/results.csv")
    cells = runs.pivot_table("ood_accuracy", "train_size", "entropy", aggfunc=with_interval)
    for size, row in cells.iterrows():
        assert row_of("entropy-records", "Half the examples", f"{size:,}")[:2] == list(row)
    places = {"authors_code": "{} on 500 test commands", "results": "Ours scores {} in as many"}
    for name, words in places.items():
        runs = pd.read_csv(ROOT / f"experiments/entropy/authors_epochs/{name}.csv")
        assert quoted("entropy-records", words) == with_interval(runs.ood_accuracy_test_selected)


def test_the_gaps_of_complexity():
    runs = pd.read_csv(ROOT / "experiments/complexity/learnable/results.csv")
    by_task = pd.read_csv(ROOT / "experiments/complexity/learnable/chance.csv")
    hardest = by_task.query("task in ('four_sum', 'four_sum_in_range')")
    first = hardest.iloc[0]
    tasks = tuple(runs.tasks[0].split(","))
    corpus = Instances(tasks, int(first.seed), 600_000, 256, "four_digit", 0.1, 4)
    drawn = corpus.test(PROBLEMS[first.task]).chance["ood"]
    assert first.ood_chance == pytest.approx(drawn, abs=1e-6)
    chance = hardest.groupby("seed").ood_chance.mean()
    runs = runs.set_index(["width", "seed"])
    gaps = runs.filter(like="corrected_gap_level").set_axis([1, 2, 3, 4], axis=1)
    above = runs.ood_accuracy_level4 - runs.index.get_level_values("seed").map(chance)
    for width, cells in gaps.assign(above=above).groupby("width").agg(with_interval).iterrows():
        parameters = f"{runs.parameters[width].max():,.0f}"
        assert row_of("complexity", "From scratch", width) == [parameters, *cells]
    wide = gaps.loc[[64, 128]].groupby("seed").mean()
    assert quoted("claims", "exceeds level 1's by {}") == with_interval(wide[3] - wide[1])
    assert quoted("claims", "but level 4's by only {}") == with_interval(wide[3] - wide[4])
    peaks = gaps.idxmax(axis=1)
    assert quoted("claims", "| The peak moves ...{}") == with_interval(peaks[128] - peaks[64], 1)


def verdicts():
    row = r"^\| ([^|]+) \| \**(Holds|Does not hold|Measured|Open|Not tested)"
    table = (STUDIES / "claims.md").read_text().split("## Entropy")[1]
    return pd.Series(dict(re.findall(row, table, re.MULTILINE)))


def test_the_count_of_open_claims():
    total, counts = len(verdicts()), verdicts().value_counts()
    unsettled = counts["Open"], counts["Not tested"]
    sentence = "Of the {} claims, {} are open and {} is not tested".format(total, *unsettled)
    assert sentence in (STUDIES / "claims.md").read_text()
    sentence = f"Of the {total} claims, {sum(unsettled)} are open or not tested"
    assert sentence in (ROOT / "README.md").read_text()


def is_settled(values, comparisons):
    """Whether they lie above 0 after Bonferroni's correction, with all units and without each."""
    subsets = [values, *(values.drop(unit) for unit in values.index)]
    level = 1 - 0.025 / comparisons
    return all(own.mean() > stats.t.ppf(level, len(own) - 1) * own.sem() for own in subsets)


def test_each_verdict_survives_the_correction_and_dropping_a_seed():
    networks = ("transformer", "lstm", "xlstm", "mamba")
    relative = ("transformer_relative", "transformer_rope_published")
    on_l2 = "language == 'L2' and model == '{}'"
    # The comparisons in each row, and the values that its verdict needs above 0.
    evidence = {
        "Accuracy rises with entropy": (3, [differences(rise(m)) for m in ("transformer", "cnn")]),
        "An equivariant model succeeds at H = 0": (
            1,
            [means(VERTICAL, "model == 'equivariant' and entropy == 0")[0] - 0.9],
        ),
        "Absolute positions beat relative ones": (
            2,
            [differences(models(POSITIONS, "transformer", name)) for name in relative],
        ),
        "Accuracy also rises as verbs are added (horizontal scaling)": (
            2,
            [differences(horizontal_rise("cnn"))],
        ),
        "Models keep rule 1 when a prompt breaks rule 2": (
            4,
            [differences(above_chance(name)) for name in networks],
        ),
        "Recurrent models extrapolate on L2": (
            2,
            [0.5 - means("rules/parity", on_l2.format(m), "ood_r1")[0] for m in ("lstm", "xlstm")],
        ),
        "Rule 2 is learned first": (2, [steps_earlier(name) for name in ("transformer", "lstm")]),
        "A held-out pair leaves a gap": (1, [-gaps_of_pairs("gap")[100_000].ffill(axis=1)[24]]),
    }
    assert set(verdicts().loc[lambda own: own.isin(["Holds", "Does not hold"])].index) == {
        *evidence
    }
    for claim, (comparisons, each) in evidence.items():
        assert all(is_settled(values, comparisons) for values in each), claim
    assert not is_settled(differences(rise("rnn")), 3)
    assert not is_settled(differences(horizontal_rise("transformer")), 2)
    assert not is_settled(narrowing("gap"), 5)
    for name in networks[1:]:
        assert not is_settled(differences(lead_over(name, "ood_r1")), 3)


def test_the_effects_of_size():
    fresh = differences(of("entropy/sample_size_fresh", "train_size == 3000", "train_size == 6000"))
    whole = VERTICAL, "model == 'transformer' and entropy in (1, 1.5)"
    earlier = differences((("entropy/sample_size_at_scale", "seed >= 0"), whole))
    assert quoted("claims", "of five seeds: {}") == with_interval(pd.concat([fresh, earlier]))
    large, _ = means(VERTICAL, f"model == 'transformer' and {MIDDLE}")
    small, _ = means(FRESH, "scaling == 'vertical' and width == 32")
    test = stats.ttest_ind(large, small, equal_var=False)
    assert quoted("claims", "beats width 32 by {}") == interval_of(test)
    published = pd.read_csv(ROOT / "sgjax/families/entropy/published.csv")
    theirs = published.query("train_size == 3086 and entropy in (1, 1.5)").accuracy.mean()
    ours, _ = means("entropy/sample_size_fresh", "train_size == 3000")
    assert quoted("entropy-records", "published means by {}") == with_interval(ours - theirs)


def gaps_of_pairs(metric):
    """In points, with a row for each pair and a column for each size and diversity."""
    runs = pd.read_csv(ROOT / "experiments/diversity/familiar_encoder/results.csv")
    runs["question_only"] = runs.ood_accuracy_question_only - runs.id_accuracy_question_only
    return 100 * runs.pivot_table(metric, "pair", ["train_size", "diversity"])


def narrowing(metric):
    usual = gaps_of_pairs(metric)[100_000]
    return (usual[24] - usual[4]).dropna()


def test_the_gaps_of_diversity_over_pairs():
    gaps = gaps_of_pairs("gap")
    usual = gaps[100_000]
    fewer = gaps[25_000][4].dropna()
    natural = usual.ffill(axis=1)[24]  # Each pair's highest diversity.
    places = {
        "| A held-out pair leaves a gap |...{}": natural,
        "| With the types fixed... From 4 to 24: {}": narrowing("gap"),
        "| With the types fixed... baseline's gap narrows by {}": narrowing("question_only"),
        "| With the types fixed... still narrows by {}": narrowing("gap_matched"),
        "| With the types fixed... minimal questions by {}": narrowing("minimal_balanced_gap"),
        "| More data does not close it |... change it by {}": natural[fewer.index] - fewer,
        "| More data does not close it |... and leave {}": natural[fewer.index],
    }
    for words, values in places.items():
        assert quoted("claims", words) == with_interval(values, 1)
    slope = "{slope:.1f} ± {margin:.1f}".format(**trend(natural))
    assert quoted("claims", "each doubling narrows it by {}") == slope
    without_one = [trend(natural.drop(pair)) for pair in natural.index]
    lost = sum(fit["slope"] < fit["margin"] for fit in without_one)
    assert f"without any one of {lost} pairs" in (STUDIES / "claims.md").read_text()


def test_the_control_with_lxmert():
    runs = pd.read_csv(ROOT / "experiments/diversity/lxmert_control/results.csv")
    gap, minimal = (
        100 * runs.pivot_table(metric, "pair", "diversity")
        for metric in ("gap", "minimal_balanced_gap")
    )
    for page, words, values in (
        ("diversity", "far larger gaps: {} among 4", gap[4]),
        ("diversity", "far larger gaps: ...{} among 24", gap[24]),
        ("claims", "| With the types fixed... with `lxmert` {}", gap[24] - gap[4]),
        ("diversity", "Its minimal gap shows no such narrowing...{}", minimal[24] - minimal[4]),
    ):
        assert quoted(page, words) == with_interval(values, 1)


def steps_earlier(model):
    """For each run, how long before rule 1 it learns rule 2."""
    record = ROOT / "experiments/rules/dynamics"
    runs = pd.read_csv(record / "results.csv").query(f"model == '{model}'")
    shares = pd.read_csv(record / "dynamics.csv").merge(runs.run_id)
    first, second = (
        shares[shares.both_rules + shares[f"rule_{n}_only"] >= 0.9].groupby("run_id").step.min()
        for n in (1, 2)
    )
    assert len(first) == len(second) == len(runs)
    return first - second


@pytest.mark.parametrize(
    ("model", "words"), [("transformer", "{} steps in the Transformer"), ("lstm", "{} in the LSTM")]
)
def test_how_much_earlier_rule_2_is_learned(model, words):
    earlier = with_interval(steps_earlier(model), 0)
    assert quoted("claims", f"| Rule 2 is learned first |...{words}") == earlier


@pytest.mark.parametrize(
    ("record", "row", "column"),
    [("regular", "generator.task", "model"), ("copying", "positions", "model")],
)
def test_the_tables_of_length_generalization(record, row, column):
    runs = pd.read_csv(ROOT / "experiments/pairs" / record / "results.csv")
    runs[row] = runs[row].replace("auto", None).fillna(runs[column])
    cells = runs.groupby([row, column])[["id_accuracy", "ood_accuracy"]].agg(with_interval)
    page = (STUDIES / "length-generalization.md").read_text()
    for name, own in cells.groupby(level=0):
        line = re.search(rf"`{name}` \|.* ± .*", page)[0]
        assert re.findall(r"[\d.]+ ± [\d.]+", line) == list(own.stack())


def recorded(name):
    return pd.read_csv(ROOT / "experiments/pairs" / name / "results.csv")


def test_batches_of_one_length():
    page = (STUDIES / "length-generalization.md").read_text()
    for _, runs in recorded("regular_one_length").groupby("model"):
        assert f"{with_interval(runs.id_accuracy)}, {with_interval(runs.ood_accuracy)} for" in page


def test_the_tables_of_coupling_diversity_and_recall():
    page = (STUDIES / "in-context.md").read_text()

    def has_row(cells):
        return f"| {' | '.join(map(with_interval, cells))} |\n" in page

    for name in ("position_coupling", "position_coupling_one_layer"):
        for _, runs in recorded(name).groupby("positions"):
            assert has_row([runs.id_accuracy, runs.ood_accuracy])
    for loss in ("id_loss", "ood_loss"):
        assert has_row(
            own for _, own in recorded("task_diversity").groupby("generator.tasks")[loss]
        )
    recall = recorded("associative_recall")
    by_pairs = pd.read_csv(ROOT / "experiments/pairs/associative_recall/by_attribute.csv")
    for _, runs in recall.merge(by_pairs.query("value == 16"), on="run_id").groupby("model"):
        assert has_row([runs.ood_accuracy, runs.accuracy])
    by_model = recall.pivot(index="seed", columns="model", values="ood_accuracy")
    difference = with_interval(by_model.decoder_only - by_model.mamba)
    assert quoted("in-context", "over all values is {}") == difference


@pytest.mark.parametrize("tasks", [4, 16, 64, 256])
def test_the_bayes_estimators_loss_on_new_tasks(tasks):
    rng = np.random.default_rng(0)
    pretraining, x = rng.normal(size=(3000, 4, tasks)), rng.normal(size=(3000, 12, 4))
    y = x @ rng.normal(size=(3000, 4, 1)) + 0.5 * rng.normal(size=(3000, 12, 1))
    squares = (x @ pretraining - y) ** 2  # [set, point, task]
    posterior = special.softmax(-(squares.cumsum(1) - squares) / (2 * 0.25), -1)
    loss = (((posterior * (x @ pretraining)).sum(-1) - y[..., 0]) ** 2).mean()
    cells = row_of("in-context", "Task diversity", "The Bayes estimator, on new tasks")
    assert float(cells[[4, 16, 64, 256].index(tasks)]) == pytest.approx(loss, rel=0.06)


def test_the_guide_quotes_the_record_of_induction_heads():
    runs, page = recorded("induction_heads"), (ROOT / "docs/guide/inside.md").read_text()
    scores = (runs[name] for name in ("prefix_matching", "accuracy", "accuracy_without_head"))
    assert re.findall(r"[\d.]+ ± \d\.\d+", page) == list(map(with_interval, scores))
