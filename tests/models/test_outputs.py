"""Labels, tags, the loss on all tokens, position schemes and attention weights."""

import random
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax import UsageError
from sgjax.data.examples import Examples, Tokens
from sgjax.data.packing import padded
from sgjax.data.vocabulary import EOS, PAD
from sgjax.models import activations
from sgjax.models.decoder_only import joined
from sgjax.models.decoding import decode
from sgjax.models.positions import alibi, randomized
from sgjax.prng import cheap_key
from sgjax.seq2seq.base import Seq2SeqData
from sgjax.seq2seq.corpus import Corpus
from sgjax.seq2seq.leaks import find_leaks
from tests.models.test_architectures import PACKING, built, random_examples, task_of

SOURCES = np.array([[5, 6, 7, EOS], [8, EOS, PAD, PAD]])


class Decoder(nn.Module):
    vocabulary: int
    longest: int
    peeks: bool = False

    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(self.vocabulary, 4)(tokens) + nn.Embed(self.longest, 4)(
            jnp.arange(tokens.shape[1])
        )
        return nn.Dense(self.vocabulary)(jnp.roll(x, -1 * self.peeks, 1).cumsum(1))


OWN = f"{__name__}:Decoder"


def test_a_target_follows_its_source_without_a_gap():
    found = joined(*map(Tokens.one_per_row, (SOURCES, np.array([[1, 9, 0], [1, 4, 4]]))))
    assert found.ids.tolist() == [[5, 6, 7, EOS, 1, 9, 0], [8, EOS, 1, 4, 4, 0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(("peeks", "found"), [(False, []), (True, ["future", "padding"])])
def test_a_users_decoder_is_checked_for_leaks(peeks, found):
    task = task_of(OWN, **{"model.peeks": peeks})
    assert find_leaks(task.model, task.data_facts, *task.longest_sides) == found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "output"),
    [
        *((name, "tags") for name in ("transformer", "decoder_only", "lstm", "mamba", OWN)),
        *((name, "label") for name in ("t5", "gru", "decoder_only_lstm", "xlstm")),
    ],
)
def test_labels_and_tags_are_read_at_the_source_and_never_from_the_target(name, output):
    model = task_of(name, output=output, width=8, layers=2, heads=2).model
    source = Tokens.one_per_row(jnp.asarray(SOURCES))

    def at_each_token(bound, tokens):
        return bound.unembed(bound.encode(tokens))

    @jax.jit
    def compute(key):
        variables = model.init(key, source, source)
        by_token = model.apply(variables, source, method=at_each_token)
        longer = Tokens.one_per_row(jnp.pad(SOURCES[1:], ((0, 0), (0, 3))))
        alone = model.apply(variables, longer, method=at_each_token)
        return by_token, alone, decode(model, variables["params"], Examples(SOURCES, SOURCES), 5)

    by_token, alone, written = jax.device_get(compute(jax.random.key(3)))
    np.testing.assert_allclose(alone[0, :2], by_token[1, :2], atol=1e-5)
    best = np.where(np.arange(30) == EOS, -np.inf, by_token).argmax(-1)
    for row, words in enumerate([3, 1]):
        wanted = [*(best[row, :words] if output == "tags" else [best[row, words]]), EOS]
        wanted = wanted[: wanted.index(PAD) + 1] if PAD in wanted else wanted
        assert written[row, : len(wanted)].tolist() == wanted


@pytest.mark.slow
@pytest.mark.parametrize("name", ["decoder_only", "decoder_only_lstm"])
def test_the_loss_on_all_tokens_is_that_of_a_language_model(name, monkeypatch):
    task = task_of(name, loss_on="all", width=8, layers=2, heads=2, dropout=0)
    examples = Examples(SOURCES, np.array([[9, EOS, PAD], [4, 4, EOS]]))
    monkeypatch.setattr(task, "training_batch", lambda *_: (examples, None))
    task.training_packing = padded(((4, 3),) * 2)
    params = built(name).params
    found = jax.jit(task.loss)(params, Seq2SeqData(None, None, {}), 0, jax.random.key(0))

    rows = np.array([[5, 6, 7, EOS, 1, 9], [8, EOS, 1, 4, 4, 0]])
    following = [[6, 7, EOS, None, 9, EOS], [EOS, None, 4, 4, EOS, None]]
    logits = task.model.apply({"params": params}, Tokens.one_per_row(rows), method="next_tokens")
    odds = np.asarray(jax.nn.log_softmax(logits))
    losses = [-odds[r, c, t] for r in (0, 1) for c, t in enumerate(following[r]) if t is not None]
    assert found == pytest.approx(np.mean(losses), rel=1e-4)


def test_targets_that_are_no_labels_or_tags_are_refused():
    words = task_of("lstm").vocabulary
    splits = {"ood": Examples(SOURCES, np.array([[9, EOS, PAD], [4, EOS, PAD]]))}
    misfits = Corpus.of_tokens(words, {"train": splits["ood"]}).misfits
    assert misfits["label"] is None and re.search(r"'\w+ \w+ \w+' has 1", misfits["tags"])
    with pytest.raises(UsageError, match="needs each output to be one word"):
        task = task_of("lstm", output="label")
        task.check(task.settings)
    with pytest.raises(UsageError, match="only writes sequences"):
        task_of("cnn", output="label")


def test_a_model_that_names_its_positions_takes_no_others():
    assert task_of("transformer").settings == task_of("transformer", positions="sinusoid").settings
    assert task_of("transformer", positions="rope").model == task_of("transformer_rope").model
    with pytest.raises(UsageError, match="positions of its own"):
        task_of("transformer_rope", positions="alibi")


@pytest.mark.parametrize(
    ("heads", "exponents"),
    [
        (8, [1, 2, 3, 4, 5, 6, 7, 8]),
        (3, [4, 8, 2]),
        (6, [2, 4, 6, 8, 1, 3]),
        (12, [1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5]),
    ],
)
def test_alibi_has_the_slopes_of_the_authors_code(heads, exponents):
    bias = alibi(np.array([[[0, 3]]]), heads)
    assert bias[0, :, 0, 1].tolist() == pytest.approx([-3 / 2**n for n in exponents])
    assert not bias[..., 0].any()


@pytest.mark.parametrize("count", [10, 100, 1001])
def test_randomized_positions_are_distributed_as_a_sorted_sample_without_replacement(count):
    def draw(seed):
        return randomized(jnp.arange(count)[None], jnp.full((1, count), count), count, seed)[0]

    seeds = 400 if count < 1000 else 20
    found = np.asarray(jax.jit(jax.vmap(draw))(jnp.arange(seeds, dtype=jnp.uint32)))
    assert (np.diff(found) > 0).all() and found.min() >= 0 and found.max() < 2048
    theirs = np.array([sorted(random.Random(n).sample(range(2048), count)) for n in range(400)])
    np.testing.assert_allclose(found.mean(0), theirs.mean(0), atol=60)
    if count < 1000:  # A sample of half the range is spread a little more evenly than theirs.
        assert found.std(0).mean() == pytest.approx(theirs.std(0).mean(), rel=0.15)


@pytest.mark.parametrize("name", ["transformer", "decoder_only"])
def test_a_decoder_leaves_room_for_its_longest_output_and_each_input_has_its_own_draw(
    name, monkeypatch
):
    drawn = []

    def watched(*given):
        drawn.append(np.asarray(randomized(*given)))
        return drawn[-1]

    monkeypatch.setattr("sgjax.models.transformer.randomized", watched)
    model = task_of(name, positions="randomized", width=8).model
    source = Tokens.one_per_row(jnp.array([[4] * 9 + [EOS], [5] * 9 + [EOS]]))
    target = Tokens.one_per_row(jnp.full((2, 49), 6))  # SCAN's longest.
    model.init(cheap_key(jax.random.key(0)), source, target)
    assert (np.diff(drawn[-1]) > 0).all() and drawn[-1].max() < 2048
    assert (drawn[-1][0] != drawn[-1][1]).any()


def test_only_runs_that_a_fix_has_changed_train_again():
    changed = [
        {"positions": "randomized"},
        {"positions": "alibi", "heads": 3, "width": 12},
        {"output": "label", "label_smoothing": 0.1},
    ]
    unchanged = [
        {},
        {"positions": "alibi", "heads": 4},
        {"output": "label"},
        {"label_smoothing": 0.1},
    ]
    patches = [task_of("transformer", **flags).settings.patch() for flags in changed + unchanged]
    assert patches == [1, 1, 1, 0, 0, 0, 0]


@pytest.mark.slow
def test_attention_weights_give_what_the_layer_read():
    model, batch = built("transformer+positions=alibi"), PACKING.pack(random_examples(0))
    found = activations.captured(model.task.model, model.params, *batch[:2])[1]
    layer = model.params["encoder"]["layer_0"]["attention"]
    weights = np.asarray(found["encoder/layer_0/attention/weights"])  # [row, head, query, key]
    values = found["encoder/layer_0/attention_norm"] @ layer["value"]["kernel"]
    values = (values + layer["value"]["bias"]).reshape(*batch.source.ids.shape, 2, 4)
    read = np.einsum("rhqk,rkhd->rqhd", weights, values).reshape(-1, 8)
    real = np.asarray(batch.source.segments > 0)
    expected = read @ layer["output"]["kernel"] + layer["output"]["bias"]
    np.testing.assert_allclose(
        found["encoder/layer_0/attention"][real.ravel()], expected[real.ravel()], atol=1e-4
    )
    np.testing.assert_allclose(weights.sum(-1)[:, 0], real, atol=1e-5)
