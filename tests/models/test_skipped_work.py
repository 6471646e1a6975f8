"""What a model leaves out changes no result. When its layers are captured, it leaves out none."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax.data.examples import Examples, Tokens
from sgjax.data.packing import padded
from sgjax.data.vocabulary import EOS
from sgjax.kernels.argmax import argmax
from sgjax.models.decoder_only import DecoderOnly
from sgjax.models.dropout import DropoutRng
from sgjax.models.language.transformer import CausalTransformer
from sgjax.models.style import SmallInitStyle
from sgjax.models.tagging import Tagger
from tests.models.test_architectures import built, packing_of, random_examples


def assert_same_for_less_work(model, params, batch):
    rng = DropoutRng.draw(0.2, jax.random.key(0), by_token=True)

    def compiled(capture):
        def loss(params):
            inputs = {"params": params}, batch.source, batch.target, rng
            logits, _ = model.apply(*inputs, capture_intermediates=capture, mutable=["none"])
            counts = (batch.target.segments[..., None] > 0) & (abs(logits) < 1e6)
            return jnp.where(counts, jnp.sin(logits), 0).sum()

        return jax.jit(jax.value_and_grad(loss)).lower(params).compile()

    skipping, full = compiled(False), compiled(True)
    chex.assert_trees_all_close(skipping(params), full(params), rtol=1e-3, atol=1e-3)
    assert skipping.cost_analysis()["flops"] < 0.97 * full.cost_analysis()["flops"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["decoder_only+positions=relative+shared_layers", "rules_transformer+positions=alibi"]
)
def test_a_decoders_last_layer_skips_the_source(name):
    model = built(name)
    batch = packing_of(model).pack(random_examples(0))
    assert_same_for_less_work(model.task.model, model.params, batch)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama", "t5", "decoder_only_lstm"])
def test_a_label_takes_one_column_of_the_last_layer_or_a_table_for_the_first(name):
    inner = built(name)
    model = inner.task.model
    source = np.random.default_rng(0).integers(4, 30, (24, 9))
    source = np.where(np.arange(9) <= np.arange(24)[:, None] % 9, source, 0)
    batch = padded(((9, 2),) * 24).pack(Examples(source, np.tile([5, EOS], (24, 1))))
    tagger = Tagger(model.vocabulary, model.width, model.layers, model, one_label=True)
    assert_same_for_less_work(tagger, inner.params, batch)


def test_a_subclass_with_states_of_its_own_keeps_them():
    class Blind(CausalTransformer):
        def states(self, *given):
            return 0 * super().states(*given)

    model = DecoderOnly(8, 4, 1, Blind(8, 4, 1, 1, SmallInitStyle()))
    tokens = Tokens.one_per_row(np.array([[4, 5]]))
    logits, _ = jax.jit(model.init_with_output)(jax.random.key(0), tokens, tokens)
    assert not logits.any()


def test_an_interceptor_sees_the_last_layer_at_every_column():
    model, shapes = built("decoder_only"), {}

    def note(method, arguments, named, context):
        output = method(*arguments, **named)
        shapes[context.module.name] = (
            jnp.shape(jax.tree.leaves(output)[0]) if output is not None else None
        )
        return output

    tokens = Tokens.one_per_row(np.array([[4, 5, 6]]))
    with nn.intercept_methods(note):
        jax.eval_shape(model.task.model.apply, {"params": model.params}, tokens, tokens)
    assert shapes["layer_0"] == shapes["layer_1"] == (6, 8)


def test_argmax_is_numpys_at_ties_and_where_logits_are_not_finite():
    logits = np.random.default_rng(0).choice([0, 1, 2, -np.inf, np.inf, np.nan], (500, 4))
    np.testing.assert_array_equal(argmax(jnp.asarray(logits)), logits.argmax(-1))
