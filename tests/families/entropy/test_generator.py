import dataclasses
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
from sgjax.config.settings import setting
from sgjax.families.entropy import export_data, grammar
from sgjax.families.entropy.scalings import SCALINGS, Scaling
from sgjax.families.entropy.settings import EntropySettings
from sgjax.families.entropy.task import EntropyTask
from tests.families.entropy import oracle
from tests.helpers import reference_file


def lines_of(examples, verbs=8):
    return examples.as_lines(grammar.Language(verbs).vocabulary).splitlines()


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
    every = grammar.Commands(*np.indices((168, 168, 2)).reshape(3, -1))
    lines = lines_of(jax.jit(grammar.Language().render)(every))
    assert len(lines) == 56_448
    assert set(lines) == {f"IN: {c} OUT: {oracle.interpret(c)}" for c in oracle.all_commands()}


def test_vertical_levels_agree_with_the_authors_files():
    names = ["high_degenerate", "high_10", "high_20", "high_uniform"]
    theirs = [authors(f"vertical/{name}") for name in names]
    for ours, train in zip(exported(entropy="0,1,2,3"), theirs, strict=True):
        assert sorted(ours["test"]) == sorted(authors("vertical/test"))
        their_entropy = oracle.entropy(oracle.fillers(train, 1))
        assert ours["entropy_actual"] == pytest.approx(their_entropy, abs=0.02)
        if their_entropy == 0:
            assert sorted(ours["train"] + ours["id"]) == sorted(train)


@pytest.mark.parametrize("verbs", [1, 2])
def test_horizontal_levels_are_the_authors_commands(verbs):
    theirs = authors(f"horizontal/full_{verbs}_7")
    (ours,) = exported(scaling="horizontal", entropy=math.log2(verbs))
    assert sorted(ours["train"] + ours["id"]) == sorted(theirs)
    assert sorted(ours["test"]) == sorted(authors("horizontal/test"))


def condition(**fields):
    """At the largest size there is, up to 50,000, unless one is given."""
    s = EntropySettings(**fields)
    largest = min(50_000, s.design.scaling.largest_train_size(s.entropy))
    return EntropySettings(**{"train_size": largest, **fields}).resolved()


@st.composite
def conditions(draw):
    fields = {
        "scaling": draw(st.sampled_from(SCALINGS)),
        "constituent": draw(st.sampled_from(["verb", "direction", "repetition"])),
        "barred_slot": draw(st.sampled_from(["first", "second"])),
        "num_verbs": draw(st.integers(4, 10)),
        "seed": draw(st.integers(0, 99)),
    }
    fields["held_out_verb"] = draw(st.sampled_from(oracle.VERBS[: fields["num_verbs"]]))
    levels = EntropySettings(**fields).design.scaling.uniform_levels
    exact = fields["scaling"] == "horizontal"
    fields["entropy"] = draw(st.sampled_from(levels) if exact else st.floats(0, levels[-1]))
    return condition(**fields, train_size=draw(st.integers(1, condition(**fields).train_size)))


@pytest.mark.slow
@settings(max_examples=2)
@given(conditions())
@example(condition(entropy=3.0, held_out_verb="look"))
@example(condition(entropy=0.0, train_size=1, held_out_verb="lunge"))
@example(condition(scaling="zipf", entropy=1.0, barred_slot="second"))
@example(condition(scaling="horizontal", entropy=1.58, barred_slot="first", num_verbs=4))
@example(condition(num_verbs=64, entropy=4.0, train_size=6000))
@example(condition(constituent="direction", entropy=0.0))
@example(condition(constituent="repetition", entropy=1.58, train_size=6000))
def test_no_duplicate_and_no_leak_under_any_knob(s):
    task = EntropyTask(s)

    @jax.jit
    def draw(key):
        data = task.data(key)
        training, evaluation = task.packings(data)
        overflow = training.overflow(data.train.examples)
        return task.draw(key), overflow + evaluation.overflow(data.held_out.examples)

    (drawn, facts), overflow = draw(jax.random.key(s.seed))
    train, held_out, test = (lines_of(drawn[name], s.num_verbs) for name in ("train", "id", "ood"))
    barred, free = (0, 1) if s.barred_slot == "first" else (1, 0)
    value, values = {
        "verb": (s.held_out_verb, s.num_verbs),
        "direction": ("around left", 7),
        "repetition": ("thrice", 3),
    }[s.constituent]
    sizes = (s.train_size, 174, 2 * (21 * s.num_verbs) ** 2 // values)
    assert (len(train), len(held_out), len(test)) == sizes
    assert len({*train, *held_out, *test}) == sum(sizes)
    for line in train[:300] + test[::97]:
        (command,) = oracle.commands_of([line])
        assert line == f"IN: {command} OUT: {oracle.interpret(command)}"
    assert value not in oracle.fillers(train + held_out, barred, s.constituent)
    assert set(oracle.fillers(test, barred, s.constituent)) == {value}
    assert abs(sum(" and " in line for line in train) - s.train_size / 2) <= 0.5
    counts = oracle.fillers(train, free, s.constituent)
    assert facts["entropy_actual"] == pytest.approx(oracle.entropy(counts), abs=1e-4)
    assert facts["rare_examples"] == s.train_size - counts[value]
    assert s.train_size < 3000 or oracle.entropy(counts) == pytest.approx(s.entropy, abs=0.02)
    assert overflow == 0


@pytest.mark.parametrize(("name", "values"), [("vertical", 8), ("zipf", 8), ("zipf", 3)])
@given(st.floats(0, 1), st.floats(0, 1))
def test_every_allowed_size_has_enough_commands_and_the_right_entropy(name, values, level, share):
    scaling = Scaling(name, values, 6174)
    entropy = level * math.log2(values)
    total = 174 + max(1, round(share * scaling.largest_train_size(entropy)))
    counts = np.asarray(scaling.counts(entropy, total))
    assert counts.sum() == total
    assert 0 <= counts.min() <= counts.max() <= 6174
    shares = counts[counts > 0] / total
    assert -(shares * np.log2(shares)).sum() == pytest.approx(entropy, abs=0.005 + 20 / total)


def test_zipf_counts_follow_a_power_of_the_rank():
    counts = np.asarray(Scaling("zipf", 8, 10**6).counts(2.0, 10**6))
    exponents = np.log(counts[0] / counts[1:]) / np.log(np.arange(2, 9))
    assert exponents == pytest.approx(exponents[0], rel=1e-3) and exponents[0] > 1


@pytest.mark.parametrize("scaling", SCALINGS)
def test_levels_and_keys_can_be_mapped(scaling):
    draw = functools.partial(EntropySettings(scaling=scaling).design.draw, train_size=500)
    keys = jax.random.split(jax.random.key(0), 2)
    levels = jnp.array([1.0, 2.0])
    together = np.array(jax.jit(jax.vmap(draw))(keys, levels)["train"])
    np.testing.assert_array_equal(together[:, 1], jax.jit(draw)(keys[1], 2.0)["train"])
    assert (together[:, 0] != together[:, 1]).any()


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_every_preset_has_levels_and_a_size_that_exist_under_any_knob(preset):
    knobs = {"scaling": SCALINGS, "num_verbs": "4,8,64", "constituent": "verb,direction,repetition"}
    runs = sgjax.plan("entropy", preset=preset, seeds=0, **knobs)
    tops = runs.groupby(["constituent", "num_verbs"]).entropy.max()
    assert tops.tolist() == [2.81] * 3 + [1.58] * 3 + [2, 3, 6]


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


def test_the_draw_on_the_host_keeps_every_setting_whose_name_ends_in_seed():
    @dataclasses.dataclass(frozen=True)
    class Settings(EntropySettings):
        grammar_seed: int = setting(0, "", traced=True)

    class Task(EntropyTask):
        def draw(self, key):
            return {}, {"grammar": self.settings.grammar_seed, "seed": self.settings.seed}

    assert Task(Settings(grammar_seed=7, seed=3)).draw_alone()[1] == {"grammar": 7, "seed": 3}
