"""The next-token models: causality, their stepwise forms, their sizes and generation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax.config import grid
from sgjax.data.examples import Examples, Tokens
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.families import rules
from sgjax.families.rules.settings import NETWORKS
from sgjax.families.rules.task import RulesTask
from sgjax.models.decoding import decode, sampling
from sgjax.models.language.mamba import Mamba
from sgjax.prng import hash_bits
from sgjax.seq2seq.architectures import build_model

IDS = np.random.default_rng(0).integers(3, 5, (3, 12))


def wrapped(name, preset="smoke", **flags):
    (run,) = grid.expand(
        rules.FAMILY, preset, {"model": name, "language": "L3", "seeds": 0, **flags}
    )
    return build_model(run.settings, RulesTask.own_facts(run.settings))


def model_of(name, preset="smoke", **flags):
    return wrapped(name, preset, **flags).language_model


def prompted(ids):
    source = np.pad(ids, ((0, 0), (0, 1)), constant_values=EOS)
    return Examples(source, source)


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

    def forced(found, step):  # Shows each step's logits, and feeds the next known token.
        jax.debug.callback(lambda at, found: seen.update({int(at): found}), step, found)
        return jnp.asarray(IDS)[:, (known + step) % 12]

    for known in (5,) if name != "lstm" else (1, 5):
        seen, examples = {}, prompted(IDS[:, :known])
        decode(wrapped(name, layers=2, heads=2), params, examples, 13 - known, forced)
        jax.effects_barrier()
        stepwise = np.stack([seen[step] for step in range(13 - known)], 1)
        np.testing.assert_allclose(stepwise, logits(IDS)[:, known - 1 :], atol=2e-5, rtol=1e-4)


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
    written = decode(wrapped("linear", as_published=True), params, prompted(IDS), 3)
    assert written.tolist() == [[EOS, PAD, PAD]] * 3


@pytest.mark.parametrize("as_published", [False, True])
def test_the_published_transformer_knows_its_row_but_no_position(as_published):
    model = model_of("transformer", as_published=as_published)
    ids = np.array([[3, 4, 4, 3], [4, 4, 3, 3], [3, 4, 4, 3]])
    tokens = Tokens.one_per_row(ids)
    if as_published:
        tokens = tokens._replace(given_positions=np.array([[0], [0], [1]]).repeat(4, 1))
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


def test_the_published_transformers_training_rows_tell_nothing_of_a_words_length():
    flags = {"model": "transformer", "language": "L3", "seeds": 0, "as_published": True}
    task = RulesTask(grid.expand(rules.FAMILY, "smoke", flags)[0].settings)
    data = jax.tree.map(jnp.asarray, task.laid_out())
    keys = jax.random.split(jax.random.key(0), 200)
    batches, _ = jax.vmap(lambda key: task.training_batch(data, jnp.int32(0), key))(keys)
    ids = np.asarray(batches.target_positions)[:, :8]  # [step, word, token]
    assert (ids == ids[..., :1]).all()
    assert all(set(of_word.tolist()) == set(range(8)) for of_word in ids[..., 0].T)


def test_sampling_follows_the_softmax_over_the_vocabulary_at_its_temperature():
    model = wrapped("linear")
    params = jax.tree.map(np.zeros_like, random_parameters(model.language_model))
    chances = np.array([1e-9, 1e-9, 0.2, 0.3, 0.5], "f")
    params["bias"][:] = 2 * np.log(chances)
    choose = sampling(hash_bits(jnp.uint32(0), np.arange(4000)), 2.0)
    examples = prompted(np.full((4000, 1), BOS))
    made = np.asarray(jax.jit(lambda params: decode(model, params, examples, 2, choose))(params))
    np.testing.assert_allclose(np.bincount(made[:, 0]) / 4000, chances, atol=0.03)
    np.testing.assert_array_equal(made[:, 1] == PAD, made[:, 0] == EOS)
    assert np.mean(made[:, 0] == made[:, 1]) == pytest.approx(0.3**2 + 0.5**2, abs=0.03)


@pytest.mark.slow
def test_mamba_is_the_one_in_transformers():
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    model = Mamba(7, 32, 2)
    params = random_parameters(model)
    config = transformers.MambaConfig(vocab_size=7, hidden_size=32, num_hidden_layers=2)
    port = transformers.MambaForCausalLM(config).eval()
    weights = {"embeddings.weight": params["embedding"]["table"]}
    weights["norm_f.weight"] = params["norm"]["scale"]
    for layer in range(2):
        own, at = params[f"layer_{layer}"], f"layers.{layer}.mixer"
        weights |= {
            f"layers.{layer}.norm.weight": params[f"norm_{layer}"]["scale"],
            f"{at}.A_log": own["log_rates"].T,
            f"{at}.D": own["skip"],
            f"{at}.conv1d.weight": own["convolution"]["kernel"].T[:, None],
            f"{at}.conv1d.bias": own["convolution"]["bias"],
            f"{at}.in_proj.weight": own["up"]["kernel"].T,
            f"{at}.x_proj.weight": own["select"]["kernel"].T,
            f"{at}.dt_proj.weight": own["step_size"]["kernel"].T,
            f"{at}.dt_proj.bias": own["step_size"]["bias"],
            f"{at}.out_proj.weight": own["down"]["kernel"].T,
        }
    port.backbone.load_state_dict({name: torch.tensor(own) for name, own in weights.items()})
    expected = port(torch.tensor(IDS)).logits.detach()
    np.testing.assert_allclose(logits_of(model, params)(IDS), expected, atol=1e-4)
    fresh = model.initial(jax.random.key(0))
    assert fresh["embedding"]["table"].std() == pytest.approx(0.02, rel=0.2)
    assert abs(fresh["layer_0"]["down"]["kernel"]).max() == pytest.approx(128**-0.5, rel=0.01)
