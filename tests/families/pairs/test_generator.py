import importlib
import itertools
import random
import shutil
import time
from pathlib import Path

import chex
import numpy as np
import pandas as pd
import pytest

import sgjax
from sgjax.config import grid
from sgjax.config.options import Options
from sgjax.data.examples import lengths
from sgjax.engine import padding
from sgjax.engine.wave import Wave
from sgjax.families import pairs
from sgjax.families.pairs.task import PairsTask
from tests.launch.test_dataset_sweep import MODEL
from tests.planted import planted

SOURCE = """
def generate(rng, longest=3, noise=0, count=200):
    def example(length):
        words = rng.choices("abcdef", k=length)
        return " ".join(words), " ".join(words).upper()

    train = [example(rng.randint(1, longest)) for _ in range(count)]
    far = [example(longest + 3) for _ in range(7)] + [("a", "B")] * 3
    return {"train": train, "ood": {example(longest + 1) for _ in range(30)}, "far": far}
"""
NUMBERS = itertools.count()


@pytest.fixture
def mine(monkeypatch):
    """Writes a user's module, under a name of its own."""
    monkeypatch.syspath_prepend(Path.cwd())

    def write(source=SOURCE, name=None):
        name = name or f"mine_{next(NUMBERS)}"
        Path(f"{name}.py").write_text(source)
        return name

    return write


@pytest.mark.slow
def test_each_seed_learns_its_own_data_and_opens_again(mine, monkeypatch, no_pictures):
    name, seen = mine(SOURCE + MODEL), []
    summarize = Wave.summarize

    def watching(wave):
        wave.wait()
        deadline = time.monotonic() + 60
        while not seen and time.monotonic() < deadline:
            if any(Path("out/tensorboard").rglob("events*")):
                seen.append(
                    (len(pd.read_csv("out/curves.csv")), any(Path("out").glob("records/*")))
                )
            time.sleep(0.01)
        return summarize(wave)

    monkeypatch.setattr(Wave, "summarize", watching)
    flags = {"generator": f"{name}:generate", "model": f"{name}:Lookup", "model.size": 16}
    flags |= {"learning_rate": 0.1, "steps": 96, "evaluations": 3, "augment": "lexical"}
    flags |= {"metric": "token_accuracy", "keep_steps": "0,5", "tensorboard": True}
    runs = sgjax.sweep("pairs", out="out", save_predictions=True, **flags)
    assert seen[0][0] and not seen[0][1], "Curves come before any run has finished."
    assert runs[["id_accuracy", "ood_accuracy", "ood_exact_match"]].eq(1).all(axis=None)
    assert runs.ood_onset.isin([32, 64, 96]).all()
    assert runs.far_accuracy.tolist() == pytest.approx([0.7] * 3)
    assert pd.read_csv("out/summary.csv")["count"].tolist() == [3]

    generate = importlib.import_module(name).generate
    for run in sgjax.load("out"):
        made = generate(random.Random(run.settings.seed))
        read = {
            split: [tuple(map(run.vocabulary.decode, row)) for row in zip(*examples, strict=True)]
            for split, examples in run.data.items()
        }
        assert sorted(read["train"] + read["id"]) == sorted(made["train"])
        saved = pd.read_csv(f"out/predictions/{run.run_id}.csv")
        assert set(read["ood"]) == made["ood"] == set(zip(saved.input, saved.output, strict=True))
    logits, layers = run.apply(*run.data["ood"], intermediates=True)
    target = run.data["ood"].target
    assert (logits.argmax(-1) == target)[target > 0].all()
    assert layers["module/Embed_0"].shape == (*target.shape, 16)
    longer = " ".join("abc" * 9)
    assert run.translate([longer, "b ? a"])[0] == longer.upper()

    first, fifth = (sgjax.load("out", step, seed=2)[0] for step in (0, 5))
    tables = [one.params["module"]["Embed_0"]["embedding"] for one in (first, fifth, run)]
    assert 0 < abs(tables[1] - tables[0]).max() < 0.3 < abs(tables[2] - tables[0]).max()
    with pytest.raises(sgjax.UsageError, match="only at 0, 5, the last"):
        sgjax.load("out", 6)
    monkeypatch.setattr("sgjax.config.user_code._used", {})
    (run,) = sgjax.load("out", seed=2)
    saved = run.data
    with pytest.raises(sgjax.UsageError, match="If you trust that module"):
        run.translate(["a"])
    shutil.rmtree("out/data")  # They are then drawn again, by a generator that must be named.
    with pytest.raises(sgjax.UsageError, match="If you trust that module"):
        sgjax.load("out")[0].data  # noqa: B018
    chex.assert_trees_all_equal(
        sgjax.load("out", seed=2, generator=flags["generator"])[0].data, saved
    )


def test_seeds_and_knobs_share_a_program_and_no_run_follows_its_neighbours(mine):
    flags = {"generator": f"{mine()}:generate", "generator.count": 2000}
    swept = {"generator.longest": "2,8", "generator.noise": "0,0.5", "seeds": "0-5"}
    many = sgjax.plan("pairs", layout="mesh", **flags, **swept)
    assert len(many) == 24 and many.cohort.nunique() == 1
    every = {run.id: run.settings for run in grid.expand(pairs.FAMILY, "quick", flags | swept)}
    (alone,) = grid.expand(pairs.FAMILY, "quick", {**flags, "generator.longest": 8, "seeds": 5})
    assert alone.settings == every[alone.id]


RAGGED = """
def generate(rng, skew=1.0):
    def text():
        return " ".join(rng.choices("abc", k=1 + int(9 * rng.random() ** skew)))

    sizes = {name: rng.randint(1, 90) for name in ("train", "id", "ood")}
    return {name: [(text(), text()) for _ in range(size)] for name, size in sizes.items()}
"""


@pytest.mark.parametrize(("skew", "slots"), [(0.2, 32), (1, 1), (30, 5)])
def test_a_shape_has_room_for_every_example_of_any_seed(mine, skew, slots):
    flags = {"generator": f"{mine(RAGGED)}:generate", "generator.skew": skew, "seeds": "0-39"}
    runs = grid.expand(pairs.FAMILY, "smoke", flags | {"batch_size": slots})
    (cohort,) = padding.cohorts(PairsTask, runs, Options(layout="mesh"))
    for run, shape in itertools.product(runs, (None, cohort.shape)):
        task = PairsTask(run.settings)
        task.padded_shape = shape
        data = task.laid_out()
        corpus = run.settings.examples
        for strata, packing, given in (
            (data.train, data.packings.training, corpus.splits["train"]),
            (data.held_out, data.packings.evaluation, corpus.held_out),
        ):
            own = strata.examples.take(np.s_[:, : strata.own_members])
            for tokens, side, wanted in zip(own, packing[1:], given, strict=True):
                room = np.bincount(side.slot[side.slot >= 0], minlength=len(tokens))
                assert (lengths(tokens) <= room[:, None]).all()
                assert lengths(tokens).sum() == lengths(wanted).sum()


def test_a_knob_can_be_searched(mine, no_pictures):
    def score(settings):
        return np.clip(1 - dict(settings.generator_knobs)["noise"] + settings.seed % 3 / 99, 0, 1)

    flags = {"generator": f"{mine()}:generate", "between": (0.1, 0.9), "within": 0.1}
    found = sgjax.find(planted(score, pairs.FAMILY), "generator.noise", out="out", **flags)
    assert found.value.item() == pytest.approx(0.51, abs=0.05)


@pytest.mark.parametrize(
    ("body", "flags", "message"),
    [
        (
            "return 1 / size",
            {"generator.size": 0},
            r"size=0 at .*line 3: Zero.*\n +return 1 / size",
        ),
        ("return [('a', 'b')]", {}, "returns a list. Return"),
        ("return {'train': PAIRS, 'test': PAIRS}", {}, r"\['train', 'test'\]. Return"),
        ("return {'train': PAIRS, 'ood': [('a', 0.5)]}", {}, r"ood\[0\]: .* real number"),
        ("return {'train': PAIRS, 'ood': []}", {}, "an empty ood"),
        ("return {'train': PAIRS, 'ood': [(str(random.random()), 'a')]}", {}, "each time"),
        ("return {'train': PAIRS, 'ood': PAIRS}", {"generator.sise": 1}, "mean --generator.size"),
        ("pass", {"train": "train.tsv"}, "--train is for files"),
        ("return {'train': PAIRS, 'ood': PAIRS}", {"metric": "id_accuracy"}, "--sweep_metric"),
        ("return {'train': PAIRS, 'ood': PAIRS}", {"metric": "operator:add"}, "Return a boolean"),
    ],
)
def test_mistakes_are_refused(mine, body, flags, message):
    examples = "[(f'{a} {b}', a) for a in 'abcdef' for b in 'abcdef']"
    name = mine(f"import random; PAIRS = {examples}\ndef generate(rng, size=1):\n    {body}\n")
    with pytest.raises(sgjax.UsageError, match=message):
        sgjax.plan("pairs", generator=f"{name}:generate", **flags)
