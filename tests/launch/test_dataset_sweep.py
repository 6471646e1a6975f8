import itertools
import shutil
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from launch import dataset_sweep
from tests.helpers import write_pairs

MODEL = """
import flax.linen as nn
import jax.numpy as jnp

class Lookup(nn.Module):
    vocab_size: int
    size: int = 4

    @nn.compact
    def __call__(self, source, target):
        aligned = jnp.pad(source, ((0, 0), (0, target.shape[1])))[:, : target.shape[1]]
        return nn.Dense(self.vocab_size)(nn.Embed(self.vocab_size, self.size)(aligned))
"""
TRAIN = [(" ".join(w), " ".join(w).upper()) for w in itertools.product("abcd", repeat=3)]
NEAR = [
    ("a b", "A B", "=short"),
    ("a", "B", "=short"),
    ("a c", "A Q", "<b>"),
    ("a d", "A d", "<b>"),
]
FAR = [("a b c d a b c", "A B C D A B C", "long"), ("d d d d d", "D D D D D", "long")]


@pytest.mark.slow
def test_a_users_model_learns_a_users_files(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("lookup.py").write_text(MODEL)
    for name, rows in {"train.tsv": TRAIN, "near.tsv": NEAR, "far.tsv": FAR}.items():
        write_pairs(name, rows)
    write_pairs("longer.tsv", [("c c a b", "C C A B")])
    flags = "--test=near.tsv,far.tsv --ood_dev=longer.tsv --category_column=2 --model=lookup:Lookup"
    flags += " --model.size=16 --learning_rate=1e-9,0.1 --steps=64 --seeds=0 --out=out"
    dataset_sweep.main(["--train=train.tsv", *flags.split(), "--select_by=ood_dev_loss"])
    assert "50% of the examples of ood[near] need a word that no" in capsys.readouterr().out

    run = pd.read_csv("out/results.csv").iloc[1]
    assert run[["model.size", "id_accuracy", "ood_dev_accuracy"]].tolist() == [16, 1, 1]
    assert run[["ood_accuracy", "ood_accuracy[near]", "ood_accuracy[far]"]].tolist() == [
        0.5,
        0.25,
        1,
    ]
    assert pd.read_csv("out/selection.csv").learning_rate.tolist() == [0.1]
    categories, errors = (
        pd.read_csv(f"out/{name}.csv").set_index("run_id").loc[run.run_id].to_numpy().tolist()
        for name in ("categories", "errors")
    )
    assert categories == [["<b>", 2, 0], ["'=short", 2, 0.5], ["long", 2, 1]]
    assert errors == [["a", "B", "A"], ["a c", "A Q", "A C"], ["a d", "A d", "A D"]]
    assert "<b>" not in Path("out/report.html").read_text()
    assert Path("out/figures/accuracy_by_category.png").exists()

    shutil.move("train.tsv", "moved.tsv")
    dataset_sweep.main(["--train=moved.tsv", *flags.split()])
    assert "2 finished, 0 to go" in capsys.readouterr().err
    Path("moved.tsv").unlink()
    outputs = sgjax.predict("out", "d a b", model="lookup:Lookup", learning_rate=0.1).output
    assert outputs.tolist() == ["D A B"]

    # Opening a directory never imports what only its files name.
    Path("lookup.py").write_text("raise SystemExit('imported')")
    monkeypatch.setattr("sgjax.config.user_code._used", {})
    assert len(sgjax.report("out")) == 2
    with pytest.raises(sgjax.UsageError, match="If you trust that module"):
        sgjax.predict("out", "d a b")
    Path("lookup.py").write_text(MODEL.replace("return nn", "return -nn"))
    with pytest.raises(sgjax.UsageError, match="has changed since these runs"):
        sgjax.predict("out", "d a b", model="lookup:Lookup")


@pytest.mark.slow
def test_lexical_swaps_teach_a_word_that_was_seen_only_alone(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    # Each position has its own table, so nothing carries over from one to another.
    by_place = "(aligned + self.vocab_size * jnp.minimum(jnp.arange(target.shape[1]), 2))"
    model = MODEL.replace("(aligned)", by_place).replace("Embed(self", "Embed(3 * self")
    Path("by_place.py").write_text(model)
    write_pairs("train.tsv", [*TRAIN, *((word, word.upper()) for word in "abcde")])
    write_pairs("test.tsv", [("a e b", "A E B"), ("a b e", "A B E"), ("a b c e", "A B C E")])
    flags = {"train": "train.tsv", "test": "test.tsv", "model": "by_place:Lookup", "seeds": 0}
    flags |= {"augment": "lexical,rebalance", "learning_rate": 0.1, "steps": 96, "evaluations": 1}
    swapped, reweighted = sgjax.sweep("pairs", out="out", **flags).itertuples()
    assert (swapped.ood_accuracy, swapped.ood_recreated, swapped.ood_accuracy_not_recreated) == (
        1,
        2,
        1,
    )
    assert reweighted.ood_accuracy < 1 == reweighted.id_accuracy
    assert reweighted.effective_examples < 30
    page = Path("out/report.html").read_text()
    assert "a → A, b → B, c → C, d → D, e → E" in page and "can recreate 2 test inputs" in page


@pytest.mark.slow
def test_copying_through_a_lexicon_translates_words_that_were_seen_once_and_elsewhere():
    def pair(*words):
        return " ".join(words), " ".join(words).upper()

    common, rare = [f"w{n}" for n in range(20)], ["p", "q", "r", "s"]
    train = [pair(*words) for words in itertools.permutations(common, 2)]
    write_pairs("train.tsv", train + [pair(word, "w0") for word in rare])
    write_pairs("test.tsv", [pair(first, word) for first in common[1:] for word in rare])
    flags = {"train": "train.tsv", "test": "test.tsv", "steps": 150, "width": 32, "seeds": 0}
    sgjax.sweep("pairs", out="out", preset="smoke", copy_lexicon=True, dropout=0, **flags)
    assert pd.read_csv("out/results.csv").ood_accuracy[0] > 0.9
    Path("train.tsv").unlink()
    assert sgjax.predict("out", "w3 q").output[0] == "W3 Q"
