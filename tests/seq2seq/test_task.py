import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sgjax
from sgjax.arrays import take
from sgjax.config import grid
from sgjax.data.examples import Tokens
from sgjax.data.packing import padded
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.engine.task import data_key
from sgjax.families.entropy import FAMILY
from sgjax.families.entropy.task import EntropyTask
from sgjax.seq2seq import scoring
from sgjax.seq2seq.results import Findings
from sgjax.seq2seq.scoring import Scores
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store


def task_of(preset, **flags):
    return EntropyTask(grid.expand(FAMILY, preset, {"seeds": 0, "entropy": 3, **flags})[0].settings)


@pytest.mark.slow
def test_packed_and_padded_batches_give_the_same_loss_and_gradients():
    task = task_of("smoke", layers=2, heads=2)
    key = jax.random.key(0)
    params = jax.jit(task.init)(key)
    examples = jax.jit(lambda: task.data(key).train.training_batch(key, jnp.int32(0)))()

    def loss_and_gradients(packing):
        def loss(params):
            batch = packing.pack(examples)
            logits = task.model.apply({"params": params}, batch.source, batch.target)
            return scoring.mean_token_loss(logits, batch.labels)

        with jax.default_matmul_precision("highest"):
            return jax.jit(jax.value_and_grad(loss))(params)

    packing = task.training_packing
    plain = padded(packing.slot_lengths)
    assert packing.target.slot.size < 0.4 * plain.target.slot.size
    chex.assert_trees_all_close(loss_and_gradients(packing), loss_and_gradients(plain), atol=1e-6)


def greedy(model, params, sources):
    """Decodes token by token, one example a row, without ever seeing a target."""

    def plain(ids):
        return Tokens(ids, jnp.broadcast_to(jnp.arange(ids.shape[1]), ids.shape), 1 * (ids != PAD))

    apply = jax.jit(lambda ids: model.apply({"params": params}, plain(sources), plain(ids)))
    ids = np.full((len(sources), 50), PAD)
    ids[:, 0] = BOS
    for column in range(49):
        ids[:, column + 1] = np.asarray(apply(ids))[:, column].argmax(-1)
    return ids[:, 1:].tolist()


@pytest.mark.slow
def test_teacher_forced_exact_match_equals_greedy_decoding():
    flags = {"width": 32, "steps": 700, "dropout": 0}
    result = sgjax.sweep("entropy", preset="smoke", out="out", seeds=0, entropy=3, **flags).iloc[0]
    store, task = Store("out"), task_of("smoke", **flags)
    params = Checkpoints(store.directory / "checkpoints").load_run(store.records()[0]["notes"], "")
    key = data_key(task.settings)
    examples = jax.jit(task.draw)(key)[0]["id"]

    with jax.default_matmul_precision("highest"):
        outputs = greedy(task.model, params, examples.source.astype(int))
        scores = jax.jit(lambda: task.row_scores(params, task.data(key)))()
        scores = take(scores, slice(task.length_bounds()["id"].size))

    targets = [target[: target.index(EOS) + 1] for target in examples.target.tolist()]
    decoded = [out[: len(target)] == target for out, target in zip(outputs, targets, strict=True)]
    assert 0.1 < np.mean(decoded) < 0.98, "The model must be right on some and wrong on others."
    assert scores.correct.tolist() == decoded
    assert result.id_accuracy == pytest.approx(np.mean(decoded))
    commands = list(map(task.vocabulary.decode, examples.source.tolist()))
    assert list(sgjax.predict("out", commands).output) == list(map(task.vocabulary.decode, outputs))


def test_label_smoothing_is_optaxs():
    logits, labels = jax.random.normal(jax.random.key(0), (1, 3, 7)), jnp.array([[4, 5, PAD]])
    wanted = optax.smooth_labels(jax.nn.one_hot(labels, 7), 0.1)
    expected = optax.softmax_cross_entropy(logits, wanted)[0, :2].mean()
    np.testing.assert_allclose(scoring.mean_token_loss(logits, labels, 0.1), expected, rtol=1e-5)


def test_the_schedule_warms_up_and_ends_at_a_tenth():
    task = task_of("paper")
    warmup, middle = 276, (276 + 4608) // 2
    rates = [task.learning_rate(step) / 3e-4 for step in (0, 138, warmup, middle, 4608)]
    assert warmup == math.floor(0.06 * 4608)
    assert rates == pytest.approx([0, 0.5, 1, 0.55, 0.1], abs=1e-5)


def test_only_the_selected_metric_looks_at_the_test_loss():
    curve = [
        {"step": step, "ood_loss": loss, "ood_accuracy": accuracy}
        for step, loss, accuracy in [(1, 0.5, 0.9), (2, 0.2, 0.6), (3, 0.3, 0.4)]
    ]
    settings = task_of("smoke").settings
    summarize = super(EntropyTask, EntropyTask).summarize
    rows = EntropyTask.corpus(settings).held_out.size
    scored = Findings(np.ones(rows, bool), Scores(np.ones(rows, bool), *np.ones((2, rows))), None)
    metrics, _ = summarize(settings, curve, {"overflow": 0, "facts": {}, "scored": scored})
    assert (metrics["ood_accuracy"], metrics["ood_accuracy_test_selected"]) == (0.4, 0.6)
    with pytest.raises(RuntimeError, match="not recorded"):
        summarize(settings, curve, {"overflow": 1, "facts": {}})


@pytest.mark.slow
@jax.default_matmul_precision("highest")  # On a GPU, rounding would decide between two tokens.
def test_without_teacher_forcing_the_loss_is_that_of_a_plain_free_running_loop():
    flags = {"model": "rnn", "dropout": 0, "batch_size": 3, "num_verbs": 4, "entropy": 2}
    task, key = task_of("smoke", teacher_forcing=False, **flags), jax.random.key(1)
    params, data = jax.jit(lambda: (task.init(key), task.data(key)))()
    params["logit_bias"] = params["logit_bias"].at[EOS].add(0.3).at[PAD].add(-9)
    examples, _ = jax.jit(lambda: task.training_batch(data, jnp.int32(0), key))()
    width = examples.target.shape[1]

    @jax.jit
    def log_chances(source, fed):
        tokens = map(Tokens.one_per_row, (source[None].astype(int), fed[None]))
        return jax.nn.log_softmax(task.model.apply({"params": params}, *tokens)[0])

    total, scored, lengths = 0, 0, (examples.target != PAD).sum(1)
    for source, target, length in zip(*examples, lengths, strict=True):
        fed = [BOS]
        while len(fed) <= length and fed[-1] != EOS:
            chances = log_chances(source, np.pad(fed, (0, width - len(fed))))[len(fed) - 1]
            total, scored = total - chances[target[len(fed) - 1]], scored + 1
            fed.append(int(chances.argmax()))
    assert len(lengths) < scored < lengths.sum(), "No output both goes on and ends early."
    loss, _ = jax.jit(jax.value_and_grad(task.loss))(params, data, jnp.int32(0), key)
    assert float(loss) == pytest.approx(float(total / lengths.sum()), rel=1e-4)


def test_an_output_that_ends_in_padding_is_scored_as_it_is_decoded():
    word = 5
    chosen = jnp.array([[word, EOS], [word, PAD], [PAD, EOS], [word, word]])
    labels = jnp.array([[word, EOS]] * 4)
    scores = scoring.score(jax.nn.one_hot(chosen, 6), labels, padded(((1, 2),) * 4))
    assert scores.correct.tolist() == [True, True, False, False]
