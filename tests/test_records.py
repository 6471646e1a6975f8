"""Each recorded study's flagfile still names the runs that its results hold."""

import collections
import io
import json
import runpy
import shutil
import string
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from sgjax import UsageError, cli, families
from sgjax.analysis.lines import show_value
from sgjax.commands.design import Design
from sgjax.commands.request import Request
from sgjax.config.settings import columns
from sgjax.families.masking import sentences
from sgjax.families.pairs.generator import Generator
from sgjax.models import hub
from sgjax.search import goal
from sgjax.store import migrations
from tests.helpers import ROOT, reference_file

RECORDS = sorted(path.parent for path in ROOT.glob("experiments/*/*/study.flags"))
NAMES = [f"{record.parent.name}/{record.name}" for record in RECORDS]
MUCH_TO_DRAW = ("task_diversity", "induction_heads", "predictors")


def run_example(monkeypatch, name, *arguments):
    monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(record, marks=pytest.mark.slow) if record.name in MUCH_TO_DRAW else record
        for record in RECORDS
    ],
    ids=NAMES,
)
def test_a_flagfile_gives_its_recorded_runs(record, monkeypatch):
    text = (record / "study.flags").read_text()
    family = families.load("pairs" if "--generator=" in text else record.parent.name)
    results = pd.read_csv(path) if (path := record / "results.csv").exists() else None
    if "hf:" in text:  # Gigabytes of weights, which the record has the digests of.
        pytest.importorskip("safetensors", reason="needs the hf extra")
        digests = results.set_index("model").filter(regex="identity|model_digest").iloc[:, 0]
        monkeypatch.setattr(hub, "digest", digests.to_dict().__getitem__)
    # A stream's first step is enough to name its runs.
    monkeypatch.setattr(Generator, "for_training", lambda self, *budget: self)
    Path("experiments").symlink_to(ROOT / "experiments")
    if "--train=" in text:
        for data in ("scan", "cogs"):
            Path(data).symlink_to(reference_file(f"pairs/{data}"))
    if "--train=cutoffs/" in text:
        files = ("scan/tasks_train_length.txt", "scan/tasks_test_length.txt")
        run_example(monkeypatch, "scan_cutoffs.py", *files)
    flags = cli.SweepLauncher(family, "").parse_flags([f"--flagfile={record}/study.flags"])
    if record.name == "predictors":  # Planning all ten seeds would take minutes.
        flags["seeds"] = 300
        results = results if results is None else results.query("seed == 300")
    if knob := flags.get("find"):  # Its values and seeds are those that the search chose.
        flags = {
            name: value for name, value in flags.items() if name not in (*goal.FLAG_HELP, "model")
        }
        flags["points"] = results[["model", knob, "seed"]]
    if flags.pop("tune", None) and results is not None:  # Each model has its chosen rate.
        del flags["learning_rate"]
        flags["points"] = results[["model", "width", "learning_rate"]].drop_duplicates()
    try:
        runs = Design(Request.parse(family, None, flags.pop("preset", "quick"), flags)).runs
    except UsageError as error:
        if "Hub did not give it" not in str(error):
            raise
        pytest.skip("the Hugging Face Hub is out of reach")
    assert runs
    if results is None:
        return
    in_format_1 = {migrations._id(family.name, family.revision, run) for run in runs}
    if set(results.run_id) != in_format_1:  # A later id changes with each new setting.
        asked = pd.DataFrame(columns(family.settings, vars(run.settings)) for run in runs)
        shared = [name for name in asked if name in results and name != "data_digest"]
        if family.name == "rules":  # Its older records have it cut to the number of words.
            shared.remove("batch_size")
        assert "seed" in shared and len(shared) > 20
        asked, held = (pd.read_csv(io.StringIO(t[shared].to_csv())) for t in (asked, results))
        assert rows_of(asked[shared]) == rows_of(held[shared])


@pytest.fixture
def stand_in_checkpoint(monkeypatch, tmp_path):
    """Answers each download with a tiny Qwen2 without weights. Gives the names asked for."""
    tokenizers = pytest.importorskip("tokenizers", reason="needs the hf extra")
    folder = tmp_path / "checkpoint"
    folder.mkdir()
    config = {
        "model_type": "qwen2",
        "vocab_size": 27,
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "eos_token_id": 0,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    words = {word: index for index, word in enumerate(["?", *string.ascii_uppercase])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    asked = set()

    def download(name, wanted):
        asked.add(name)
        own = shutil.copytree(folder, tmp_path / "hub" / name, dirs_exist_ok=True)
        (own / "model.safetensors").write_text(name)  # A checkpoint is known by its content.
        return own

    monkeypatch.setattr(hub, "_download", download)
    yield asked
    sentences.text.cache_clear()  # It holds the stand-in's tokens under the real name.


# The runs that each flagfile's comment describes, and the checkpoints that they need.
H100 = {
    "entropy": (5 * 7 * 5, set()),  # Models, levels and seeds.
    "rules": (4 * 5, set()),  # Networks and seeds.
    "diversity": (29, set()),  # Pairs.
    "masking": (3 * 2, {"Qwen/Qwen2.5-0.5B-Instruct"}),  # Pairs of societies.
    "complexity": (2, {"Qwen/Qwen1.5-1.8B-Chat", "Qwen/Qwen1.5-7B-Chat"}),
}


@pytest.mark.parametrize("name", sorted({*families.BUILT_IN} - {"pairs"}))
def test_each_study_has_a_flagfile_for_an_h100_that_can_be_planned(name, request):
    count, checkpoints = H100[name]
    asked = request.getfixturevalue("stand_in_checkpoint") if checkpoints else set()
    family = families.load(name)
    given = f"--flagfile={ROOT}/docs/studies/h100/{name}.flags"
    flags = cli.SweepLauncher(family, "").parse_flags([given])
    assert len(sgjax.plan(family, **flags)) == count
    assert asked == checkpoints


def rows_of(table):
    return sorted(table.map(show_value).itertuples(index=False))


def test_manifests_name_the_hardware_and_no_folder_of_ours():
    manifests = [
        json.loads(path.read_text()) for path in ROOT.glob("experiments/*/*/manifest.json")
    ]
    assert manifests
    for command in (command for manifest in manifests for command in manifest["commands"]):
        assert command["hardware"]["device"] and command["versions"]["jax"]
        assert "=/" not in command["command"]


def test_the_split_that_chose_the_cogs_recipe_tests_words_that_it_trains_once(monkeypatch):
    run_example(monkeypatch, "cogs_rare_words.py", reference_file("pairs/cogs/train.tsv"))
    train, held_out = (pd.read_csv(f"rare_words/{name}.csv") for name in ("train", "ood_dev"))
    uses = collections.Counter(word for target in train.target for word in set(target.split()))
    assert all(1 in {uses[word] for word in target.split()} for target in held_out.target)
    assert not held_out.source.isin(train.source).any()
    assert held_out.kind.value_counts()[["noun", "verb"]].min() > 300
