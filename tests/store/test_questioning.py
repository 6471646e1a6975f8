"""What a loaded run of sequences can be asked, and how its intermediates are edited."""

import collections
import itertools
import logging
import math

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest

import sgjax
from tests.helpers import write_pairs

TINY = {"preset": "smoke", "width": 8, "layers": 2, "steps": 30, "evaluations": 1, "quiet": True}
SOURCES, TARGETS = ["a b c", "c a", "b"], ["c b a", "a c", "b"]


def generate(rng):
    def example():
        words = rng.choices("abc", k=rng.randint(1, 3))
        return {"source": words, "target": words[::-1], "first": words[0], "size": len(words)}

    # Each seed has another number of tests.
    sizes = {"train": 60, "id": 9, "ood": rng.randint(33, 40)}
    return {name: [example() for _ in range(size)] for name, size in sizes.items()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Trains each set of flags once, and returns its directory."""
    known = {}

    def directory(**flags):
        if (key := repr(flags)) not in known:
            known[key] = tmp_path_factory.mktemp("sweep")
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("sgjax.analysis.export.figures.save_figure", lambda *_: b"")
                own = TINY | {"seeds": 0, "generator": generate, "out": known[key]} | flags
                sgjax.sweep("pairs", **{n: v for n, v in own.items() if v is not None})
        return known[key]

    return directory


@pytest.fixture
def run(trained):
    return sgjax.load(trained(heads=2, seeds="0-2"), seed=0)[0]


def test_examples_have_their_attributes_and_are_those_of_the_data(run):
    examples = run.examples("ood")
    decoded = [run.vocabulary.decode(row.tolist()) for row in run.data["ood"].source]
    assert [one["source"] for one in examples] == decoded
    for one in examples:
        words = one["source"].split()
        assert (one["first"], one["size"]) == (words[0], len(words))
    with pytest.raises(sgjax.UsageError, match="Choose from: train, id, ood"):
        run.examples("test")


def test_log_prob_gives_the_recorded_loss(run):
    examples = run.examples("id")
    tokens = sum(one["target_length"] + 1 for one in examples)
    assert -run.log_prob(examples).sum() / tokens == pytest.approx(run.metrics["id_loss"], 1e-5)
    sides = ([one[side] for one in examples] for side in ("source", "target"))
    np.testing.assert_allclose(run.log_prob(*sides), run.log_prob(examples), atol=1e-6)
    with pytest.raises(sgjax.UsageError, match="needs a target"):
        run.log_prob(SOURCES)


def test_samples_come_as_often_as_log_prob_says(run):
    samples = run.translate(["a b"] * 2000, temperature=1)
    outputs = [" ".join(words) for n in (1, 2) for words in itertools.product("abc", repeat=n)]
    counts = collections.Counter(samples)
    for output, log_prob in zip(outputs, run.log_prob(["a b"] * 12, outputs), strict=True):
        assert counts[output] / 2000 == pytest.approx(math.exp(log_prob), abs=0.035)
    assert run.translate(["a b"] * 2000, temperature=1) == samples
    assert run.translate(["a b"] * 2000, temperature=1, seed=1) != samples


def test_measuring_compiles_once_for_seeds_with_other_numbers_of_examples(trained, caplog):
    def probe(run):
        edit = {"decoder/layer_0": lambda x: x * run.settings.seed / 4}
        return {"edited": run.log_prob(run.examples(), edit=edit).mean()}

    directory = trained(heads=2, seeds="0-2")
    assert len({len(run.examples()) for run in sgjax.load(directory)}) > 1
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        measured = sgjax.measure(directory, probe, quiet=True)
    assert measured.edited.nunique() == 3
    compiled = [line for line in caplog.messages if line.startswith("Compiling")]
    assert sum("_run" in line for line in compiled) == 2  # To read, and to edit.


def test_edits_see_each_other_in_the_models_order_and_last_for_one_call(run):
    examples = run.examples()
    usual, layers = run.apply(examples, intermediates=True)
    seen = []

    def first_head(weights):
        weights[:, 0] = 0

    late, early = "decoder/layer_1", "encoder/layer_0/attention/weights"
    edit = {late: seen.append, early: first_head}
    logits, edited = run.apply(examples, intermediates=True, edit=edit)
    assert not edited[early][:, 0].any() and not np.allclose(logits, usual, atol=1e-4)
    assert np.array_equal(seen, [edited[late]]) and seen[0].shape == layers[late].shape
    assert len(seen[0]) == len(examples)
    in_jax = run.apply(examples, edit={early: lambda weights: weights.at[:, 0].set(0)})
    assert np.array_equal(in_jax, logits) and np.array_equal(run.apply(examples), usual)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        ({"decoder/layer_9": abs}, "Did you mean"),
        ({"decoder/layer_0": lambda x: x[0]}, "returns the shape"),
        ({"decoder/layer_0": np.zeros(8)}, "takes a function"),
    ],
)
def test_a_mistaken_edit_is_refused(run, edit, complaint):
    with pytest.raises(sgjax.UsageError, match=complaint):
        run.apply(SOURCES, TARGETS, edit=edit)


class Sowing(nn.Module):
    vocabulary: int

    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(self.vocabulary, 8)(tokens).cumsum(1)
        self.sow("intermediates", "sums", x)
        mix = nn.Dense(8, name="mix")
        return nn.Dense(self.vocabulary)(mix(mix(x)))


MODELS = [
    {"model": "decoder_only", "heads": 2, "shared_layers": True, "positions": "rope"},
    {"model": "mamba"},
    {"model": "lstm"},
    {"model": "cnn", "layers": 1},
    {"model": Sowing, "width": None, "layers": None},
]


@pytest.mark.slow
@pytest.mark.parametrize("flags", MODELS, ids=lambda flags: str(flags["model"])[-12:])
def test_every_intermediate_that_can_be_edited_is_what_the_model_goes_on_with(trained, flags):
    (run,) = sgjax.load(trained(**flags))
    usual, layers = run.apply(SOURCES, TARGETS, intermediates=True)
    names = [name for name in layers if "sums" not in name]
    assert np.array_equal(run.apply(SOURCES, TARGETS, edit=dict.fromkeys(names, np.copy)), usual)
    noise = np.random.default_rng(0)
    for name in names:  # All are named each time, so that one program serves.
        if flags["model"] in ("lstm", "cnn") and name.endswith("/1"):
            continue  # A second result of a layer, which the model may not use.
        edit = dict.fromkeys(names, np.copy) | {name: lambda x: x + noise.normal(size=x.shape)}
        assert not np.allclose(run.apply(SOURCES, TARGETS, edit=edit), usual, atol=1e-4), name
    if flags["model"] is Sowing:
        assert {"module/mix", "module/mix/1"} <= layers.keys()
        with pytest.raises(sgjax.UsageError, match="can be read, but not edited"):
            run.apply(SOURCES, TARGETS, edit={"module/sums/0": abs})
    if "shared_layers" in flags:
        assert "decoder/layer_1/attention/heads/key" in layers


def test_the_lens_on_the_last_layer_gives_the_logits(run):
    logits, layers = run.apply(SOURCES, TARGETS, intermediates=True)
    np.testing.assert_allclose(run.unembed(layers["decoder/layer_1"]), logits, atol=1e-5)
    with pytest.raises(sgjax.UsageError, match="8 channels"):
        run.unembed(np.ones(5))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["llama", "t5", "xlstm", "decoder_only_lstm", "rules_transformer"]
)
def test_so_it_does_in_each_kind_of_model(trained, model):
    (run,) = sgjax.load(trained(model=model))
    logits, layers = run.apply(SOURCES[:1], TARGETS[:1], intermediates=True)
    last = [name for name in layers if name.endswith("layer_1") and "encoder" not in name]
    np.testing.assert_allclose(run.unembed(layers[last[0]])[:, -4:], logits, atol=1e-4)


def numbers(rng):
    def example():
        words = rng.choices(range(8), k=3)
        return {"source": words, "target": [-100, *words[:2]]}

    return {name: [example() for _ in range(20)] for name in ("train", "id", "ood")}


@pytest.mark.slow
def test_every_way_to_give_an_example_has_one_probability_or_is_refused(trained):
    (run,) = sgjax.load(trained(generator=numbers, output="tags", layers=1))
    whole = run.log_prob({"source": [3, 4, 5], "target": [-100, 3, 4]})
    assert run.log_prob("3 4 5", "-100 3 4") == whole
    assert run.log_prob([["3", "4", "5"]], [["-100", "3", "4"]]) == whole
    masked = {"source": "3 4 5", "target": "0 0 0", "loss_mask": [0, 1, 1]}
    assert run.log_prob(masked, "7 3 4") == whole
    assert run.translate(run.data["ood"]) == run.translate(run.examples())
    mistakes = {
        "words or token ids": lambda: run.log_prob([[3, 4, 5]], [[5, 4, 3]]),
        "An array may hold": lambda: run.translate(run.data["ood"].source),
        "a tag for each word": lambda: run.log_prob("3 4 5", "3"),
        "0 sources": lambda: run.log_prob([], []),
    }
    for complaint, call in mistakes.items():
        with pytest.raises(sgjax.UsageError, match=complaint):
            call()


@pytest.mark.slow
def test_an_output_in_characters_can_be_scored_as_it_was_written(trained):
    def spelling(rng):
        pairs = [("ab c", "c ba"), ("c a", "a c")]
        return {"train": pairs * 16, "id": pairs, "ood": pairs}

    (run,) = sgjax.load(trained(generator=spelling, characters=True, layers=1, steps=100))
    assert {one["target"] for one in run.examples()} == {"c ba", "a c"}
    assert (written := run.translate("ab c")) == ["c ▁ b a"]
    assert run.log_prob("ab c", written) == run.log_prob("ab c", "c ba")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [{}, {"evaluate_at": "0,10"}], ids=["scored", "chosen"])
def test_no_curve_has_the_scores_of_an_earlier_test_file(flags, no_pictures):
    def curve(out, steps):
        files = {"train": "train.tsv", "dev": "train.tsv", "test": "test.tsv", "seeds": 0}
        own = TINY | files | flags | {"schedule": "constant", "warmup_steps": 2, "steps": steps}
        (run_id,) = sgjax.sweep("pairs", out=out, **own | {"evaluations": 2, "layers": 1}).run_id
        curves = pd.read_csv(f"{out}/curves.csv")
        return curves.ood_loss[curves.run_id == run_id].tolist()

    write_pairs("train.tsv", zip(SOURCES, TARGETS, strict=True))
    write_pairs("test.tsv", [("a b", "b a")])
    curve("out", 20)
    write_pairs("test.tsv", [("c c c", "a a")])
    assert np.isnan(curve("out", 20)).any() == (not flags)
    assert curve("out", 40) == curve("fresh", 40)
