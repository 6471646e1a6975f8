import functools
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import sgjax
from sgjax.families.entropy import export_data, grammar, splits
from sgjax.families.entropy.scalings import largest_train_size, verb_counts
from sgjax.families.entropy.settings import EntropySettings
from sgjax.families.entropy.task import EntropyTask
from sgjax.seq2seq.task import Seq2SeqTask
from tests.families.entropy import oracle
from tests.helpers import reference_file


def lines_of(examples):
    return examples.as_lines(grammar.VOCABULARY).splitlines()


def exported(**flags):
    """The lines of each file, and the realised entropy, for each folder."""
    return [
        {
            "entropy_actual": row.entropy_actual,
            **{p.stem: p.read_text().splitlines() for p in Path(row.folder).iterdir()},
        }
        for row in export_data("data", **{"seeds": 0, **flags}).itertuples()
    ]


def authors(name):
    return reference_file(f"entropy/{name}.txt").read_text().splitlines()


def test_an_interpreter_agrees_on_every_command():
    every = grammar.Commands(*np.indices((8, 21, 8, 21, 2)).reshape(5, -1))
    lines = lines_of(jax.jit(grammar.render)(every))
    assert len(lines) == 56_448
    assert set(lines) == {f"IN: {c} OUT: {oracle.interpret(c)}" for c in oracle.all_commands()}


def test_vertical_levels_agree_with_the_authors_files():
    names = ["high_degenerate", "high_10", "high_20", "high_uniform"]
    theirs = [authors(f"vertical/{name}") for name in names]
    for ours, train in zip(exported(entropy="0,1,2,3"), theirs, strict=True):
        assert sorted(ours["test"]) == sorted(authors("vertical/test"))
        their_entropy = oracle.entropy(oracle.verbs_in_slot(train, 1))
        assert ours["entropy_actual"] == pytest.approx(their_entropy, abs=0.02)
        if their_entropy == 0:
            assert sorted(ours["train"] + ours["id"]) == sorted(train)


@pytest.mark.parametrize("verbs", [1, 2])
def test_horizontal_levels_are_the_authors_commands(verbs):
    theirs = authors(f"horizontal/full_{verbs}_7")
    (ours,) = exported(scaling="horizontal", entropy=math.log2(verbs))
    assert sorted(ours["train"] + ours["id"]) == sorted(theirs)
    assert sorted(ours["test"]) == sorted(authors("horizontal/test"))


@st.composite
def conditions(draw):
    scaling = draw(st.sampled_from(["vertical", "horizontal"]))
    levels = st.integers(1, 8).map(lambda verbs: round(math.log2(verbs), 2))
    entropy = draw(st.floats(0, 3) if scaling == "vertical" else levels)
    largest = largest_train_size(scaling, entropy)
    size = draw(st.integers(1, largest) | st.just(largest))
    return scaling, entropy, size, draw(st.sampled_from(oracle.VERBS)), draw(st.integers(0, 99))


@settings(max_examples=10)
@given(conditions())
@example(("vertical", 3.0, 49_218, "look", 0))
@example(("vertical", 0.0, 1, "lunge", 0))
def test_no_duplicate_and_no_leak_at_any_level_size_or_verb(condition):
    scaling, entropy, size, verb, seed = condition
    task = EntropyTask(
        EntropySettings(scaling=scaling, entropy=entropy, train_size=size, held_out_verb=verb)
    )

    @jax.jit
    def draw(key):
        data = task.data(key)
        return task.draw(key), Seq2SeqTask.inspect(task, None, data)["overflow"]

    (drawn, facts), overflow = draw(jax.random.key(seed))
    train, held_out, test = (lines_of(drawn[name]) for name in ("train", "id", "ood"))
    barred, free = (0, 1) if scaling == "vertical" else (1, 0)
    assert (len(train), len(held_out), len(test)) == (size, 174, 7056)
    assert len({*train, *held_out, *test}) == size + 174 + 7056
    assert verb not in oracle.verbs_in_slot(train + held_out, barred)
    assert set(oracle.verbs_in_slot(test, barred)) == {verb}
    assert abs(sum(" and " in line for line in train) - size / 2) <= 0.5
    realised = oracle.entropy(oracle.verbs_in_slot(train, free))
    assert facts["entropy_actual"] == pytest.approx(realised, abs=1e-4)
    assert size < 3000 or realised == pytest.approx(entropy, abs=0.02)
    assert overflow == 0


@given(st.floats(0, 3), st.floats(0, 1))
def test_every_allowed_size_has_enough_distinct_commands_and_the_right_entropy(entropy, share):
    total = 174 + max(1, round(share * largest_train_size("vertical", entropy)))
    counts = np.asarray(verb_counts("vertical", entropy, total))
    assert counts.sum() == total
    assert 0 <= counts.min() <= counts.max() <= 6174
    shares = counts[counts > 0] / total
    assert -(shares * np.log2(shares)).sum() == pytest.approx(entropy, abs=20 / total)


@pytest.mark.parametrize("scaling", ["vertical", "horizontal"])
def test_levels_and_keys_can_be_mapped(scaling):
    draw = functools.partial(splits.draw, scaling=scaling, train_size=500, held_out_verb="run")
    keys, levels = jax.random.split(jax.random.key(0), 2), jnp.array([1.0, 2.0])
    together = np.array(jax.jit(jax.vmap(draw))(keys, levels)["train"])
    np.testing.assert_array_equal(together[:, 1], jax.jit(draw)(keys[1], 2.0)["train"])
    assert (together[:, 0] != together[:, 1]).any()


def test_an_impossible_size_names_the_largest_possible():
    with pytest.raises(sgjax.UsageError, match=r"largest size there is 6000\."):
        sgjax.plan("entropy", train_size=6001)
    with pytest.raises(sgjax.UsageError, match=r"largest size there is 12174\."):
        sgjax.plan("entropy", scaling="horizontal", entropy=1, train_size=20_000)


def test_export_writes_a_folder_per_data_condition_and_overwrites_nothing_else():
    first, second = exported(entropy=1, seeds="0,1", learning_rate="1e-3,1e-2", width="16,32")
    assert first["train"] != second["train"]
    assert exported(entropy=1, seeds=7, data_seed=1) == [second]
    edited = next(Path("data").glob("*seed0/train.txt"))
    edited.write_text("my own work")
    with pytest.raises(sgjax.UsageError, match="holds other data"):
        exported(entropy=1)
    assert edited.read_text() == "my own work"
