"""Streams and attributes, from the generator to the tables."""

import collections
import itertools
import random
import types
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import sgjax
from launch import dataset_sweep
from sgjax import UsageError
from sgjax.arrays import take
from sgjax.config import grid, user_code
from sgjax.data.vocabulary import EOS
from sgjax.engine.feeding import Feeder
from sgjax.families.pairs import FAMILY
from sgjax.families.pairs.task import PairsTask
from tests.helpers import run_with_a_stop, write_pairs

TINY = {"preset": "smoke", "model": "decoder_only_lstm", "width": 8, "batch_size": 8, "seeds": 0}


def example(rng, length, letters="ab"):
    words = rng.choices(letters, k=length)
    return {"source": " ".join(words), "target": words[0], "depth": 10 * length}


def curriculum(rng, odd_step=37):
    def train(rng, step):
        return ("z z z z z z z", "z") if step == odd_step else example(rng, 1 + step // 20)

    return {"train": train, "ood": [example(rng, n) for n in (2, 5, 5, 6) for _ in range(4)]}


def settings_of(generator, **flags):
    user_code.begin_command()
    return grid.expand(FAMILY, "smoke", {"generator": generator, "seeds": 0, **flags})[0].settings


def test_one_example_among_many_decides_the_shapes_the_words_and_the_identity():
    usual, rare = (
        settings_of(curriculum, steps=60, batch_size=200, **{"generator.odd_step": step})
        for step in (-1, 37)
    )
    lengths = [settings.summary.stream_slots for settings in (usual, rare)]
    assert [set(slots) for slots in lengths] == [{(4, 2)}, {(8, 2)}] and len(lengths[0]) == 200
    assert "z" in rare.examples.vocabulary.words and "z" not in usual.examples.vocabulary.words
    assert usual.examples.summary.splits["train"] != rare.examples.summary.splits["train"]
    assert usual.examples.facts["ood_in_train"] == 0.25  # Those of length 2.


def test_each_step_gets_the_examples_that_plain_python_draws_for_it():
    settings = settings_of(curriculum, steps=60, batch_size=3)
    feeder = Feeder({"run": PairsTask(settings).host_batches()}, ["run"])
    fed, decode = feeder.batches(range(25, 45)), settings.examples.vocabulary.decode
    for step in (25, 32, 36, 44):
        rng = random.Random(f"0/{step}")
        wanted = [curriculum(random.Random())["train"](rng, step)["source"] for _ in range(3)]
        assert list(map(decode, fed.source[0, step % 32])) == wanted


def test_a_packed_batch_of_a_stream_holds_every_token_in_less_room():
    def uneven(rng, step):
        return tuple(" ".join(rng.choices("abc", k=rng.randint(1, most))) for most in (30, 9))

    def generate(rng):
        return {"train": uneven, "ood": [("a", "b")]}

    for seed in (0, 7):
        task = PairsTask(settings_of(generate, steps=30, batch_size=16, seeds=seed))
        fed, packing = task.host_batches()(range(30)), task.laid_out().packings.training
        batches = jax.device_get(jax.jit(jax.vmap(packing.pack))(fed))
        decode = task.settings.examples.vocabulary.decode
        for step, (source, target, labels, _) in ((n, take(batches, n)) for n in range(30)):
            rng = random.Random(f"{seed}/{step}")
            found = [
                (decode(source.ids[source.segments == n]), decode(labels[target.segments == n]))
                for n in range(1, 17)
            ]
            assert sorted(found) == sorted(uneven(rng, step) for _ in range(16))
            assert (source.ids == EOS).sum() == (labels == EOS).sum() == 16
        assert np.sum(packing.slot_lengths) < 0.9 * 16 * (31 + 10)


@pytest.mark.parametrize(("share", "is_slow"), [(0.2, False), (0.5, True)])
def test_a_stream_is_slow_once_drawing_takes_a_third_of_the_time(share, is_slow, monkeypatch):
    clock = {"monotonic": 1.0, "thread_time": 0.0}
    readers = {name: lambda name=name: clock[name] for name in clock}
    monkeypatch.setattr("sgjax.engine.feeding.time", types.SimpleNamespace(**readers))

    def draw(steps):
        clock.update(monotonic=101, thread_time=100 * share)
        return np.zeros(len(steps))

    (feeder := Feeder({"run": draw}, ["run"])).batches(range(8))
    assert feeder.is_slow == is_slow


def test_a_stream_that_keeps_a_state_or_changes_later_is_refused():
    def counting(rng):
        count = itertools.count()
        return {"train": lambda rng, step: ("a " * (next(count) % 7), "b"), "ood": [("a", "b")]}

    with pytest.raises(UsageError, match="other examples each time"):
        settings_of(counting)

    length = [2]

    def growing(rng):
        return {"train": lambda rng, step: ("a " * length[0], "b"), "ood": [("a", "b")]}

    draw, length[0] = PairsTask(settings_of(growing)).host_batches(), 9
    with pytest.raises(UsageError, match=r"at step 4: an example is longer.* command again"):
        draw([4])


def test_attributes_of_files_are_numbers_where_they_can_be_and_leave_training_alone():
    rows = [(f"w{n % 5} w{n % 7}", "x", str(n), "odd" * (n % 2) or "1") for n in range(30)]
    write_pairs("train.tsv", [("source", "target"), *(row[:2] for row in rows)])
    write_pairs("test.tsv", [("source", "target", "depth", "kind"), *rows])
    files = {"train": "train.tsv", "test": "test.tsv"}
    plain, read = (
        grid.expand(FAMILY, "smoke", files | more)[0].settings.examples
        for more in ({}, {"attribute_columns": "depth,kind"})
    )
    found = read.parts["ood"][0].attributes
    assert found["depth"].tolist() == [*range(30)] and set(found["kind"]) == {"odd", "1"}
    assert plain.summary.splits == read.summary.splits and plain.digest != read.digest
    with pytest.raises(UsageError, match="--attribute_columns=dept is not among"):
        grid.expand(FAMILY, "smoke", files | {"attribute_columns": "dept"})


@pytest.mark.slow
def test_a_stream_resumes_bitwise_and_is_scored_by_attribute(no_pictures):
    flags = {**TINY, "generator": f"{__name__}:curriculum", "steps": 80, "output": "label"}
    flags["layout"] = "mesh"  # So that a row of padding is fed too.
    rows = []
    sgjax.sweep("pairs", out="whole", on_evaluation=rows.append, save_predictions=True, **flags)
    given = [f"--{name}={value}" for name, value in flags.items()]
    run_with_a_stop(dataset_sweep.main, [*given, "--out=broken"])
    assert Path("whole/curves.csv").read_text() == Path("broken/curves.csv").read_text()
    curves = pd.read_csv("whole/curves.csv")
    pd.testing.assert_frame_equal(pd.DataFrame(rows)[curves.columns], curves, check_dtype=False)

    (path,) = Path("whole/predictions").iterdir()
    marks = collections.defaultdict(list)
    for row in pd.read_csv(path).itertuples():
        marks[10 * len(row.input.split())].append(row.output == row.expected)
    table = pd.read_csv("whole/by_attribute.csv").query("attribute == 'depth'")
    found = table[table.split == "ood"][["value", "count", "accuracy"]].to_numpy().tolist()
    assert found == [[depth, len(own), np.mean(own)] for depth, own in sorted(marks.items())]
    assert table[table.split == "train"].value.tolist() == [10, 20, 30, 40]
    assert "holds_to" in Path("whole/report.html").read_text()
    (run,) = sgjax.load("whole")
    assert run.apply(*run.data["ood"]).shape[:2] == run.data["ood"].target.shape


def test_a_stream_that_draws_from_another_generator_is_refused_however_late():
    def generate(outer):
        def train(rng, step):
            if step == 33:
                rng = outer
            return ("a " * rng.randint(1, 3), "b")

        return {"train": train, "ood": [("a", "b")]}

    with pytest.raises(UsageError, match="own arguments, rng and step"):
        settings_of(generate, steps=500, batch_size=1)


def test_one_example_of_a_stream_with_the_wrong_number_of_tags_is_refused_when_planning():
    def train(rng, step):
        words = rng.randint(3, 5) if step != 301 else 3
        return "a " * words, "b " * (words + (step == 301))

    def generate(rng):
        return {"train": train, "ood": [("a", "b")]}

    with pytest.raises(UsageError, match="In train, 'a a a' has 4"):
        settings_of(generate, steps=2048, batch_size=1, output="tags")
