"""Examples that are more than two strings. tests/random_sweeps/arrays.py checks their scores."""

import json
import math
import random
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import sgjax
from sgjax.data.parsing import Reading, parsed

pytestmark = pytest.mark.usefixtures("no_pictures")
TINY = {"preset": "smoke", "seeds": 0, "width": 16, "layers": 1, "evaluations": 1, "quiet": True}


def generator_of(*examples):
    return lambda rng: {split: list(examples) for split in ("train", "id", "ood")}


def plan(*examples, **flags):
    return sgjax.plan("pairs", preset="smoke", seeds=0, generator=generator_of(*examples), **flags)


@pytest.mark.parametrize(
    "sides",
    [
        ([3, 10], [7]),
        (np.array([3, 10]), np.array([7], np.uint8)),
        (["3", "10"], 7),
        ((np.int64(3), "10"), ["7"]),
        (jnp.array([3, 10]), range(7, 8)),
    ],
)
def test_lists_and_arrays_are_the_words_that_a_string_has(sides):
    assert parsed(sides, Reading()) == parsed(("3 10", "7"), Reading())


def test_a_tag_of_minus_100_is_a_loss_mask():
    tags = Reading(output="tags")
    ignored = parsed(([1, 2, 3], [-100, 5, -100]), tags)
    masked = parsed({"source": [1, 2, 3], "target": [9, 5, 8], "loss_mask": [0, 1, 0]}, tags)
    assert ignored.content == masked.content


def test_tags_that_were_saved_as_floats_keep_their_mask():
    rows = [{"source": [n, 2, 3], "target": [-100.0, 5.0, -100.0]} for n in range(30)]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    source, target = sgjax.read_pairs("a.jsonl").to_numpy().tolist()[0]
    example = parsed((source, target), Reading(output="tags"))
    assert example.arrays["loss_mask"][:3].tolist() == [False, True, False]


PAIR = {"source": "a b", "target": "c"}


@pytest.mark.parametrize(
    ("example", "output", "complaint"),
    [
        (PAIR | {"source_positions": [0, 1]}, "sequence", "Give target_positions too"),
        (PAIR | {"source_positions": [0], "target_positions": [0]}, "sequence", "has 2 tokens"),
        (PAIR | {"source_positions": [0, -1]}, "label", "hold -1"),
        (PAIR | {"source_positions": [0, 0.5]}, "label", "hold 0.5"),
        (PAIR | {"loss_mask": [1, 1]}, "sequence", "has 1 tokens"),
        (PAIR | {"loss_mask": [2]}, "sequence", "0 and 1"),
        (PAIR | {"position_ids": [0, 1]}, "sequence", "source_positions"),
        (([0.5, 1.5], "c"), "label", r"\[length, features\]"),
        (("a", [0.5]), "sequence", "--output=values"),
        (([[0.5], [1, 2]], "c"), "label", "equally long"),
        (([[math.nan]], "c"), "label", "finite"),
        (("a b", [1.0, 2.0, 3.0]), "values", "2 places"),
        (("a", [math.inf]), "values", "infinite"),
        ((["new york"], "c"), "sequence", "not one word"),
        ({"text": "a b"}, "tags", "Leave out --output"),
        ({"input": "a", "output": "b"}, "sequence", '"source" and "target"'),
    ],
)
def test_a_malformed_example_is_refused_with_its_remedy(example, output, complaint):
    with pytest.raises(sgjax.UsageError, match=complaint):
        plan(example, output=output)


WITH_IDS = PAIR | {"source_positions": [0, 0], "target_positions": [0]}


@pytest.mark.parametrize(
    ("examples", "complaint"),
    [
        ([WITH_IDS, PAIR], "position"),
        ([PAIR, {"text": "a b"}], "text"),
        ([([[1.0, 2.0]], "c"), ([[1.0]], "c")], "one width"),
        ([PAIR | {"loss_mask": [0]}], "count"),
    ],
)
def test_examples_that_do_not_fit_each_other_are_refused(examples, complaint):
    with pytest.raises(sgjax.UsageError, match=complaint):
        plan(*examples)


def test_a_language_model_reaches_the_entropy_of_its_texts(capsys):
    def generate(rng):
        def texts(count):  # One free choice of four, in four words and an end.
            return [{"text": [rng.randrange(4)] * 4} for _ in range(count)]

        return {"train": texts(2000), "id": texts(200), "ood": texts(200)}

    flags = TINY | {"steps": 300, "learning_rate": 0.01, "dropout": 0, "quiet": False}
    (row,) = sgjax.sweep("pairs", generator=generate, out="out", **flags).itertuples()
    assert row.ood_loss == pytest.approx(math.log(4) / 5, abs=0.02)
    assert row.ood_perplexity == pytest.approx(math.exp(row.ood_loss), rel=1e-5)
    printed = capsys.readouterr().out
    assert "ood_perplexity" in printed and "ood_accuracy" not in printed
    assert sgjax.load("out")[0].translate([{"text": [2]}]) != [""]


@pytest.mark.slow
def test_places_that_do_not_count_change_no_weight():
    def generator(filler):
        def generate(rng):
            def example():
                words = [rng.randrange(3) for _ in range(3)]
                target = [words[0] / 2, filler, filler]
                return {"source": words, "target": target, "loss_mask": [1, 0, 0]}

            return {name: [example() for _ in range(40)] for name in ("train", "id", "ood")}

        return generate

    flags = TINY | {"steps": 8, "output": "values"}
    first, second = (
        sgjax.sweep("pairs", generator=generator(filler), out=f"out{filler}", **flags)
        for filler in (0.0, 9.0)
    )
    assert first.ood_loss[0] == second.ood_loss[0]


class Knowing(nn.Module):
    """Tags each number with the parity of its sum with its position id, untrained."""

    vocabulary: int
    words: tuple[str, ...]

    @nn.compact
    def __call__(self, tokens, positions):
        numbers = jnp.array([int(word) if word.isdigit() else 0 for word in self.words])
        even, odd = self.words.index("even"), self.words.index("odd")
        tags = jnp.where((numbers[tokens] + positions) % 2, odd, even)
        return 20 * nn.one_hot(tags, self.vocabulary) + self.param("b", nn.zeros_init(), ())


def test_a_users_model_may_ask_for_the_words_and_the_position_ids():
    rng = random.Random(0)

    def example():
        numbers, ids = rng.choices(range(10, 20), k=4), rng.choices(range(7), k=4)
        tags = [("even", "odd")[(n + at) % 2] for n, at in zip(numbers, ids, strict=True)]
        return {"source": numbers, "target": tags, "source_positions": ids}

    generate = generator_of(*(example() for _ in range(30)))
    flags = {"preset": "smoke", "seeds": 0, "steps": 2, "evaluations": 1, "output": "tags"}
    runs = sgjax.sweep("pairs", generator=generate, model=Knowing, quiet=True, **flags)
    assert runs.ood_accuracy[0] == 1


class SortedByIds(nn.Module):
    """Builds its causal mask from the position ids, as a careless port of a paper's code would."""

    vocabulary: int

    @nn.compact
    def __call__(self, tokens, positions):
        reads = (positions[:, None] <= positions[:, :, None]) & (tokens[:, None] != 0)
        return nn.Dense(self.vocabulary)(reads @ nn.Embed(self.vocabulary, 8)(tokens))


class Looking(nn.Module):
    output_features: int

    @nn.compact
    def __call__(self, vectors):
        return nn.Dense(self.output_features)(jnp.pad(vectors[:, 1:], ((0, 0), (0, 1), (0, 0))))


def test_a_model_whose_mask_follows_tied_or_falling_ids_is_refused():
    example = {"source": "a b", "target": "c d e"}
    example |= {"source_positions": [0, 1], "target_positions": [3, 3, 2]}
    with pytest.raises(sgjax.UsageError, match="reads future target tokens"):
        sgjax.sweep("pairs", preset="smoke", generator=generator_of(example), model=SortedByIds)


@pytest.mark.parametrize("model", [Looking, "transformer"])
def test_no_model_may_read_the_vector_that_holds_its_answer(model):
    def example(values):
        return np.column_stack([np.ones(4), np.append(0, values[:-1])]), values

    generate = generator_of(*map(example, np.random.default_rng(0).normal(size=(8, 4))))
    with pytest.raises(sgjax.UsageError, match="next vector holds each answer"):
        sgjax.sweep("pairs", preset="smoke", generator=generate, model=model, output="values")


# Files


def test_lists_in_json_and_parquet_are_read_as_their_items():
    rows = [{"source": [4, 17], "target": [17, 4]}, {"source": [1], "target": [1]}]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pd.DataFrame(rows).to_parquet("a.parquet")
    for name in ("a.jsonl", "a.parquet"):
        assert sgjax.read_pairs(name).to_numpy().tolist() == [["4 17", "17 4"], ["1", "1"]]


@pytest.mark.parametrize("cell", [[4, 17], np.array([4, 17]), ["a", "b"]])
def test_a_printed_list_in_a_cell_is_refused_as_one(cell):
    pd.DataFrame({"source": [cell] * 3, "target": [cell] * 3}).to_csv("a.csv", index=False)
    with pytest.raises(sgjax.UsageError, match="list"):
        sgjax.read_pairs("a.csv")


def test_a_numpy_file_is_refused_as_one():
    np.save("a.npy", np.ones((3, 2), int))
    with pytest.raises(sgjax.UsageError, match=r"NumPy arrays.*--generator"):
        sgjax.read_pairs("a.npy")


def test_a_conll_file_has_an_example_for_each_sentence():
    text = "-DOCSTART- O\n\nEU B-ORG\nrejects O\n\n\n# B-X\nit O\n"
    Path("a.conll").write_text(text)
    wanted = [["EU rejects", "B-ORG O"], ["# it", "B-X O"]]
    assert sgjax.read_pairs("a.conll").to_numpy().tolist() == wanted
    Path("a.tsv").write_text(text.replace(" ", "\t") * 4)
    with pytest.raises(sgjax.UsageError, match=r"\.conll"):
        sgjax.plan("pairs", train="a.tsv", test="a.tsv", header=False, output="tags")


def test_conllu_leaves_out_comments_and_contractions():
    rest = "\t_" * 6
    lines = ["# text = du vin", f"1-2\tdu\t_\t_{rest}", f"1\tde\tde\tADP{rest}"]
    Path("a.conllu").write_text("\n".join([*lines, f"2\tle\tle\tDET{rest}"]))
    with pytest.raises(sgjax.UsageError, match="--source_column=form"):
        sgjax.read_pairs("a.conllu")
    read = sgjax.read_pairs("a.conllu", source_column="form", target_column="upos")
    assert read.to_numpy().tolist() == [["de le", "ADP DET"]]


def test_a_conversation_may_have_sharegpts_keys():
    turns = [{"from": "human", "value": "sort 3 1"}, {"from": "gpt", "value": "1 3"}]
    Path("a.jsonl").write_text(json.dumps({"conversations": turns}))
    assert sgjax.read_pairs("a.jsonl").to_numpy().tolist() == [["sort 3 1", "1 3"]]


def test_a_label_is_one_token_among_characters():
    assert parsed(("xyz", "accept"), Reading(True, "label"))[:2] == ("x y z", ["accept"])
