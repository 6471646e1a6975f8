import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import sgjax
from sgjax.data.readers.columns import Columns
from sgjax.data.readers.pairs import read_pairs
from sgjax.families import pairs
from sgjax.families.pairs import figures, files
from sgjax.families.pairs.holdout import held_out
from sgjax.seq2seq import corpus
from tests.helpers import write_pairs
from tests.planted import planted

ROWS = [(f"{a} {b}", f"{b} {a}".upper()) for a in "abcdef" for b in "abcdef"]
sentences = st.lists(st.sampled_from("aaabbcdefgh"), min_size=1, max_size=3).map(" ".join)


def split(rows):
    chosen = held_out(read_pairs(write_pairs("train.tsv", rows), Columns(header=False)))
    return [
        [row for row, held in zip(rows, chosen, strict=True) if held == side] for side in (0, 1)
    ]


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(sentences, sentences), min_size=40, max_size=120))
def test_the_holdout_keeps_repeats_together_and_every_word_in_training(rows):
    kept, held = split(rows)
    assert not {source for source, _ in kept} & {source for source, _ in held}
    for side in range(2):
        words = [{word for row in part for word in row[side].split()} for part in (kept, rows)]
        assert words[0] == words[1]
    assert sorted(held) == sorted(split(rows[::-1])[1])


def test_the_holdout_is_a_twentieth_and_repeats_keep_their_weight():
    kept, held = split([*ROWS, *ROWS, *[("jump", "JUMP")] * 8])
    assert len(held) == 4 and len(set(held)) == 2
    assert kept.count(("jump", "JUMP")) == 8


def ids(train="train.tsv", **flags):
    return set(sgjax.plan("pairs", train=train, **{"test": "test.tsv", **flags}).run_id)


def test_ids_follow_the_examples_and_not_the_path():
    write_pairs("test.tsv", ROWS[:3])
    before = ids(write_pairs("train.tsv", ROWS))
    Path("moved.txt").write_text("".join(f"IN: {s} OUT: {t}\r\n" for s, t in ROWS))
    assert ids("moved.txt", source_column=0) == before
    assert not ids(source_column=1) & before
    assert not ids(dev="test.tsv") & before
    assert not ids(write_pairs("train.tsv", [*ROWS[:-1], ("f f", "F A")])) & before
    write_pairs("train.tsv", ROWS)
    write_pairs("test.tsv", ROWS[1:4])
    assert not ids() & before


def test_several_test_files_are_one_value_and_several_training_files_are_swept():
    for name, rows in {"train.tsv": ROWS, "b.tsv": ROWS[1:], "test.tsv": ROWS[:3]}.items():
        write_pairs(name, rows)
    assert len(ids(test="test.tsv,b.tsv", seeds=0)) == 1
    assert ids(test="test.tsv,b.tsv") == ids(test=[Path("test.tsv"), "b.tsv"])
    assert len(ids("train.tsv,b.tsv", seeds=0)) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train": "trian.tsv"}, "trian.tsv does not exist. Did you mean train.tsv"),
        ({"train": "."}, "not a regular file"),
        ({"test": ""}, "--test is missing"),
        ({"train": "test.tsv"}, "can be held out .* Give --dev"),
        ({"model": "equivariant"}, "Use --model=lstm"),
        ({"select_by": "ood_accuracy"}, "test scores must not choose"),
        ({"select_by": "ood_dev_accuracy"}, "no development metric of every run"),
        ({"select_by": "id_loss", "dev": "./test.tsv"}, "Use one of: train_loss"),
        ({"baseline": "width=7"}, "matches no run. The values of width are: 32"),
    ],
)
def test_mistakes_are_refused(flags, message):
    write_pairs("train.tsv", ROWS)
    write_pairs("test.tsv", [("a", "A"), ("b", "B")])
    with pytest.raises(sgjax.UsageError, match=message):
        ids(**flags)


def test_a_long_outlier_in_a_large_file_is_refused(monkeypatch):
    monkeypatch.setattr(corpus, "MOST_PADDED_TOKENS", 1000)
    write_pairs("test.tsv", ROWS)
    assert ids(write_pairs("train.tsv", ROWS))
    with pytest.raises(sgjax.UsageError, match=r"longest input \(99 words\)"):
        ids(write_pairs("train.tsv", [*ROWS, ("z " * 99, "A")]))


@pytest.mark.parametrize("place", range(3))
def test_the_category_is_neither_input_nor_output_in_any_file(place):
    write_pairs("test.tsv", [(*row[:place], "kind", *row[place:]) for row in ROWS])
    without = ids(write_pairs("train.tsv", ROWS), category_column=place)
    assert ids("test.tsv", category_column=place) == without


@pytest.mark.parametrize("development", [ROWS[30:], ROWS[:29:-1], ROWS[28:32]])
def test_test_examples_may_not_choose_under_another_name(development):
    for name, rows in {"a.tsv": ROWS[:28], "b.tsv": ROWS[30:], "c.tsv": development}.items():
        write_pairs(name, rows)
    flags = {"train": "a.tsv", "test": "b.tsv", "header": False, "select_by": "ood_dev_loss"}
    with pytest.raises(sgjax.UsageError, match="test scores must not choose"):
        sgjax.plan("pairs", ood_dev="c.tsv", **flags)
    assert len(sgjax.plan("pairs", ood_dev=write_pairs("d.tsv", ROWS[28:30]), **flags))


def test_matching_files_are_one_swept_condition():
    for cut in (20, 30):
        write_pairs(f"train_{cut}.tsv", ROWS[:cut])
        write_pairs(f"test_{cut}.tsv", ROWS[cut:])
    flags = {"train": "train_{split}.tsv", "test": "test_{split}.tsv", "header": False}
    apart = [ids(f"train_{cut}.tsv", test=f"test_{cut}.tsv", header=False) for cut in (20, 30)]
    assert ids(split="20,30", **flags) == apart[0] | apart[1]
    with pytest.raises(sgjax.UsageError, match="go together"):
        ids(**flags)

    def scores(settings):
        counts = {"ood_examples": 1, "ood_unseen_word_examples": 0, "id_accuracy": 1}
        return {"ood_accuracy": int(settings.split) / 40 + settings.seed / 99, **counts}

    family = planted(scores, pairs.FAMILY, present=lambda tables: figures.present(tables)[:1])
    sgjax.sweep(family, out="out", split="20,30", **flags)
    assert Path("out/figures/accuracy_vs_split.png").exists()
    assert pd.read_csv("out/summary.csv")["count"].tolist() == [3, 3]


def test_indices_and_parallel_files_give_the_runs_of_plain_files():
    cut = {"trainIdxs": [*range(29, 5, -1)], "devIdxs": [1, 0], "testIdxs": [35, 31]}
    Path("mcd.json").write_text(json.dumps(cut))
    rows = [*ROWS[:35], ("z", "Z")]
    for name, listed in zip(("train", "dev", "test"), cut.values(), strict=True):
        write_pairs(f"{name}.tsv", [rows[index] for index in listed])
    flags = {"header": False, "select_by": "ood_dev_loss"}
    plain = ids(ood_dev="dev.tsv", **flags)
    assert ids(write_pairs("all.tsv", rows), test="", indices="mcd.json", **flags) == plain
    named = pairs.FAMILY.settings(train="all.tsv", indices="mcd.json", header=False).files
    assert "z" not in files.current(named).vocabulary.words
    Path("t.src").write_text("z\nf b\n")
    Path("t.tgt").write_text("Z\nB F\n")
    assert ids(test="t.src,t.tgt", ood_dev="dev.tsv", **flags) == plain
    Path("t.tgt").write_text("Z\nF B\n")
    assert ids(test="t.src", ood_dev="dev.tsv", **flags) != plain
    for name, part in {"u": ROWS[:30], "v": ROWS[30:]}.items():
        for code, side in zip(("en", "de"), zip(*part, strict=True), strict=True):
            Path(f"{name}.{code}").write_text("\n".join(side))
    assert ids("u.en", test="v.de") == ids("u.en", test="v.en") != ids("u.de", test="v.de")
    Path("mcd.json").write_text('{"train": [0], "test": [36]}')
    with pytest.raises(sgjax.UsageError, match="has 36 in 'test', and the data have 36"):
        ids("all.tsv", indices="mcd.json", **flags)


def test_a_lexicon_implies_copying_and_is_nothing_to_a_model_that_cannot_copy():
    write_pairs("train.tsv", [(f"a{n % 9} b{n // 9}", f"A{n % 9} B{n // 9}") for n in range(81)])
    write_pairs("test.tsv", [("b1 a1", "B1 A1")])
    both = ids(copy_lexicon=True, copy_source=True)
    assert ids(copy_lexicon=True) == both != ids(copy_source=True)
    assert set(ids(model="lstm,transformer", copy_lexicon=True)) == {*ids(model="lstm"), *both}
    with pytest.raises(sgjax.UsageError, match="Save the examples as files"):
        sgjax.plan("pairs", generator="examples.modular:generate", copy_lexicon=True)


@pytest.mark.parametrize(
    ("line", "remedy"), [("{0:b}\t{1}\n", "--characters"), ("{1}\tis {0} odd\n", "--source_column")]
)
def test_a_failed_holdout_names_its_cause(line, remedy):
    Path("odd.tsv").write_text("".join(line.format(n, n % 2) for n in range(100)))
    with pytest.raises(sgjax.UsageError, match=f"can be held out .* {remedy}"):
        sgjax.plan("pairs", train="odd.tsv", test="odd.tsv")
