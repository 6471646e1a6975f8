import pytest

from sgjax import UsageError
from sgjax.config import grid
from sgjax.families.entropy import FAMILY
from tests.toy import TOY, toy_family


def ids(family, **given):
    return [run.id for run in grid.expand(family, "quick", given)]


def test_traced_settings_share_a_cohort_and_static_ones_do_not():
    given = {"seeds": "0-2", "entropy": "0,3", "learning_rate": "1e-3,1e-2", "width": "16,32"}
    runs = grid.expand(FAMILY, "quick", {**given, "weight_decay": "0,0.1", "dropout": "0,0.1"})
    assert len({run.id for run in runs}) == 3 * 2**5
    cohorts = grid.cohorts(runs).values()
    assert [{run.settings.width for run in cohort} for cohort in cohorts] == [{16}, {32}]


def test_a_preset_follows_the_condition_and_flags_override_it():
    runs = grid.expand(FAMILY, "paper", {"scaling": "horizontal", "seeds": 1, "width": 64})
    assert [run.settings.train_size for run in runs] == [6174 * k - 174 for k in range(1, 9)]
    assert [runs[0].settings.steps, runs[-1].settings.steps] == [64 * 192, 8 * 1543]
    assert {(run.settings.width, run.settings.held_out_verb) for run in runs} == {(64, "lunge")}


def test_an_id_depends_on_the_run_and_not_on_how_it_was_asked_for():
    assert ids(FAMILY, seeds=1, entropy=2)[0] in ids(FAMILY)
    assert ids(FAMILY, width=128, heads="auto,2") == ids(FAMILY, width=128)
    assert ids(FAMILY, scaling="horizontal", entropy=1.585) == ids(
        FAMILY, scaling="horizontal", entropy="1.58"
    )


def test_a_number_is_one_value_however_a_preset_writes_it_and_a_revision_renames_all():
    whole, real = (toy_family(preset=lambda *_, v=v: {"noise": v}) for v in (1, 1.0))
    assert ids(whole) == ids(real)
    assert ids(toy_family(revision=2)) != ids(TOY)


def test_an_absurd_grid_is_refused():
    with pytest.raises(UsageError, match="1,000,000,000 runs"):
        ids(FAMILY, seeds="1-1000", steps="1-1000", width="1-1000")


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(UsageError, match="Did you mean seeds"):
        ids(FAMILY, seed=3)
