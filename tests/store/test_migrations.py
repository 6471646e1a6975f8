"""Directories that the releases wrote. The fixtures are never written again.

`format_1` and `first_release` are 83aa06e's, and `second_release` is 8ab5ebb's. test_format_2.py
has the next release's.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import sgjax
from sgjax import families
from sgjax.analysis.crossing import Scale, best_guess
from sgjax.analysis.smoothing import Curve
from sgjax.config.settings import from_record, specs
from sgjax.engine.users_code import all_inputs
from sgjax.families.complexity.settings import ComplexitySettings
from sgjax.families.masking.episodes import running_values
from sgjax.families.masking.world import world
from sgjax.families.pairs.settings import PairsSettings
from sgjax.families.rules.settings import RulesSettings
from sgjax.seq2seq.settings import Seq2SeqSettings
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from tests.helpers import ROOT, snapshot
from tests.planted import planted
from tests.store import checksums
from tests.toy import TOY

SHORT = {"preset": "smoke", "steps": 4, "evaluations": 2}
FILES = {"train": "train.tsv", "test": "test.tsv"}
VISUAL = {"pair": "cyan_cylinder", "model": "tensor_nmn", "width": 8}
# Their smoke preset had the base for a restricted cell.
MASKING = {"arm": "restricted", "pretrain_steps": 4, "pretrain_for": "restricted"}
MADE_WITH = {
    "first_release": {
        "pairs": {**FILES, "width": 8},
        "rules": {},
        "diversity": {**VISUAL, "encoding": "entangled"},
        "complexity": {"width": 8},
        "masking": MASKING,
    },
    "second_release": {
        "entropy": {"entropy": 2, "num_verbs": 4, "width": 8, "precision": "float32,bfloat16"},
        "pairs": {**FILES, "width": 8, "metric": "token_accuracy"},
        "rules": {},
        "diversity": {**VISUAL, "encoder_steps": 2, "image_size": 48},
        "complexity": {"width": 8},
        "masking": MASKING,
    },
}
EVERY = [(release, name) for release, made in MADE_WITH.items() for name in made]


def copied(release):
    shutil.copytree(ROOT / "tests/fixtures" / release, ".", dirs_exist_ok=True)


def assert_reports_as_stored(directory, **family):
    stored = pd.read_csv(f"{directory}/results.csv")
    stored = stored.drop(columns=stored.filter(regex="^reader$|(?<!data|base)_digest$").columns)
    sgjax.report(directory, **family)
    pd.testing.assert_frame_equal(pd.read_csv(f"{directory}/results.csv")[stored.columns], stored)
    return stored


def batch_size_of(name, stored):
    """The rules study once cut it to its number of words."""
    return {"batch_size": int(stored.batch_size.max())} if name == "rules" else {}


@pytest.fixture
def without_the_padding_fix(monkeypatch):
    """That fix makes every stored run on packed examples train again, which hides any mismatch."""
    for settings in (PairsSettings, RulesSettings, ComplexitySettings):
        monkeypatch.setattr(settings, "patch", Seq2SeqSettings.patch)


@pytest.mark.parametrize(("release", "name"), EVERY)
def test_every_family_opens_with_its_ids_and_scores_and_its_runs_count_as_finished(
    release, name, without_the_padding_fix
):
    copied(release)
    stored = assert_reports_as_stored(name)
    then = batch_size_of(name, stored)
    plan = sgjax.plan(name, out=name, seeds=0, **SHORT, **MADE_WITH[release][name], **then)
    assert set(plan.status) == {"done"} and set(plan.run_id) == set(stored.run_id)


def form(fingerprint):
    return {name: type(value) for name, value in fingerprint.items()}


@pytest.fixture
def fresh_record():
    """One with every kind of input that a fixture has."""
    copied("second_release")
    flags = {"model": "old_mine:Lookup", "metric": lambda output, target: 1.0, "seeds": 0}
    untrained = checksums.family()
    sgjax.sweep(untrained, out="files", **flags, **SHORT, **FILES)
    sgjax.sweep(untrained, out="drawn", generator="old_mine:generate", seeds=0, **SHORT)
    (record,) = Store("files").records()
    (drawn,) = Store("drawn").records()
    model = from_record(PairsSettings, record["settings"])
    sgjax.sweep(untrained, out="warm", init_from="pairs", seeds=0, **SHORT, **FILES)
    (warm,) = Store("warm").records()
    record["inputs"] |= drawn["inputs"] | {"init": warm["inputs"]["init"]}
    for family, settings in ((families.load("pairs"), model), (TOY, TOY.settings())):
        code = all_inputs(family)[-1]
        record["inputs"][code.kind] = code.fingerprint(settings) | {"version": 1}
    return record


def test_every_migrated_record_has_the_form_of_a_fresh_one(fresh_record):
    """So no module but the migrations needs to ask which release wrote a record."""
    folders = [path for path in (ROOT / "tests/fixtures").rglob("records") if path.is_dir()]
    kinds = set()
    for record in (record for folder in folders for record in Store(folder.parent).records()):
        record.pop("inferred_origin", None)  # Only the migrations read it.
        assert form(record) == form(fresh_record)
        if record["family"] in families.BUILT_IN:
            assert (
                record["settings"].keys() == specs(families.load(record["family"]).settings).keys()
            )
        for origin in record["origins"]:
            assert origin.keys() | {"search"} == fresh_record["origins"][0].keys()
        for kind, fingerprint in record["inputs"].items():
            assert form(fingerprint) == form(fresh_record["inputs"][kind]), kind
            kinds.add(kind)
    assert kinds >= {"data", "generator", "code", "family", "init"}


def test_unknown_digests_that_a_merge_or_an_amendment_stored_are_migrated_too():
    copied("second_release")
    (wanted,) = Store("generator").records()
    known = {name: wanted["inputs"]["generator"][name] for name in ("name", "sources", "version")}
    inputs = {"generator": known | dict.fromkeys(("scoring", "training", "condition"))}
    (path,) = Path("generator/records").iterdir()
    padded = {"shape": [], "indices_have_dev": False}
    old = {"format": 2, "inputs": inputs, "settings": wanted["settings"] | padded}
    path.write_text(json.dumps(wanted | old))
    assert Store("generator").records() == [wanted]
    Path("generator/amendments.json").write_text(json.dumps({path.stem: {"inputs": inputs}}))
    assert Store("generator").records() == [wanted]


def test_a_merge_pools_old_generated_runs_with_each_other_and_never_with_new_ones():
    copied("second_release")
    shutil.copytree("generator", "other")
    (path,) = Path("other/records").iterdir()
    stored = json.loads(path.read_text())
    stored["settings"]["seed"] = 7
    path.write_text(json.dumps(stored))
    untrained = checksums.family()
    sgjax.sweep(untrained, out="new", generator="old_mine:generate", width=16, seeds=1, **SHORT)
    summary = sgjax.merge("generator", "other", "new", out="all", family=untrained)
    assert dict(zip(summary.generator_version, summary["count"], strict=True)) == {
        "v1": 2,
        "latest": 1,
    }


@pytest.mark.slow
def test_a_directory_in_format_1_opens_reports_and_grows():
    shutil.copytree(ROOT / "tests/fixtures/format_1", "sweep")
    stored = assert_reports_as_stored("sweep")
    records = snapshot("sweep/records")
    error = pd.read_csv("sweep/errors.csv").iloc[0]
    assert sgjax.predict("sweep", error.input).output[0] == error.output
    (run,) = sgjax.load("sweep")
    source, target = run.data["id"]
    logits, layers = run.apply(source, target, intermediates=True)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, target.astype(int))
    assert losses[target > 0].mean() == pytest.approx(stored.id_loss[0], rel=1e-4)
    assert layers["encoder/layer_0"].shape == (*source.shape, 16)

    (index,) = Path("sweep").glob("checkpoints/state/*/wave.json")  # Seed 1, at step 20 of 40.
    (halfway,) = json.loads(index.read_text())["curves"][0]
    halfway["train_loss"] = 123.0  # A run that started again would not have this.
    index.write_text(json.dumps({**json.loads(index.read_text()), "curves": [[halfway]]}))
    grown = sgjax.sweep("entropy", seeds="0-2", preset="smoke", entropy=3, out="sweep")
    assert list(grown.status) == 3 * ["done"]
    assert grown.run_id[0] == stored.run_id[0]
    assert pd.read_csv("sweep/summary.csv")["count"].tolist() == [3]
    assert 123 in set(pd.read_csv("sweep/curves.csv").train_loss)
    assert records.items() <= snapshot("sweep/records").items()


def check_applies(name, run):
    """Its loaded weights give a score that the release stored."""
    if name in ("entropy", "pairs"):
        target = run.data["id"].target
        logits, layers = run.apply(*run.data["id"], intermediates=True)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, target.astype(int))
        found = losses[target > 0].mean()
        metric = "id_loss"
    elif name == "rules":
        rows = run.data.validation.astype(int)
        logits, layers = run.apply(rows[:, :-1], intermediates=True)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, rows[:, 1:])
        found = losses.mean()
        metric = "test_loss"
    elif name == "complexity":
        ((tokens, known),) = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), run.data["id"])
        logits, layers = run.apply(tokens[:, :-1], intermediates=True)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:].astype(int))
        answer = (tokens[:, 1:] > 0) & (np.arange(1, tokens.shape[1]) >= known[:, None])
        found = losses.mean(1, where=answer).mean()
        metric = "id_loss"
    else:
        bank = run.data["id"]
        logits, layers = run.apply(bank, intermediates=True)
        wanted = (
            bank.questions.answer if name == "diversity" else running_values(world(0), bank)[:, -1]
        )
        found = (logits.argmax(-1) == wanted).mean()
        metric = "id_accuracy"
    assert layers and found == pytest.approx(run.metrics[metric], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), EVERY)
def test_every_family_loads_and_grows(release, name, steps_taken, without_the_padding_fix):
    copied(release)
    stored = pd.read_csv(f"{name}/results.csv")
    records = snapshot(f"{name}/records")
    if name == "pairs":
        assert sgjax.predict(name, "a twice").output.tolist() == [" ".join("C" * 9)]
    check_applies(name, sgjax.load(name, precision="float32")[0])
    flags = SHORT | MADE_WITH[release][name] | batch_size_of(name, stored)
    # These name the stored run a second time, so that its base serves again.
    more = {"seeds": 0, "data_seed": "0"} if name in ("masking", "diversity") else {"seeds": "0,1"}
    assert (sgjax.sweep(name, out=name, **flags, **more).status == "done").all()
    grown = pd.read_csv(f"{name}/results.csv")
    assert len(grown) == 2 * len(stored)
    assert steps_taken.count(0) == (stored.model != "solomonoff").sum()
    assert records.items() <= snapshot(f"{name}/records").items()
    assert not grown.filter(regex="version|revision").columns.any()
    if name == "masking":
        assert grown.stream_hash.tolist() == 2 * stored.stream_hash.tolist()


@pytest.mark.slow
def test_an_unfinished_wave_on_pairs_starts_again_since_its_batches_were_others(steps_taken):
    copied("second_release")
    flags = SHORT | MADE_WITH["second_release"]["pairs"] | {"steps": 16, "seeds": 0}
    again = sgjax.sweep("pairs", out="wave", **flags)
    assert steps_taken[0] == 0
    assert again.id_loss.item() == sgjax.sweep("pairs", out="fresh", **flags).id_loss.item()


def test_an_unfinished_search_keeps_its_rounds_and_its_budget(monkeypatch):
    monkeypatch.setattr("sgjax.analysis.smoothing._CONFIDENCE_OF_A_SEARCH", 0.99)  # The release's.
    copied("second_release")
    stored = {path.stem for path in Path("search/records").iterdir()}
    trained = []
    family = planted(lambda s: s.entropy / 3 + (s.seed % 3 - 1) / 10, trained=trained)
    found = sgjax.find(family, "entropy", between=(0, 3), within=0.01, max_runs=14, out="search")
    assert len(stored) == len(trained) == 7
    assert stored < set(pd.read_csv("search/results.csv").run_id)
    runs = pd.read_csv("search/results.csv")
    curve = Curve(*(runs[name].to_numpy() for name in ("entropy", "ood_accuracy", "seed")), True)
    # As the release's own unbroken search had them.
    assert (found.runs[0], best_guess(curve, 0.5, Scale()).value) == (
        14,
        pytest.approx(1.444246, 1e-5),
    )


def test_a_tuning_stays_in_the_report_and_its_trials_count_as_finished():
    copied("second_release")
    trained = []
    family = planted(lambda settings: 0, trained=trained)
    sgjax.report("tuned", family=family)
    assert "Tuned, transformer: learning_rate=0.01." in Path("tuned/report.html").read_text()
    flags = {"entropy": 1, "seeds": 0, "tune": "learning_rate", "learning_rate": [0.001, 0.01]}
    assert sgjax.sweep(family, out="tuned", **flags).learning_rate[0] == 0.01 and not trained


def test_a_value_from_a_grid_of_floats_is_found_under_its_short_form(without_the_padding_fix):
    copied("second_release")
    (path,) = Path("own_model/records").glob("*.json")
    record = json.loads(path.read_text())
    record["settings"]["warmup"] = record["origins"][0]["given"]["warmup"] = 0.1 + 0.2
    path.write_text(json.dumps(record))
    flags = {"out": "own_model", "model": "old_mine:Lookup", "seeds": 0, **SHORT, **FILES}
    assert sgjax.plan("pairs", warmup=0.3, **flags).status[0] == "done"


def test_a_users_model_counts_as_finished_while_its_source_is_the_same(without_the_padding_fix):
    copied("second_release")
    flags = {"out": "own_model", "model": "old_mine:Lookup", "seeds": 0, **SHORT, **FILES}
    assert_reports_as_stored("own_model")
    assert sgjax.plan("pairs", **flags).status[0] == "done"
    assert sgjax.plan("pairs", metric="token_accuracy", **flags).status[0] == "to score"
    assert len(sgjax.predict("own_model", "a twice", model="old_mine:Lookup")) == 1
    Path("old_mine.py").write_text(Path("old_mine.py").read_text().replace("y, 4)", "y, 5)"))
    assert sgjax.plan("pairs", **flags).status[0] == "to do"


@pytest.mark.slow
def test_generated_runs_and_a_users_family_load_but_never_pool_with_new_ones():
    copied("second_release")
    assert_reports_as_stored("generator")
    (run,) = sgjax.load("generator", generator="old_mine:generate")
    check_applies("pairs", run)

    def generate(rng, count=64):
        return {"train": [("a b c", "A B C")] * count, "id": [("a", "A")], "ood": [("b", "B")]}

    generate.__module__ = "old_mine"
    with pytest.raises(sgjax.UsageError, match="The generator has changed"):
        sgjax.load("generator", generator=generate)[0].data  # noqa: B018
    sgjax.sweep("pairs", out="generator", generator="old_mine:generate", width=8, seeds=1, **SHORT)
    assert pd.read_csv("generator/summary.csv")["count"].tolist() == [1, 1]

    assert_reports_as_stored("own_family", family=TOY)
    assert len(sgjax.load("own_family", family=TOY)[0].data) == 64
    sgjax.sweep(TOY, out="own_family", seeds=1)
    assert pd.read_csv("own_family/summary.csv").family_version.tolist() == ["latest", "v1"]


def test_a_fix_to_bfloat16_renews_only_its_runs():
    copied("second_release")
    for path in Path("entropy/records").iterdir():  # As 83aa06e wrote them.
        path.write_text(json.dumps({**json.loads(path.read_text()), "stamps": []}))
    flags = {"out": "entropy", "seeds": 0, **SHORT, **MADE_WITH["second_release"]["entropy"]}
    assert sgjax.plan("entropy", **flags).status.tolist() == ["done", "to do"]
    assert len(sgjax.load("entropy", 2)) == 2
    sgjax.report("entropy")
    assert "1 runs were made before a fix" in Path("entropy/report.html").read_text()
    sgjax.sweep(planted(lambda settings: 0), **flags)
    summary = pd.read_csv("entropy/summary.csv", dtype=str)[["precision", "revision"]]
    assert sorted(summary.itertuples(False, None)) == [
        ("bfloat16", "1.0"),
        ("bfloat16", "1.1"),
        ("float32", "1.0"),
    ]


def test_a_merge_keeps_each_run_on_its_own_frozen_base():
    copied("second_release")
    shutil.copytree("masking", "other")
    (record,) = Store("other").records()
    checkpoints = Checkpoints(Store("other").directory / "checkpoints")
    base = record["notes"]["base"]
    moved = jax.tree.map(lambda leaf: 2 * leaf[None], checkpoints.load_run(base, ""))
    folder = Path("other/checkpoints/weights")
    shutil.rmtree(folder / base["weights"])
    (folder / checkpoints.save_weights(["other"], moved)).rename(folder / base["weights"])
    (path,) = Path("other/records").iterdir()
    stored = json.loads(path.read_text())
    stored["run_id"] = "r" + "1" * 15
    stored["settings"]["seed"] = 1
    path.unlink()
    path.with_stem(stored["run_id"]).write_text(json.dumps(stored))

    def bases(directory):
        store = Store(directory)
        weights = Checkpoints(store.directory / "checkpoints")
        loaded = {
            r["settings"]["seed"]: weights.load_run(r["notes"]["base"], "") for r in store.records()
        }
        return {seed: float(abs(one["embedding"]["table"]).sum()) for seed, one in loaded.items()}

    for _ in range(2):
        assert sgjax.merge("masking", "other", out="both").base_version.tolist() == ["latest", "v1"]
    assert bases("both") == bases("masking") | bases("other")
    assert bases("both")[1] == 2 * bases("both")[0]


def test_weights_of_another_revision_predict_only_when_asked():
    shutil.copytree(ROOT / "tests/fixtures/format_1", "sweep")
    later = dataclasses.replace(families.load("entropy"), revision=2)
    with pytest.raises(sgjax.UsageError, match="name revision=1"):
        sgjax.predict("sweep", "jump", family=later)
    assert len(sgjax.predict("sweep", "jump", family=later, revision=1)) == 1
