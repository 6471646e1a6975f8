"""Outputs that are decoded and given to a verifier, from a model whose odds are known."""

import flax.linen as nn
import jax.numpy as jnp
import pandas as pd
import pytest

import sgjax

pytestmark = pytest.mark.usefixtures("no_pictures")
FROZEN = {"preset": "smoke", "seeds": 0, "steps": 4, "evaluations": 2, "learning_rate": 1e-12}
START, END = 1, 2


class Coin(nn.Module):
    """Writes heads or tails, three to one, and then ends unless it is `endless`."""

    vocabulary: int
    words: tuple[str, ...]
    endless: bool = False

    @nn.compact
    def __call__(self, source, target):
        never = jnp.full(self.vocabulary, -30.0) + self.param("b", nn.zeros_init(), ())
        toss = never.at[self.words.index("heads")].set(jnp.log(3.0))
        toss = toss.at[self.words.index("tails")].set(0)
        tosses = (target == START) | self.endless
        return jnp.where(tosses[..., None], toss, never.at[END].set(0))


def generate(rng):
    def example(number):
        wanted = "tails" if number % 4 else "heads"
        return {"source": list(str(number)), "target": wanted, "accepts": [wanted]}

    examples = [example(number) for number in range(800)]
    return {"train": examples, "id": examples, "ood": examples}


def accepted(output, example):
    return output in example["accepts"]


def heads(output, example):
    return output == "heads"


def sweep(**flags):
    flags = FROZEN | {"generator": generate, "model": Coin, "out": "out", "quiet": True} | flags
    return sgjax.sweep("pairs", **flags)


def test_a_metric_gets_the_whole_example_at_every_evaluation():
    runs = sweep(metric=accepted, decode_at="evaluations")
    assert (runs.ood_accuracy[0], runs.ood_cut[0]) == (0.25, 0)
    assert pd.read_csv("out/curves.csv").ood_accuracy.tolist() == [0.25, 0.25]


@pytest.mark.slow
def test_sampling_follows_the_odds_the_temperature_and_the_seed():
    flags = {"metric": heads, "decoding": "sample", "temperature": [1, 0.5], "seeds": [0, 1]}
    runs = sweep(**flags).set_index(["temperature", "seed"]).ood_accuracy
    assert runs[1.0].tolist() == pytest.approx([3 / 4] * 2, abs=0.05)
    assert runs[0.5].tolist() == pytest.approx([9 / 10] * 2, abs=0.04)
    assert runs[1.0, 0] != runs[1.0, 1]
    on_a_mesh = sweep(**flags, layout="mesh", out="mesh").set_index(["temperature", "seed"])
    assert on_a_mesh.ood_accuracy.to_dict() == runs.to_dict()


@pytest.mark.slow
def test_outputs_past_the_budget_are_counted_and_warned_of(capsys):
    def three(output, example):
        return output == "heads heads heads"

    runs = sweep(metric=three, max_new_tokens=[3, 5], quiet=False, **{"model.endless": True})
    by_budget = runs.set_index("max_new_tokens")
    assert by_budget.ood_accuracy.to_dict() == {3: 1, 5: 0}
    assert (by_budget.ood_cut == 1).all()
    assert "raise --max_new_tokens" in "".join(capsys.readouterr())


class Echo(nn.Module):
    vocabulary: int

    @nn.compact
    def __call__(self, source, target):
        written = jnp.where(target == START, source[:, :1], END)
        return 20 * nn.one_hot(written, self.vocabulary) + self.param("b", nn.zeros_init(), ())


def test_a_copied_word_is_right_though_no_training_output_has_it():
    def generate(rng):
        train = [("a", "a"), ("a b", "a")]
        return {"train": train, "id": train, "ood": [("b", "b"), ("b a", "b")]}

    runs = sweep(generator=generate, model=Echo)
    assert (runs.ood_accuracy[0], runs.ood_ceiling[0], runs.ood_unwritable[0]) == (1, 1, 1)


def anything(output, target):
    return True


@pytest.mark.slow
@pytest.mark.parametrize("family", ["entropy", "rules", "complexity"])
def test_every_study_of_sequences_takes_a_users_metric(family):
    flags = {"seeds": 0, "steps": 2, "evaluations": 1, "output_metric": anything, "quiet": True}
    flags |= {"entropy": {"entropy": 3}, "rules": {"model": "lstm"}, "complexity": {}}[family]
    runs = sgjax.sweep(family, preset="smoke", **flags)
    assert (runs.ood_accuracy == 1).all()
