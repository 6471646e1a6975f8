import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from launch import merge
from tests.helpers import ROOT, snapshot
from tests.planted import planted

pytestmark = pytest.mark.usefixtures("no_pictures")
FAMILY = planted(lambda s: s.seed / 10 + (s.model == "cnn") / 2)


def test_merged_sweeps_are_the_sweep_that_one_machine_would_have_made():
    flags = {"entropy": 1, "model": "transformer,cnn"}
    for out, seeds in (("a", "0-1"), ("b", "1-3"), ("whole", "0-3")):
        sgjax.sweep(FAMILY, out=out, seeds=seeds, **flags)
    before = snapshot("a") | snapshot("b")
    for _ in range(2):
        assert sgjax.merge("a", "b", out="both", family=FAMILY)["count"].tolist() == [4, 4]
    assert before == snapshot("a") | snapshot("b")
    assert Path("both/results.csv").read_text() == Path("whole/results.csv").read_text()
    commands = json.loads(Path("both/manifest.json").read_text())["commands"]
    for record in map(json.loads, map(Path.read_text, Path("both/records").iterdir())):
        asked = "'0-1'" if record["settings"]["seed"] < 2 else "'1-3'"
        assert len(commands) == 2 and asked in commands[record["command"]]["command"]
    paired = sgjax.report("both", family=FAMILY, baseline="model=transformer")
    assert paired.ood_accuracy_mean.tolist() == pytest.approx([0.5])


def test_weights_come_along():
    shutil.copytree(ROOT / "tests/fixtures/format_1", "old")
    merge.main(["old", "--out=new"])
    error = pd.read_csv("old/errors.csv").iloc[0]
    assert sgjax.predict("new", error.input).output[0] == error.output


def test_unlike_revisions_and_families_are_refused():
    sgjax.sweep(FAMILY, out="a", entropy=1)
    sgjax.sweep(planted(lambda s: 0, revision=2), out="b", entropy=1)
    sgjax.sweep(planted(lambda s: 0, name="other"), out="c", entropy=1)
    for other, message in (("b", "b has revision 2"), ("c", "entropy and other differ")):
        with pytest.raises(sgjax.UsageError, match=message):
            sgjax.merge("a", other, out="both")
    assert not Path("both").exists()
