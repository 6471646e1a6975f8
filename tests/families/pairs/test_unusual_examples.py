import json
from pathlib import Path

import pytest

import sgjax
from sgjax.data.pairs import collect
from sgjax.data.readers.columns import Columns
from sgjax.data.readers.pairs import read_pairs
from sgjax.families.pairs.contexts import word_table
from sgjax.families.pairs.indices import split_by
from sgjax.families.pairs.settings import PairsSettings
from sgjax.seq2seq import metrics


def pairs_of(*examples):
    return collect(enumerate(examples), None)


def test_empty_sides_do_not_take_their_neighbours_words():
    pairs = pairs_of(("", "x"), ("a b", ""), ("", "x"), ("b", "y"), ("", ""))
    assert pairs.outside(pairs.target, {"y"}).tolist() == [True, False, True, False, False]
    filled = pairs_of(("a b", "x"), ("b", "y"))
    columns = ["word", "train_uses", "train_contexts", "new_uses"]
    assert word_table(pairs, [pairs])[columns].equals(word_table(filled, [filled])[columns])


@pytest.mark.slow
def test_a_model_learns_the_empty_string_on_both_sides(no_pictures):
    def generate(rng):
        examples = [("", "yes"), ("a", ""), ("a a", "yes")]
        return {"train": examples * 16, "id": examples, "ood": examples[:2]}

    flags = {"seeds": 0, "steps": 64, "learning_rate": 0.02, "dropout": 0, "evaluations": 1}
    runs = sgjax.sweep("pairs", preset="smoke", out="out", generator=generate, **flags)
    assert runs.ood_accuracy[0] == 1
    assert sgjax.predict("out", ["", "a"]).output.tolist() == ["yes", ""]


def test_an_empty_input_has_no_tags():
    def plan(tags):
        def generate(rng):
            examples = [("", tags), ("a b", "A B")]
            return {"train": examples, "id": examples, "ood": examples}

        return sgjax.plan("pairs", preset="smoke", seeds=0, generator=generate, output="tags")

    assert len(plan("")) == 1
    with pytest.raises(sgjax.UsageError, match="'' has 1"):  # No model could write that tag.
        plan("A")


def test_indices_count_rows_though_one_lists_several_answers():
    rows = [["a", ["A A", "B B"]], ["b", ["B A"]], ["c", ["C C", "D D"]]]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("cut.json").write_text('{"train": [1], "test": [2]}')
    cut = split_by(Path("cut.json"), read_pairs(Path("a.jsonl"), Columns()))
    assert [part.texts(part.target) for part in cut.values()] == [["B A"], ["C C", "D D"]]


@pytest.mark.parametrize("typed", ["\xe9", "e\u0301"])
@pytest.mark.parametrize("known", ["\xe9", "e\u0301"])
def test_an_input_gets_its_accents_as_the_vocabulary_has_them(typed, known):
    assert PairsSettings().tokens_of_input(typed, {known}) == [known]
    assert PairsSettings(characters=True).tokens_of_input(typed, {*known}) == [*known]


def test_an_empty_output_has_every_token_of_an_empty_target():
    outputs, targets = ["", "", "a", "a b"], ["", "a", "", "a"]
    assert metrics.scores("token_accuracy", outputs, targets).tolist() == [1, 0, 0, 0.5]
