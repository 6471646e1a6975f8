"""Scores mean what they say: beside chance, without training's examples, and only if finite."""

import re
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import sgjax
from sgjax.analysis import attributes, overview
from sgjax.analysis.lines import Line, split_lines
from sgjax.config import grid, user_code
from sgjax.data.examples import lengths
from sgjax.engine.task import named_key
from sgjax.families.pairs import FAMILY
from sgjax.families.pairs.task import PairsTask
from sgjax.store.directory import Store
from sgjax.store.tabulate import read_tables
from tests.helpers import write_pairs

pytestmark = pytest.mark.usefixtures("no_pictures")
TINY = {"preset": "smoke", "model": "decoder_only", "width": 8, "seeds": 0, "quiet": True}


def sweep(generate, **flags):
    return sgjax.sweep("pairs", generator=generate, out="out", **TINY | flags).iloc[0]


def scored(attribute):
    tables = read_tables(Store("out"), FAMILY.settings)
    return [attributes.scored(tables, line, attribute) for line in split_lines(tables)]


def mostly_good(rng):
    def examples(length, count):
        texts = (" ".join(rng.choices("pqrs", k=length)) for _ in range(count))
        return [(text, "good" if n % 20 else "bad") for n, text in enumerate(texts)]

    return {"train": examples(9, 400), "ood": examples(10, 20) + examples(11, 40)}


def test_the_commonest_label_holds_nowhere_and_smoothing_keeps_its_loss_ordinary():
    row = sweep(mostly_good, output="label", label_smoothing=0.1)
    assert row.ood_accuracy == pytest.approx(0.95) == row.ood_chance and row.train_loss < 2
    table = attributes.extrapolation(scored("source_length"), 0.5)
    assert (table.holds_to[0], table.trained_to[0]) == ("9.0", "9")
    report = Path("out/report.html").read_text()
    assert "ood_chance" in report and "where a constant answer scores up to 0.9" in report
    assert "chance" in [line.get_label() for line in sgjax.plot("out", "source_length").lines]
    pyplot.close("all")


@pytest.mark.parametrize(
    ("accuracy", "chance", "holds_to"),
    [
        ([0.76, 0.74, 1], [0.5, 0.5, 0.5], "4.0"),
        ([0.5, 0.49, 1], [0, 0, 0], "4.0"),
        ([1, 1, 1], [0.5, 1, 0.5], "6.0"),  # One label at 5 neither shows nor breaks anything.
        ([1, 1, 0.5], [1, 1, 0.5], "3.0"),
    ],
)
def test_holds_to_needs_half_of_the_way_from_chance(accuracy, chance, holds_to):
    columns = {attributes.VALUE: [4, 5, 6], attributes.TESTS: accuracy, attributes.CHANCE: chance}
    runs = pd.DataFrame(columns).assign(run=0, trained_max=3)
    assert attributes.extrapolation([Line("model", runs)], 0.5).holds_to[0] == holds_to


@pytest.mark.slow
def test_training_examples_lift_no_test_line():
    def facts(rng):
        every = [
            {"source": f"p{i} q{j}", "target": f"r{rng.randrange(20)}", "depth": j % 2}
            for i in range(8)
            for j in range(8)
        ]
        rng.shuffle(every)
        return {"train": every[:48], "id": every[:48], "ood": every[40:], "watched": every[:48]}

    row = sweep(facts, output="label", width=32, steps=400, dropout=0)
    assert row.watched_accuracy > 0.9 and row.ood_accuracy > row.ood_accuracy_unseen + 0.2
    ((_, line),) = scored("depth")
    assert line.ood_accuracy.min() <= row.ood_accuracy_unseen <= line.ood_accuracy.max()


@pytest.mark.slow
def test_trained_to_is_as_far_as_a_stopped_curriculum_got():
    def curriculum(rng):
        def pair(rng, length):
            letters = rng.choices("abc", k=length)
            return " ".join(letters), " ".join(rng.choices("xy", k=length))

        return {"train": lambda rng, step: pair(rng, 2 + step // 20), "ood": [pair(rng, 30)]}

    row = sweep(curriculum, output="tags", steps=400, evaluations=40, patience=1)
    assert row.steps_taken < 300
    assert scored("source_length")[0].runs.trained_max.max() == 2 + (row.steps_taken - 1) // 20


def test_trained_to_leaves_out_the_examples_that_a_short_run_never_reached():
    def one_of_each(rng):
        train = [("a " * length, "b") for length in range(1, 61)]
        return {"train": train, "id": train[:1], "ood": [("a " * 70, "b")]}

    flags = {"steps": 3, "evaluations": 1, "batch_size": 4}
    sweep(one_of_each, **flags)
    rows = pd.read_csv("out/by_attribute.csv").query("split == 'train'")
    given = {"generator": one_of_each, "model": "decoder_only", "seeds": 0, **flags}
    strata = PairsTask(grid.expand(FAMILY, "smoke", given)[0].settings).laid_out().train
    strata = jax.tree.map(jnp.asarray, strata)
    batches = [strata.training_batch(named_key(0, "order"), jnp.int32(step)) for step in range(3)]
    seen = sorted(np.ravel([lengths(batch.source) - 1 for batch in batches]))
    assert rows[rows.attribute == "source_length"].value.tolist() == seen and len(seen) == 12


class Overflowing(nn.Module):
    """Its logits are not finite after the longest input, of one repeated word."""

    vocabulary: int

    @nn.compact
    def __call__(self, tokens):
        logits = nn.Embed(self.vocabulary, self.vocabulary)(tokens)
        repeats = (tokens == tokens[:, :1]).cumsum(1) * (tokens != 0)
        return logits + jnp.where(repeats > 30, jnp.nan, 0)[..., None]


@pytest.mark.parametrize(
    "metric", ["exact_match", pytest.param("token_accuracy", marks=pytest.mark.slow)]
)
def test_logits_that_are_not_finite_are_named_and_not_scored(metric, caplog):
    def generate(rng):
        train = [(f"{a} {b}", f"{a} {b}") for a in "abcdef" for b in "abcdef"]
        return {"train": train, "id": train[:9], "ood": [("a " * 32, "a " * 32), ("b", "b")]}

    flags = {"preset": "smoke", "seeds": 0, "output": "tags", "metric": metric, "quiet": True}
    row = sgjax.sweep("pairs", generator=generate, model=Overflowing, out="out", **flags).iloc[0]
    assert row.status == "done" and row.id_accuracy >= 0
    assert row.filter(regex="^ood_(accuracy|loss|exact)").isna().all()
    assert pd.read_csv("out/by_attribute.csv").query("split == 'ood'").accuracy.isna().all()
    assert "not finite on ood" in caplog.text
    assert "not finite on ood" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_token_accuracy_counts_tags():
    def generate(rng):
        train = [(word, word.upper()) for word in "abc"]
        return {"train": train, "id": train, "ood": [("a", "B"), ("a " * 9, "A " * 9)]}

    row = sweep(generate, output="tags", metric="token_accuracy", positions="none", steps=100)
    assert (row.ood_accuracy, row.ood_chance) == pytest.approx((0.9, 0.9))


@pytest.mark.parametrize(
    "flags",
    [
        {"model": "decoder_only", "output": "label", "loss_on": "target,all"},
        {"model": "transformer", "loss_on": "all"},
        {"output": "label", "teacher_forcing": False},
        {"model": "lstm", "positions": "rope"},
        {"model": "lstm,mamba", "heads": 2},
        {"model": "mamba", "dropout": 0.1},
        {"model": "decoder_only", "copy_source": True},
        {"model": "transformer", "kernel_size": 3},
        {"model": "transformer", "pretrained": True},
    ],
)
def test_a_flag_that_no_run_would_obey_is_refused(flags):
    with pytest.raises(sgjax.UsageError, match=f"--{list(flags)[-1]}=.* would do nothing"):
        sgjax.plan("pairs", generator=mostly_good, **flags)


def test_a_flag_may_apply_to_only_some_of_the_models():
    assert len(sgjax.plan("pairs", generator=mostly_good, model="cnn,lstm", kernel_size="3,4")) == 9


def test_planning_refuses_targets_that_are_no_labels_in_the_users_own_words():
    def generate(rng):
        return {**mostly_good(rng), "ood": [("p unheard", "good good")]}

    with pytest.raises(sgjax.UsageError, match="In ood, 'p unheard' has 2"):
        sgjax.plan("pairs", generator=generate, output="label")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "NA", "", "2.5", "n/a"], [1, np.nan, np.nan, 2.5, np.nan]),
        (["1", "01", "10"], ["1", "01", "10"]),
        (["NA", "EU"], ["NA", "EU"]),
    ],
)
def test_a_files_attribute_is_a_number_unless_it_is_a_code_or_a_word(cells, values):
    rows = [("source", "target", "depth"), *((f"w{n}", "x", cell) for n, cell in enumerate(cells))]
    file = write_pairs("test.tsv", rows)
    flags = {"train": file, "dev": file, "test": file, "attribute_columns": "depth"}
    user_code.begin_command()
    corpus = grid.expand(FAMILY, "smoke", flags)[0].settings.examples
    np.testing.assert_equal(corpus.parts["ood"][0].attributes["depth"].tolist(), values)


def test_a_generators_strings_stay_strings_and_each_attribute_has_a_readable_figure():
    def generate(rng):
        def example(n):
            named = {"bits": ("1", "01", "001")[n % 3], "n+1": n % 2, "n-1": n % 5}
            return {"source": f"w{n % 7}", "target": "x", "kind": f"construction {n % 25}", **named}

        return {"train": [("w0", "x")], "id": [("w0", "x")], "ood": list(map(example, range(50)))}

    sweep(generate, steps=1)
    assert scored("bits")[0].runs[attributes.VALUE].tolist() == ["001", "01", "1"]
    tables = read_tables(Store("out"), FAMILY.settings)
    names = {overview.against_attribute(tables, name).figure_name for name in ("n+1", "n-1")}
    assert len(names) == 2 and all(re.fullmatch(r"\w+", name) for name in names)
    figure = overview.against_attribute(tables, "kind").figure
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) == 25 and not any(map(type(boxes[0]).overlaps, boxes, boxes[1:]))


@pytest.mark.slow
def test_an_example_with_several_rows_has_one_category_in_every_table():
    Path("train.tsv").write_text("a\tA\nb\tB\n" * 8)
    Path("test.tsv").write_text("a\tB\tfirst\na\tA\tsecond\n")
    files = {"train": "train.tsv", "dev": "train.tsv", "test": "test.tsv", "category_column": 2}
    flags = {"output": "label", "any_answer": True, "save_predictions": True, **TINY}
    row = sgjax.sweep("pairs", out="out", **files, **flags).iloc[0]
    predictions = pd.read_csv(f"out/predictions/{row.run_id}.csv")
    assert predictions.expected.tolist() == ["A"]
    assert predictions.category.tolist() == ["first"]
    assert pd.read_csv("out/categories.csv").category.tolist() == ["first"]


@pytest.mark.slow
def test_a_value_that_is_a_number_in_one_test_file_and_text_in_another_is_one_value():
    header = "source\ttarget\tdepth\n"
    Path("train.tsv").write_text(header + "a\tA\t1\nb\tB\t1\n" * 8)
    Path("numbers.tsv").write_text(header + "a a\tA\t2\nb b\tB\tNA\n")
    Path("texts.tsv").write_text(header + "a b\tA\t2\nb a\tB\tmany\n")
    files = {"train": "train.tsv", "dev": "train.tsv", "test": ["numbers.tsv", "texts.tsv"]}
    sgjax.sweep("pairs", out="out", attribute_columns="depth", output="label", **files, **TINY)
    rows = pd.read_csv("out/by_attribute.csv").query("split == 'ood' and attribute == 'depth'")
    assert dict(zip(rows.value, rows["count"], strict=True)) == {"2": 2, "many": 1}
