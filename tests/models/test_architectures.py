"""What must hold of every value of --model."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import partial_eval

from sgjax.config import grid
from sgjax.data.examples import Examples, Tokens
from sgjax.data.packing import in_rows, padded
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.families.entropy import FAMILY, grammar
from sgjax.families.entropy.task import EntropyTask
from sgjax.models.attention import View, _by_sinusoid_offset
from sgjax.models.decoding import decode, greedy
from sgjax.models.dropout import DropoutRng
from sgjax.models.layers import sinusoids
from sgjax.models.positions import relative_rows, rotate
from sgjax.models.style import SmallInitStyle
from sgjax.models.transformer import Memory, Pointer
from sgjax.seq2seq import weights
from sgjax.seq2seq.architectures import MODELS, POSITIONS, build_model
from sgjax.seq2seq.leaks import find_leaks

SWITCHED = {"csordas_relative": "csordas_relative+shared_layers+copy_source"}
VARIANTS = [SWITCHED.get(name, name) for name in MODELS]
VARIANTS += [f"transformer+positions={name}" for name in ("alibi", "randomized")]
VARIANTS += [f"decoder_only+positions={name}" for name in POSITIONS if name != "sinusoid"]
ROOMS = ((7, 12), (5, 6), (4, 5), (6, 9))
LENGTHS = ((7, 12), (3, 6), (4, 2), (5, 7))  # The first fills its room, so it touches the second.
PACKING = in_rows(ROOMS, [[0, 1], [3, 2]])


def task_of(model, preset="smoke", **flags):
    return EntropyTask(grid.expand(FAMILY, preset, {"model": model, **flags})[0].settings)


def random_examples(seed):
    draw = np.random.default_rng(seed)
    sides = (
        np.where(np.arange(12) < sizes[:, None], draw.integers(4, 30, (4, 12)), 0)
        for sizes in np.array(LENGTHS).T
    )
    return Examples(*sides)


@functools.cache
def built(name):
    name, *switches = name.split("+")
    flags = {flag: value or True for flag, _, value in (s.partition("=") for s in switches)}
    task = task_of(name, width=8, layers=2, heads=2, **flags)
    draw = np.random.default_rng(0)  # Lively weights everywhere, so that any leak would show.
    params = jax.tree.map(
        lambda leaf: jnp.asarray(0.3 * draw.normal(size=leaf.shape), jnp.float32),
        jax.eval_shape(task.init, jax.random.key(0)),
    )

    # The output bias keeps greedy decoding from ending at once.
    params = jax.tree.map(lambda p: p.at[:4].add(-5) if p.shape == (30,) else p, params)
    params = jax.tree.map(lambda p: p.at[:, :4].set(0) if p.shape == (8, 30) else p, params)

    @jax.jit
    def apply(params, source, target):
        with jax.default_matmul_precision("highest"):
            return task.model.apply({"params": params}, source, target)

    def logits_by_example(examples, packing):
        batch = packing.pack(examples)
        logits = np.asarray(apply(params, batch.source, batch.target))
        return [
            logits[batch.target.segments == slot + 1] for slot in range(len(packing.slot_lengths))
        ]

    return types.SimpleNamespace(task=task, params=params, apply=apply, logits=logits_by_example)


def packing_of(model):
    return PACKING if model.task.model.packs else padded(ROOMS)


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_nothing_leaks_and_cached_decoding_equals_the_full_pass(name):
    model, examples, other = built(name), random_examples(0), random_examples(1)
    packing = packing_of(model)
    together = model.logits(examples, packing)

    # Padding and neighbours: each example gives the same logits packed, padded and unpadded.
    plain = model.logits(examples, padded(((12, 12),) * 4))
    for packed_logits, padded_logits in zip(together, plain, strict=True):
        np.testing.assert_allclose(packed_logits, padded_logits, atol=1e-4)
    (alone,) = model.logits(examples.take(np.array([1])), padded(LENGTHS[1:2]))
    np.testing.assert_allclose(alone, together[1], atol=1e-4)

    # The future: label 4 is the input at position 5, and may change nothing before that.
    later = examples._replace(target=np.where(np.arange(12) >= 4, other.target, examples.target))
    changed = model.logits(later, packing)[0]
    np.testing.assert_allclose(changed[:5], together[0][:5], atol=1e-5)
    assert np.abs(changed[5] - together[0][5]).max() > 1e-3
    reworded = model.logits(examples._replace(source=other.source), packing)[0]
    assert np.abs(reworded[0] - together[0][0]).max() > 1e-4, "The source is not read."

    # The cache: feed the decoded tokens back through one full pass.
    def watched(logits, step):
        jax.debug.callback(
            lambda at, found: stepwise[:, int(at)].__iadd__(np.asarray(found)), step, logits
        )
        return greedy(logits, step)

    stepwise = np.zeros((4, 12, 30))
    decoder = jax.jit(lambda params: decode(model.task.model, params, examples, 12, watched))
    with jax.default_matmul_precision("highest"):
        tokens = np.asarray(decoder(model.params))
    jax.effects_barrier()
    inputs = np.hstack([np.full((4, 1), BOS), tokens[:, :-1]])
    full = model.apply(model.params, *map(Tokens.one_per_row, (examples.source, inputs)))
    read = (inputs != PAD) & (inputs != EOS)
    assert read.sum() > 24, "Decoding ended too early to show anything."
    np.testing.assert_allclose(stepwise[read], np.asarray(full)[read], atol=1e-4)


WITH_POSITION_IDS = [
    *(f"decoder_only+positions={name}" for name in POSITIONS if name != "none"),
    *("transformer+positions=randomized", "transformer_relative", "transformer_rope"),
    *(SWITCHED["csordas_relative"], "t5", "cnn"),
]


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_POSITION_IDS)
def test_position_ids_that_tie_and_fall_reach_the_scheme_and_never_the_mask(name):
    model, examples = built(name), random_examples(0)
    facts = model.task.data_facts._replace(has_position_ids=True, longest=40)
    network = build_model(model.task.settings, facts)
    assert find_leaks(network, facts, 7, 12) == []

    params = weights.initial(network, facts, 0.0, jax.random.key(0))
    falling = np.broadcast_to(np.arange(12)[::-1] // 2, (4, 12))
    given = examples._replace(source_positions=falling + 3, target_positions=falling)

    @jax.jit
    def logits(examples):
        batch = padded(((12, 12),) * 4).pack(examples)
        return network.apply({"params": params}, batch.source, batch.target)[0]

    assert np.abs(logits(given) - logits(examples)).max() > 1e-4
    if "randomized" not in name:  # Ids that count are no ids at all.
        counting = np.broadcast_to(np.arange(12), (4, 12))
        start = np.array(LENGTHS)[:, :1] if name.startswith("decoder_only") else 0
        same = Examples(*examples, counting, counting + start)
        np.testing.assert_allclose(logits(same), logits(examples), atol=1e-4)

    # The cache: decoding takes the same ids as the full pass.
    def forced(found, step):
        jax.debug.callback(lambda at, found: stepwise.update({int(at): found[0]}), step, found)
        return jnp.asarray(examples.target)[:, step]

    stepwise = {}
    jax.jit(lambda: decode(network, params, given, 12, forced))()
    jax.effects_barrier()
    np.testing.assert_allclose([stepwise[at] for at in range(12)], logits(given), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_every_parameter_reaches_the_training_loss(name):
    model = built(name)
    batch = packing_of(model).pack(random_examples(0))

    def loss(params, noise):
        return model.task.model.apply({"params": params}, batch.source, batch.target, noise).sum()

    assert unused_parameters(loss, model.params, DropoutRng(jnp.float32(0.1), jnp.uint32(0))) == []


def unused_parameters(function, params, *others):
    program = jax.make_jaxpr(function)(params, *others).jaxpr
    _, used = partial_eval.dce_jaxpr(program, [True])
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params)]
    return [path for path, is_used in zip(paths, used, strict=False) if not is_used]


def test_a_parameter_that_feeds_only_dead_code_does_not_count_as_used():
    def loss(params):
        return jax.jit(lambda p: (2 * p["live"], 2 * p["dead"]))(params)[0]

    assert unused_parameters(loss, {"live": 1.0, "dead": 1.0}) == ["['dead']"]


@pytest.mark.parametrize(("name", "count"), [("transformer", 1_796_894), ("cnn", 298_078)])
def test_the_authors_parameter_counts(name, count):
    params = jax.eval_shape(task_of(name, "paper").init, jax.random.key(0))
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == count


@pytest.mark.parametrize(("name", "equivariant"), [("equivariant", True), ("lstm", False)])
def test_rotating_the_verbs_rotates_only_the_equivariant_models_logits(name, equivariant):
    words = grammar.Language().vocabulary.words
    successor = dict(zip(grammar.VERBS, np.roll(grammar.VERBS, 3), strict=True))
    successor |= {verb.upper(): after.upper() for verb, after in successor.items()}
    turn = np.array([words.index(successor.get(word, word)) for word in words])
    examples = random_examples(0)
    before = np.concatenate(built(name).logits(examples, PACKING))
    after = np.concatenate(
        built(name).logits(Examples(*(turn[side] for side in examples)), PACKING)
    )
    assert np.abs(after - before).max() > 1e-2
    assert np.allclose(after[:, turn], before, atol=1e-4) == equivariant


@pytest.mark.parametrize("as_published", [False, True])
def test_only_real_rope_depends_on_offsets_alone(as_published):
    query, key = jax.random.normal(jax.random.key(0), (2, 1, 6, 1, 64))

    def scores(shift):
        positions = jnp.arange(6)[None] + shift
        turned = (
            np.asarray(
                rotate(x, positions, SmallInitStyle().frequencies(x.shape[-1]), as_published)
            )
            for x in (query, key)
        )
        return np.einsum("rqhd,rkhd->qk", *turned)

    assert np.allclose(scores(0), scores(17), atol=1e-3) != as_published
    assert not np.allclose(scores(0), np.einsum("rqhd,rkhd->qk", query, key), atol=0.1)


def test_relative_offsets_are_exact_for_sources_and_clipped_for_targets():
    offsets = jnp.array([-48, -3, -2, -1, 0, 1, 2, 3, 9])
    assert relative_rows(offsets, 7).tolist() == [0, 0, 1, 2, 3, 4, 5, 6, 6]
    assert (relative_rows(offsets[1:], 127) - 63).tolist() == offsets[1:].tolist()


def test_a_setting_that_does_not_apply_repeats_no_run():
    flags = {"model": "transformer,cnn,gru", "heads": "1,2", "kernel_size": "3,5,7", "seeds": 0}
    models = [run.settings.model for run in grid.expand(FAMILY, "quick", {**flags, "entropy": 1})]
    assert models == 2 * ["transformer"] + 3 * ["cnn"] + ["gru"]


def test_transformer_xl_scores_are_each_querys_product_with_its_offsets_sinusoid():
    query = np.random.default_rng(0).normal(size=(2, 5, 3, 4)).astype("f")
    tokens = Tokens.one_per_row(np.ones((2, 5), int))
    found = _by_sinusoid_offset(query, lambda table: table, View(tokens, tokens)).whole()
    for i, j in np.ndindex(5, 5):
        table = np.asarray(sinusoids(np.array(i - j), 12)).reshape(3, 4)
        np.testing.assert_allclose(found[:, :, i, j], (query[:, i] * table).sum(-1), atol=1e-5)


def test_shared_layers_have_one_layers_weights_and_copying_reaches_only_the_sources_words():
    params = built(SWITCHED["csordas_relative"]).params
    assert [*params["encoder"]] == ["embedding", "layer_0"]
    source, target = (Tokens.one_per_row(np.array(ids)) for ids in ([[7, 9, 7, 0]], [[1]]))
    zeros = jax.tree.map(jnp.zeros_like, params["pointer"])
    given = (
        np.zeros((1, 1, 30), "f"),
        np.ones((1, 8)),
        target,
        Memory(np.ones((4, 8)), source, None),
    )
    odds = np.exp(Pointer().apply({"params": zeros}, *given))[0, 0]
    np.testing.assert_allclose(odds, 1 + np.bincount([7, 9, 7], minlength=30), rtol=1e-5)
    odds = np.exp(Pointer(((7, 12), (12, 5))).apply({"params": zeros}, *given))[0, 0]
    np.testing.assert_allclose(odds, 1 + np.bincount([12, 9, 12], minlength=30), rtol=1e-5)
