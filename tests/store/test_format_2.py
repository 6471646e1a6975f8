"""Directories in format 2, as a5bcea5 wrote them. The fixtures are never written again."""

from pathlib import Path

import pandas as pd
import pytest

import sgjax
from tests.helpers import snapshot
from tests.store.test_migrations import FILES, assert_reports_as_stored, check_applies, copied

SHORT = {"preset": "smoke", "steps": 4, "evaluations": 2, "width": 8}
MADE_WITH = {
    "pairs": FILES,
    "warm": {**FILES, "init_from": "pairs"},
    "labels": {"generator": "old_tasks:last_letter", "output": "label"},
    "stream": {"generator": "old_tasks:reversal", "model": "decoder_only", "positions": "learned"},
}
# An input, and what the release made of it.
PREDICTED = {
    "pairs": ("a twice", "C C C C C C C C C"),
    "warm": ("a twice", "C C C C C C C C C"),
    "labels": ("a b c", "B"),
    "stream": ("a b c", "d a d a a d f b b b"),
}
ENTROPY = {**SHORT, "entropy": 2, "num_verbs": 4, "seeds": 0}


@pytest.fixture(autouse=True)
def stored():
    copied("third_release")


@pytest.mark.parametrize("directory", MADE_WITH)
def test_every_stored_score_is_reported_again(directory):
    before = pd.read_csv(f"{directory}/by_attribute.csv")
    assert_reports_as_stored(directory)
    after = pd.read_csv(f"{directory}/by_attribute.csv")
    pd.testing.assert_frame_equal(after[before.columns], before)


@pytest.mark.slow
@pytest.mark.parametrize("directory", MADE_WITH)
def test_stored_weights_predict_what_they_did(directory):
    text, output = PREDICTED[directory]
    assert set(sgjax.predict(directory, text).output) == {output}
    if directory != "labels":  # Its loss leaves out the EOS.
        code = {flag: name for flag, name in MADE_WITH[directory].items() if flag == "generator"}
        check_applies("pairs", sgjax.load(directory, **code)[0])


@pytest.mark.slow
@pytest.mark.parametrize("directory", ["pairs", "labels", "stream"])
def test_runs_on_pairs_train_again_beside_the_stored_ones(directory):
    records = snapshot(f"{directory}/records")
    before = pd.read_csv(f"{directory}/results.csv")
    sgjax.sweep("pairs", out=directory, seeds="0-1", **SHORT, **MADE_WITH[directory])
    assert records.items() <= snapshot(f"{directory}/records").items()
    after = pd.read_csv(f"{directory}/results.csv")
    assert len(after) == len(before) + 2 and set(before.run_id) < set(after.run_id)
    assert pd.read_csv(f"{directory}/summary.csv")["count"].max() == 2


@pytest.mark.slow
@pytest.mark.parametrize("directory", ["labels", "stream"])
def test_a_new_run_starts_from_stored_weights(directory):
    flags = {**SHORT, **MADE_WITH[directory], "learning_rate": 1e-12, "seeds": 0}
    sgjax.sweep("pairs", out="next", init_from=directory, **flags)
    text, output = PREDICTED[directory]
    # The new run has less room, so an output that never ends is cut a word sooner.
    assert sgjax.predict("next", text).output.item().split()[:9] == output.split()[:9]


def test_runs_of_the_entropy_study_count_as_finished():
    stored = assert_reports_as_stored("entropy")
    plan = sgjax.plan("entropy", out="entropy", **ENTROPY)
    assert plan.status.tolist() == ["done"] and plan.run_id.item() == stored.run_id.item()


@pytest.mark.slow
def test_an_unfinished_wave_goes_on(steps_taken):
    (run,) = sgjax.sweep("entropy", out="wave", **ENTROPY | {"steps": 16}).itertuples()
    # As the release's own unbroken run had them.
    assert (run.run_id, run.id_loss) == ("rbd86ae181190d72", pytest.approx(2.2271595, rel=1e-4))
    assert steps_taken == [8] and not any(Path("wave/checkpoints/state").iterdir())
