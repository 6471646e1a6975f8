from pathlib import Path

import pandas as pd
import pytest

import sgjax
from launch import rule_extrapolation
from sgjax.config import grid
from sgjax.families import rules
from sgjax.families.rules import figures
from tests.helpers import run_with_a_stop


@pytest.mark.slow
def test_a_sweep_learns_reports_and_grows(capsys):
    flags = ["--preset=smoke", "--steps=400", "--width=16", "--learning_rate=0.03", "--out=out"]
    run_with_a_stop(rule_extrapolation.main, [*flags, "--as_published"])
    assert "L3 is learned by lstm" in capsys.readouterr().out
    results, curves = pd.read_csv("out/results.csv"), pd.read_csv("out/curves.csv")
    assert results.as_published.all()
    assert results.ood_r1_chance.tolist() == pytest.approx([0.154] * 4, abs=0.007)
    trained = results[results.model == "lstm"].set_index("run_id")
    best = curves.groupby("run_id").ood_r1.max()
    assert trained.ood_r1_best_over_training.to_dict() == best.to_dict()
    shares = pd.read_csv("out/dynamics.csv").groupby("step").both_rules.mean()
    assert shares[0] < 0.05 < 0.9 < shares[400]
    assert {"rule_accuracy.png", "training_dynamics.pdf"} <= {
        p.name for p in Path("out/figures").iterdir()
    }
    flags.remove("--width=16")  # It would do nothing.
    rule_extrapolation.main([*flags, "--model=solomonoff", "--language=L6", "--seeds=0"])
    assert len(pd.read_csv("out/results.csv")) == 5
    assert set(sgjax.predict("out", "a a a b", model="lstm").output) == {"b b"}


def test_settings_that_a_model_lacks_repeat_no_run():
    given = {"language": "L3", "seeds": 0, "dropout": [0, 0.1], "train_size": [8, 9]}
    models = [run.settings.model for run in grid.expand(rules.FAMILY, "quick", given)]
    assert sorted(models) == sorted([*rules.settings.MODELS, "lstm", "transformer"])


def test_presets_give_every_network_one_budget_and_other_budgets_are_named():
    for preset in ("quick", "paper"):
        runs = sgjax.plan("rules", preset=preset, language="L1,L2,L3,L4,L5,L6", seeds=0)
        budgets = runs.groupby("language")[["steps", "batch_size", "patience"]].nunique()
        assert (budgets <= 1).all(axis=None)
    assert set(runs.patience.dropna()) == {25}
    assert not figures._unequal_budgets(runs)
    runs.loc[(runs.model == "lstm") & (runs.language == "L2"), "steps"] *= 3
    (note,) = figures._unequal_budgets(runs)
    assert note.startswith("On L2") and "lstm may see 3 times" in note


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "languages"),
    # A user's model is not padded to more words, and L1 and L3 have the same.
    [("transformer", "L1,L2,L3,L4,L5,L6"), ("tests.random_sweeps.users_code:Summing", "L1,L3")],
)
def test_a_mesh_compiles_one_program_for_an_architecture(model, languages, compiled, no_pictures):
    flags = {"preset": "smoke", "steps": 8, "seeds": [0, 1], "layout": "mesh", "quiet": True}
    runs = sgjax.sweep("rules", model=model, language=languages, **flags)
    assert len(runs) == 2 * len(languages.split(",")) and runs.id_loss.notna().all()
    assert compiled.count("train") == 1
