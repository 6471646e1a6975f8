"""Long rows go through attention in blocks, which changes no result and bounds the memory."""

import math
import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sgjax
from sgjax import UsageError, blocks
from sgjax.data.examples import Tokens
from sgjax.kernels.attention import AttentionMask, attention
from sgjax.kernels.dropout import Mask
from sgjax.models.dropout import DropoutRng
from sgjax.models.tagging import Tagger
from sgjax.seq2seq import weights
from sgjax.seq2seq.architectures import build_model
from sgjax.seq2seq.base import evaluation_slots
from tests.kernels.test_native import natively
from tests.models.test_architectures import (
    SWITCHED,
    VARIANTS,
    built,
    packing_of,
    random_examples,
    task_of,
)
from tests.test_precision import operations

# One of each way to score, and every other model that compares all queries with all keys.
ATTENDING = [
    *("decoder_only+positions=alibi", "decoder_only+positions=randomized", "llama", "t5"),
    *("transformer_relative", SWITCHED["csordas_relative"], "cnn", "gru", "xlstm"),
]


def loss_and_gradient(model):
    batch = packing_of(model).pack(random_examples(0))
    rng = DropoutRng.draw(0.2, jax.random.key(0), by_token=True)

    def loss(params):
        logits = model.task.model.apply({"params": params}, batch.source, batch.target, rng)
        return jnp.where(batch.target.segments[..., None] > 0, jnp.sin(logits), 0).sum()

    traced = jax.jit(jax.value_and_grad(loss)).trace(model.params)
    return traced.lower().compile()(model.params), str(traced.jaxpr)


@pytest.mark.slow
@pytest.mark.parametrize("name", ATTENDING)
def test_blocks_give_the_loss_and_gradient_of_whole_rows(name, monkeypatch):
    with natively():
        whole, program = loss_and_gradient(built(name))
    monkeypatch.setattr(blocks, "_LONGEST_WHOLE", 3)
    monkeypatch.setattr(blocks, "_BLOCK", 5)
    in_blocks, other_program = loss_and_gradient(built(name))
    assert other_program.count("scan[") > program.count("scan[")
    chex.assert_trees_all_close(in_blocks, whole, rtol=2e-3, atol=2e-3)


def largest_array(model, facts, words):
    params = jax.eval_shape(lambda key: weights.initial(model, facts, 0.0, key), jax.random.key(0))

    def loss(params, ids):
        tokens, rng = Tokens.one_per_row(ids), DropoutRng.draw(0.1, jax.random.key(0), True)
        return model.apply({"params": params}, tokens, tokens, rng).sum()

    traced = jax.make_jaxpr(jax.grad(loss))(params, jax.ShapeDtypeStruct((1, words), "int32"))
    return max(math.prod(out.aval.shape) for own in operations(traced.jaxpr) for out in own.outvars)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*VARIANTS, "decoder_only+output=tags"])
def test_the_largest_array_of_a_step_grows_linearly_with_the_length(name):
    name, *switches = name.split("+")
    flags = {flag: value or True for flag, _, value in (s.partition("=") for s in switches)}
    output = flags.pop("output", "sequence")
    task = task_of(name, width=8, layers=1, heads=2, **flags)
    facts = task.data_facts._replace(longest=8192)
    model = build_model(task.settings, facts)
    if output == "tags":
        model = Tagger(model.vocabulary, model.width, model.layers, model, one_label=False)
    assert largest_array(model, facts, 8192) < 2.1 * largest_array(model, facts, 4096)


def test_dropout_by_index_draws_each_block_of_queries_its_own_mask():
    size = 256
    ones = np.ones((1, size), "i4")
    query, value = np.zeros((1, size, 1, size), "f"), np.eye(size, dtype="f")[None, :, None]
    mask = Mask(jnp.uint32(1), jnp.float32(0.5), np.uint32(2))
    kept = attention(query, query, value, AttentionMask(ones, ones), 1, None, mask)[0, :, 0] > 0
    assert len(np.unique(kept, axis=0)) == size
    assert kept.mean() == pytest.approx(0.5, abs=0.01)


def long_file(tmp_path, words, suffix=".tsv"):
    path, gap = tmp_path / f"long{suffix}", "," if suffix == ".csv" else "\t"
    line = " ".join(["a_word_of_twenty_letters"] * words)
    path.write_text(f"input{gap}output\n" + "".join(f"{line}{gap}{n}\n" for n in range(40)))
    return path


@pytest.mark.parametrize("suffix", [".tsv", ".csv"])
def test_a_file_may_have_8192_words_in_a_cell(tmp_path, suffix):
    path = long_file(tmp_path, 8192, suffix)
    assert len(sgjax.plan("pairs", train=path, dev=path, test=path, seeds=0, steps=1)) == 1


def test_seeds_on_both_sides_of_a_round_length_are_scored_in_one_shape():
    settings = types.SimpleNamespace(batch_size=32)
    for length in (512, 1024, 2048, 4096):
        slots = {evaluation_slots(settings, (own, own)) for own in range(length - 8, length + 2)}
        assert len(slots) == 1


def test_randomized_positions_refuse_more_tokens_than_they_have_places(tmp_path):
    path = long_file(tmp_path, 2048)
    with pytest.raises(UsageError, match="has 2,048 positions, and the model would read 2,049"):
        sgjax.sweep("pairs", train=path, dev=path, test=path, positions="randomized", steps=1)
