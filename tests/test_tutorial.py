import re
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from sgjax.families import entropy
from tests.helpers import ROOT

EXAMPLE = ROOT / "examples" / "reversal.py"


def test_the_tutorial_quotes_its_example_which_is_short():
    source = EXAMPLE.read_text()
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide/tutorial.md").read_text(), re.S)
    assert blocks and all(block in source for block in blocks)
    assert len(source.splitlines()) < 100


@pytest.mark.slow
def test_the_example_gets_flags_resuming_figures_and_a_report(monkeypatch, capsys):
    flags = ["--preset=smoke", "--model=rnn", "--longest_trained=1,8", "--seeds=0"]
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *flags])
    for progress in ("0 finished, 2 to go", "2 finished, 0 to go"):
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        assert progress in capsys.readouterr().err
    out = Path("runs/reversal-smoke")
    short, long = pd.read_csv(out / "results.csv").itertuples()
    assert short.id_loss < long.id_loss and short.ood_loss > long.ood_loss
    assert (out / "figures/accuracy_vs_longest_trained.png").exists()
    assert "Reversing longer lists" in (out / "report.html").read_text()

    family = runpy.run_path(str(EXAMPLE))["REVERSAL"]
    answers = sgjax.predict(out, "1 2", family=family, longest_trained=8)
    assert list(answers.run_id) == [long.run_id]
    with pytest.raises(sgjax.UsageError, match="holds the family reversal, not entropy"):
        sgjax.predict(out, "1 2", family=entropy.FAMILY)


@pytest.mark.slow
def test_the_second_loss_of_the_regression_example_trains_its_own_head(no_pictures):
    from examples.regression import REGRESSION

    runs = sgjax.sweep(REGRESSION, reconstruction="0,1", seeds=0, steps=300)
    assert runs.id_loss.max() < 0.05 and runs.id_rebuilding[1] < 0.1 * runs.id_rebuilding[0]
