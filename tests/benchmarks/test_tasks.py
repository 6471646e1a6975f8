"""A lead means something only if both sides do the same work."""

import random

import jax
import pytest

import sgjax
from benchmarks import sgjax_tasks, shapes

torch = pytest.importorskip("torch", reason='the peer needs PyTorch: pip install ".[torch]"')

from benchmarks import torch_tasks  # noqa: E402


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"model": "decoder_only_lstm", "target": 0, "output": "label"},
        {"model": "transformer", "data": "file"},
        {"model": "Flax GPT"},
    ],
    ids=str,
)
def test_the_peer_is_as_large_as_our_model(changes, tmp_path):
    shape = shapes.Shape("decoder_only", 64, 2, 3, 2, batch_size=4, words=30)._replace(**changes)
    flags = sgjax_tasks.flags_of(shape, tmp_path)
    sgjax.sweep("pairs", out="out", seeds=0, steps=1, evaluations=1, quiet=True, **flags)
    (run,) = sgjax.load("out", model=flags["model"])
    ours = sum(array.size for array in jax.tree.leaves(run.params))
    theirs = sum(array.numel() for array in torch_tasks.Model(shape).parameters())
    assert ours == pytest.approx(theirs, rel=0.03)


def test_the_peer_has_a_loss_for_each_token_that_we_have_one_for():
    rng = random.Random(0)
    for shape in (shapes.drawn(rng) for _ in range(5)):
        source, target = sgjax_tasks.generate(rng, shape.source, shape.target, output=shape.output)[
            "id"
        ][0]
        tokens, labels = torch_tasks.batch(shape)
        has_end = shape.target > 0
        assert labels.shape == (shape.batch_size, len(target.split()) + has_end)
        assert tokens.shape[1] == len(source.split()) + has_end * labels.shape[1]
