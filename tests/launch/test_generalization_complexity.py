import pandas as pd
import pytest

from launch import generalization_complexity
from tests.helpers import run_with_a_stop


@pytest.mark.slow
def test_a_decoder_learns_from_scratch_and_is_scored(capsys):
    flags = ["--preset=smoke", "--tasks=find_min,lcs", "--steps=600", "--learning_rate=0.01"]
    run_with_a_stop(
        generalization_complexity.main,
        [
            *flags,
            "--unfamiliar=four_digit",
            "--batch_size=32",
            "--train_size=8000",
            "--test_size=128",
            "--out=out",
        ],
    )
    assert "our extension" in capsys.readouterr().out
    tasks = pd.read_csv("out/tasks.csv", index_col="task")
    assert tasks.id_parse_rate["find_min"] == 1
    assert tasks.ood_accuracy.sum() == 0  # It has never seen a third digit.
    assert 0.1 < tasks.id_chance["find_min"] < 0.25
    assert tasks.id_accuracy["find_min"] > 1.5 * tasks.id_chance["find_min"]
