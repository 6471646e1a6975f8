from pathlib import Path

import pandas as pd
import pytest

from launch import evidence_masking
from tests.helpers import run_with_a_stop, snapshot


@pytest.mark.slow
def test_twins_share_one_frozen_base_and_one_stream(capsys):
    flags = ["--preset=smoke", "--pretrain_steps=64", "--out=out"]
    run_with_a_stop(evidence_masking.main, [*flags, "--arm=global_shuffled"])
    assert "Pretraining" in capsys.readouterr().err
    (base,) = Path("out/checkpoints/pretraining").iterdir()
    before = snapshot(f"out/checkpoints/weights/{pd.read_json(base, typ='series').weights}")
    assert before

    evidence_masking.main([*flags, "--arm=neutral_marked,global_marked"])
    output, errors = capsys.readouterr()
    assert "Pretraining" not in errors
    assert "With 1 of 10 pairs this is a pilot" in output
    assert before.items() <= snapshot("out/checkpoints/weights").items()
    results = pd.read_csv("out/results.csv", index_col="arm")
    assert results.stream_hash.nunique() == results.base_accuracy.nunique() == 1
    assert results.train_loss.nunique() == 3
    assert results.marker_followed_accuracy.isna().tolist() == [False, False, True]
    figures = {path.stem for path in Path("out/figures").iterdir()}
    assert figures >= {"twins", "packets", "learning_curves"}
