"""The next-token models: causality, their stepwise forms, their sizes and generation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax.config import grid
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import EOS, PAD
from sgjax.families import rules
from sgjax.families.rules.settings import NETWORKS
from sgjax.families.rules.task import build_model
from sgjax.models.language import generation

IDS = np.random.default_rng(0).integers(1, 5, (3, 12))


def model_of(name, preset="smoke", **flags):
    (run,) = grid.expand(
        rules.FAMILY, preset, {"model": name, "language": "L3", "seeds": 0, **flags}
    )
    return build_model(run.settings)


def random_parameters(model):
    """None is left at zero, which would hide a path."""
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(model.initial, jax.random.key(0))
    return jax.tree.map(lambda leaf: random.normal(0, 0.4, leaf.shape).astype("f"), shapes)


def logits_of(model, params):
    return jax.jit(lambda ids: model.apply({"params": params}, Tokens.one_per_row(ids)))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_model_is_causal_and_its_stepwise_form_agrees(name):
    model = model_of(name, layers=2, heads=2)
    params = random_parameters(model)
    logits = logits_of(model, params)
    changed = np.where(np.arange(12) == 6, 7 - np.maximum(IDS, 3), IDS)
    np.testing.assert_allclose(logits(changed)[:, :6], logits(IDS)[:, :6], atol=1e-6)
    assert (abs(logits(changed) - logits(IDS))[:, 6:9].max(-1) > 1e-6).all()

    def forced(found, rows, column):  # Shows each step's logits, and feeds the next known token.
        jax.debug.callback(lambda at, found: seen.update({int(at): found}), column, found)
        return jnp.asarray(IDS)[:, column % 12]

    seen = {}
    jax.jit(lambda: generation.generate(model, params, IDS[:, :5], 8, forced, ends=(9,)))()
    jax.effects_barrier()
    stepwise = np.stack([seen[column] for column in range(5, 13)], 1)
    np.testing.assert_allclose(stepwise, logits(IDS)[:, 4:], atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("linear", 3_303_785),
        ("lstm", 152_951),
        ("transformer", 154_063),
        ("mamba", 102_368 - 3 * 32),  # The authors pad its vocabulary of 5 to 8.
        ("xlstm", 185_000),
    ],
)
def test_the_papers_sizes(name, count):
    shapes = jax.eval_shape(model_of(name, "paper").initial, jax.random.key(0))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == count


def test_the_published_linear_model_sees_its_target_and_decodes_from_a_bias():
    model = model_of("linear", as_published=True)
    params = random_parameters(model)
    logits = logits_of(model, params)
    moved = abs(logits(np.where(np.arange(12) == 6, PAD, IDS)) - logits(IDS)).max((0, 2))
    assert (moved > 0).tolist() == [True] * 7 + [False] * 5
    params["bias"][-1, EOS] = 9
    assert generation.generate(model, params, IDS, 3).tolist() == [[EOS, PAD, PAD]] * 3


@pytest.mark.parametrize("as_published", [False, True])
def test_the_published_transformer_knows_its_row_but_no_position(as_published):
    model = model_of("transformer", as_published=as_published)
    ids = np.array([[3, 4, 4, 3], [4, 4, 3, 3], [3, 4, 4, 3]])
    tokens = Tokens.one_per_row(ids)._replace(segments=np.array([[1], [1], [2]]).repeat(4, 1))
    last = jax.jit(model.apply)({"params": random_parameters(model)}, tokens)[:, -1]
    assert np.allclose(last[0], last[1], atol=1e-5) == as_published
    assert np.allclose(last[0], last[2], atol=1e-5) != as_published


@pytest.mark.parametrize("name", ["transformer", "lstm"])
def test_pytorchs_own_layers_give_the_same_states(name):
    torch = pytest.importorskip("torch")
    model = model_of(name, heads=2)
    params = random_parameters(model)
    own = jax.tree.map(torch.tensor, params)
    if name == "lstm":
        layer, port = own["layer_0"], torch.nn.LSTM(10, 8, batch_first=True)
        weights = [
            layer["input"]["kernel"].T,
            layer["kernel"].T,
            layer["input"]["bias"],
            layer["bias"],
        ]
        port.load_state_dict(dict(zip(port.state_dict(), weights, strict=True)))
        states = port(own["embedding"]["table"][IDS])[0]
    else:
        layer = own["stack"]["layer_0"]
        port = torch.nn.TransformerEncoderLayer(8, 2, 32, 0, layer_norm_eps=6e-3, batch_first=True)
        joint = [layer["attention"][part] for part in ("query", "key", "value")]
        weights = [torch.cat([p["kernel"].T for p in joint]), torch.cat([p["bias"] for p in joint])]
        for dense in (
            layer["attention"]["output"],
            *map(layer["feed_forward"].get, ("value", "output")),
        ):
            weights += [dense["kernel"].T, dense["bias"]]
        for norm in (layer["attention_norm"], layer["feed_forward_norm"]):
            weights += [norm["scale"], norm["bias"]]
        port.load_state_dict(dict(zip(port.state_dict(), weights, strict=True)))
        angles = torch.arange(12)[:, None] * 10_000 ** (-torch.arange(4) / 4)
        waves = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        x = own["stack"]["embedding"]["table"][IDS] * 8**0.5 + waves
        states = port(x, torch.nn.Transformer.generate_square_subsequent_mask(12))
    expected = (states @ own["logits"]["kernel"] + own["logits"]["bias"]).detach()
    np.testing.assert_allclose(logits_of(model, params)(IDS), expected, atol=2e-5)


def test_sampling_follows_the_softmax_over_the_vocabulary():
    model = model_of("linear")
    params = jax.tree.map(np.zeros_like, random_parameters(model))
    chances = np.array([1e-9, 1e-9, 0.2, 0.3, 0.5], "f")
    params["bias"][:] = np.log(chances)
    choose = generation.sampling(jax.random.key(0))
    made = np.asarray(
        jax.jit(lambda: generation.generate(model, params, np.ones((4000, 1), int), 2, choose))()
    )
    np.testing.assert_allclose(np.bincount(made[:, 0]) / 4000, chances, atol=0.03)
    np.testing.assert_array_equal(made[:, 1] == PAD, made[:, 0] == EOS)
    assert np.mean(made[:, 0] == made[:, 1]) == pytest.approx(0.3**2 + 0.5**2, abs=0.03)
