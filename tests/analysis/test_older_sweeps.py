"""Directories that do not say what was swept, or that have lost or gained a file."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from sgjax.analysis.lines import split_lines
from sgjax.families import rules
from sgjax.store.directory import Store
from sgjax.store.tabulate import read_tables
from tests.helpers import ROOT, snapshot
from tests.planted import faulty_sweep, planted

pytestmark = pytest.mark.usefixtures("no_pictures")
PLAIN = planted(lambda settings: settings.seed / 10)


@pytest.mark.parametrize("name", ["baseline_extra_lr", "baseline_switches_partner"])
def test_a_doubtful_partner_is_refused_and_both_remedies_work(name):
    with pytest.raises(sgjax.UsageError, match="differ in learning_rate") as refusal:
        sgjax.report(faulty_sweep(name), family=PLAIN, baseline="model=transformer")
    (advised,) = re.findall(r"as in --baseline=(\S+)\.", str(refusal.value))
    assert advised == "model=transformer,learning_rate=0.003"
    named = sgjax.report(name, family=PLAIN, baseline=advised).query("model == 'cnn'")

    trained = []
    records = snapshot(f"{name}/records")
    family = planted(lambda settings: 0, trained=trained)
    sgjax.sweep(family, out=name, model="transformer,cnn", entropy="0,3", seeds="0-2")
    rate, seeds = (0.01, 0) if name == "baseline_extra_lr" else (0.001, "0-2")
    sgjax.sweep(family, out=name, entropy=0, learning_rate=rate, seeds=seeds)
    assert not trained and snapshot(f"{name}/records") == records
    for rows in (named, sgjax.report(name, family=PLAIN, baseline="model=transformer")):
        assert rows.entropy.tolist() == [0, 3]
        assert rows.ood_accuracy_mean.tolist() == pytest.approx([0.2, 0.2])


def test_a_copied_record_counts_once():
    (row,) = sgjax.report(faulty_sweep("duplicate_records")).itertuples()
    assert row.count == 3
    assert row.ood_accuracy_ci_high - row.ood_accuracy_mean == pytest.approx(0.248, abs=5e-4)


def test_a_record_under_another_name_is_still_finished(caplog):
    trained = []
    family = planted(lambda settings: 0.5, trained=trained)
    sgjax.sweep(family, out="out", entropy=1, seeds="0,1")
    first, second = sorted(Path("out/records").iterdir())
    first.rename(first.with_name("renamed.json"))
    second.with_name("a copy.json").write_text(second.read_text().replace("0.5", "0.9"))
    assert sgjax.sweep(family, out="out", entropy=1, seeds="0,1").ood_accuracy.tolist() == [0.5] * 2
    assert len(trained) == 2
    assert "a copy.json has other scores" in caplog.text


def test_labels_name_all_that_differs_between_presets():
    lines = split_lines(
        read_tables(Store(faulty_sweep("mixed_presets")), PLAIN.settings), "entropy"
    )
    assert len(lines) == 4
    for line in lines:
        assert {"steps", "width", "learning_rate", "layers"} <= set(re.findall(r"\w+", line.label))


def test_records_without_a_manifest_are_reported_and_grow():
    records = snapshot(Path(faulty_sweep("no_manifest"), "records"))
    assert sgjax.report("no_manifest")["count"].sum() == len(records)
    assert "manifest.json is missing" in Path("no_manifest/report.html").read_text()
    with pytest.raises(sgjax.UsageError, match="not of the entropy family"):
        sgjax.sweep(PLAIN, out="no_manifest")
    family = planted(lambda settings: 0, rules.FAMILY)
    sgjax.sweep(family, out="no_manifest", model="lstm", language="L3", seeds=7)
    assert records.items() <= snapshot("no_manifest/records").items()
    assert len(pd.read_csv("no_manifest/results.csv")) == len(records) + 1
    assert json.loads(Path("no_manifest/manifest.json").read_text())["family"] == "rules"


def test_candidates_are_compared_on_the_seeds_that_they_share():
    name = faulty_sweep("select_unequal_seeds")
    (chosen,) = sgjax.report(name, select_by="id_accuracy").itertuples()
    assert (chosen.count, chosen.shared_seeds) == (5, 1)
    assert "unequal seeds" in Path(name, "report.html").read_text()


@pytest.mark.parametrize("damage", ["", "{", "[]", "{}", '{"created_by": "sgjax"}', "\0\xff"])
@pytest.mark.parametrize("pattern", ["manifest.json", "records/*", "origins/*"])
def test_a_damaged_file_is_named_and_moving_it_away_mends_the_sweep(pattern, damage):
    flags = {"out": "out", "entropy": 1, "seeds": "0,1"}
    sgjax.sweep(PLAIN, **flags)
    expected = sgjax.sweep(PLAIN, dropout=0.1, **flags)
    path = min(Path("out").glob(pattern))
    path.write_text(damage, "latin-1")
    if (pattern, damage) in (("origins/*", "[]"), ("origins/*", "{}")):
        return pd.testing.assert_frame_equal(sgjax.sweep(PLAIN, **flags), expected)
    before = snapshot("out")
    for use in (lambda: sgjax.report("out", family=PLAIN), lambda: sgjax.sweep(PLAIN, **flags)):
        with pytest.raises(sgjax.UsageError, match=f"{path.name} is damaged.*move it out"):
            use()
    assert snapshot("out") == before
    shutil.move(path, "aside.json")
    return pd.testing.assert_frame_equal(sgjax.sweep(PLAIN, **flags), expected)


def test_a_missing_record_is_named_and_its_row_kept():
    expected = sgjax.sweep(PLAIN, out="out", entropy=1)
    Path(f"out/records/{expected.run_id[2]}.json").unlink()
    for _ in range(2):
        assert sgjax.report("out", family=PLAIN)["count"].tolist() == [4]
        assert f"records/{expected.run_id[2]}.json" in Path("out/report.html").read_text()
        assert pd.read_csv("out/lost.csv").ood_accuracy.tolist() == [0.2]
    sgjax.sweep(PLAIN, out="out", entropy=1)
    assert not Path("out/lost.csv").exists()


def test_a_command_says_what_was_chosen_where_a_record_does_not():
    shutil.copytree(ROOT / "tests/fixtures/format_1", "out")  # A transformer at an entropy of 3.
    sgjax.sweep(PLAIN, out="out", preset="smoke", model="cnn", entropy="1,3", seeds=0)
    sgjax.sweep(PLAIN, out="out", preset="smoke", entropy=0, seeds=0)
    sgjax.sweep(PLAIN, out="out", preset="smoke", entropy=1, seeds=0, width=64)
    (row,) = sgjax.report("out", family=PLAIN, baseline="model=transformer").itertuples()
    assert (row.model, row.entropy) == ("cnn", 3)
    lines = split_lines(read_tables(Store("out"), PLAIN.settings), "entropy")
    found = {line.label: line.runs.entropy.tolist() for line in lines}
    assert found["transformer, width=16"] == [0, 3] and len(found) == 3


def test_a_split_whose_loss_is_the_tests_may_not_choose():
    shutil.copytree(ROOT / "tests/fixtures/first_release/pairs", "out")
    assert len(sgjax.report("out", select_by="id_accuracy")) == 1
    (path,) = Path("out/records").iterdir()
    record = json.loads(path.read_text())
    record["metrics"]["id_loss"] = record["metrics"]["ood_loss"]
    path.write_text(json.dumps(record))
    with pytest.raises(sgjax.UsageError, match="test scores must not choose"):
        sgjax.report("out", select_by="id_accuracy")
