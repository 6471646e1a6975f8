import itertools
import random
import statistics
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from tensorboardX.proto.event_pb2 import Event

import sgjax
from launch import report
from sgjax.analysis.export.latex import to_latex
from sgjax.families import entropy
from tests.planted import planted

pytestmark = pytest.mark.usefixtures("no_pictures")
MODELS = ("transformer", "cnn")
LEVELS = (1.0, 2.0)
RATES = (0.001, 0.01, 0.1)
SEEDS = (0, 1, 2)


def record(scores, **flags):
    """Stores made-up results by (model, entropy, rate, seed). None stands for divergence."""
    family = planted(lambda s: scores[s.model, s.entropy, s.learning_rate, s.seed])
    sgjax.sweep(family, out="sweep", **flags)


def drawn(**extras):
    plain = sgjax.families.Family(**{**vars(entropy.FAMILY), "present": lambda tables: []})
    return sgjax.report("sweep", family=plain, **extras)


@pytest.fixture
def scores():
    rng = random.Random(0)
    names = ("id_accuracy", "id_loss", "ood_accuracy")
    keys = itertools.product(MODELS, LEVELS, RATES, SEEDS)
    return {key: {name: rng.random() for name in names} for key in keys}


def store(scores):
    names = ("model", "entropy", "learning_rate", "seed")
    record(scores, points=[dict(zip(names, key, strict=True)) for key in scores])


def best_rate(scores, model, level, metric, best):
    return best(RATES, key=lambda rate: sum(scores[model, level, rate, s][metric] for s in SEEDS))


@pytest.mark.parametrize(("metric", "best"), [("id_accuracy", max), ("id_loss", min)])
def test_selection_reports_the_test_score_of_the_best_development_score(scores, metric, best):
    store(scores)
    chosen = drawn(select_by=metric)
    assert len(chosen) == 4 and set(chosen.candidates) == {3}
    for row in chosen.itertuples():
        rate = best_rate(scores, row.model, row.entropy, metric, best)
        tested = [scores[row.model, row.entropy, rate, seed]["ood_accuracy"] for seed in SEEDS]
        assert row.learning_rate == rate
        assert row.ood_accuracy_mean == pytest.approx(statistics.mean(tested))


def test_selection_admits_a_tie_and_passes_over_a_candidate_that_diverged(scores):
    for key in scores:
        scores[key]["id_accuracy"] = 1.0 if key[2] == RATES[0] else 0.5
    store({**scores, ("cnn", 1.0, RATES[0], 0): None})
    chosen = drawn(select_by="id_accuracy")
    assert chosen.learning_rate.tolist() == [RATES[1], *[RATES[0]] * 3]
    assert chosen.tied.tolist() == [2, 1, 1, 1]
    assert "ties in 1 of 4 choices" in Path("sweep/report.html").read_text()


def check_pairs(row, own, baseline):
    test = stats.ttest_rel(*([run["ood_accuracy"] for run in side] for side in (own, baseline)))
    assert row.count == len(own)
    interval = (row.ood_accuracy_ci_low, row.ood_accuracy_ci_high)
    assert interval == pytest.approx(np.clip(test.confidence_interval(), -1, 1))


def test_differences_are_paired_by_seed_and_condition(scores):
    del scores["transformer", 1.0, 0.1, 2]
    store(scores)
    rows = drawn(baseline="model=transformer")
    assert len(rows) == 6 and "width" in rows.differs_in[0]
    for row in rows.itertuples():
        keys = [(row.entropy, row.learning_rate, seed) for seed in SEEDS]
        keys = [key for key in keys if ("transformer", *key) in scores]
        check_pairs(
            row, *([scores[model, *key] for key in keys] for model in ("cnn", "transformer"))
        )
    assert "no baseline run to pair with" in Path("sweep/report.html").read_text()
    rows = drawn(baseline="learning_rate=1e-3")
    assert len(rows) == 8 and set(rows.differs_in) == {"learning_rate"}


def test_a_setting_that_the_baseline_lacks_need_not_match(scores):
    record(scores, model=MODELS, entropy=1, learning_rate=0.1, kernel_size="3,5", seeds="0-2")
    assert drawn(baseline="model=transformer")["count"].tolist() == [3, 3]


def test_with_a_selection_the_chosen_runs_are_compared(scores):
    store(scores)
    rows = drawn(select_by="id_loss", baseline="model=cnn")
    assert rows.entropy.tolist() == list(LEVELS)
    for row in rows.itertuples():
        rates = {model: best_rate(scores, model, row.entropy, "id_loss", min) for model in MODELS}
        check_pairs(row, *([scores[m, row.entropy, rates[m], s] for s in SEEDS] for m in MODELS))
    drawn(forget="baseline")
    assert not Path("sweep/differences.csv").exists()


def test_runs_of_other_data_are_never_paired_and_the_refusal_comes_before_training():
    trained = []
    family = planted(lambda s: 0.5, trained=trained)
    sgjax.sweep(family, out="sweep", entropy=0)
    with pytest.raises(sgjax.UsageError, match=r"pairs no run.* differs in entropy"):
        sgjax.sweep(family, out="sweep", model="cnn", entropy=3, baseline="model=transformer")
    assert len(trained) == 5


def test_sweeps_are_compared_across_presets_and_the_flags_that_are_named():
    family = planted(lambda s: s.entropy / 10 + (s.steps > 40) / 4 + (s.augment != "none") / 8)
    flags = {"model": MODELS, "entropy": LEVELS, "seeds": "0,1"}
    sgjax.sweep(family, out="small", preset="smoke", **flags)
    sgjax.sweep(family, out="large", augment="lexical", **flags)
    with pytest.raises(sgjax.UsageError, match="--baseline=sweep=small,augment=none"):
        sgjax.report("small", "large", family=family, baseline="sweep=small")
    rows = sgjax.report("small", "large", family=family, baseline="sweep=small,augment=none")
    assert rows.ood_accuracy_mean.tolist() == pytest.approx([0.375] * 4)
    rows = sgjax.report("small", "large", family=family, baseline="model=cnn")
    assert rows.ood_accuracy_mean.tolist() == pytest.approx([0] * 4)


def test_a_setting_that_only_the_baseline_has_is_no_wildcard():
    family = planted(lambda s: s.heads or 0)
    sgjax.sweep(family, out="sweep", model=MODELS, entropy=1)
    sgjax.sweep(family, out="sweep", heads=4, entropy=1)
    assert drawn(baseline="model=transformer").ood_accuracy_mean.tolist() == [-2]


def test_candidates_without_a_shared_seed_are_refused(scores):
    store({key: value for key, value in scores.items() if RATES.index(key[2]) == key[3]})
    with pytest.raises(sgjax.UsageError, match="share no seed"):
        drawn(select_by="id_loss")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--select_by=ood_accuracy", "test scores must not choose"),
        ("--baseline=transformer", "is not SETTING=VALUE"),
        ("--baseline=modle=cnn", "Did you mean model"),
        ("--baseline=batch_size=32", "matches every run"),
    ],
)
def test_mistakes_are_refused(scores, flag, message, capsys):
    store(scores)
    with pytest.raises(SystemExit):
        report.main(["sweep", flag])
    assert message in capsys.readouterr().err


def test_tensorboard_gets_one_run_for_each_seed(scores):
    store({key: value for key, value in scores.items() if key[:3] == ("cnn", 1.0, 0.1)})
    for _ in range(2):
        drawn(tensorboard=True)
    paths = sorted(Path("sweep/tensorboard").rglob("*tfevents*"))
    for seed, path in zip(SEEDS, paths, strict=True):
        data = path.read_bytes()
        found = {}
        while data:  # A record is its length, a checksum, the event and another checksum.
            (length,) = struct.unpack_from("<Q", data)
            event = Event.FromString(data[12 : 12 + length])
            data = data[16 + length :]
            found |= {
                value.tag: value.simple_value for value in event.summary.value if event.step == 7
            }
        assert found == pytest.approx(scores["cnn", 1.0, 0.1, seed])


def test_text_stays_text_in_latex():
    text = to_latex(pd.DataFrame({"a_b": [r"[1] \input{x} 5% & $"], "c": ["0.5 ± 0.1"]}))
    assert r"a\_b & c \\" in text
    assert r"{[}1] \textbackslash{}input\{x\} 5\% \& \$ & 0.5 $\pm$ 0.1 \\" in text
