"""Code outside the package gets what the built-in families get."""

import dataclasses
import importlib
import shutil
from pathlib import Path

import flax.linen
import jax
import numpy as np
import optax
import pytest

import sgjax
from examples import reversal
from sgjax import extend, nn
from sgjax.kernels import dispatch
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("no_pictures")
TINY = {"preset": "smoke", "seeds": 0, "width": 8, "steps": 8, "evaluations": 1, "quiet": True}


@pytest.fixture
def kernels(monkeypatch):
    """The name of each native kernel, whenever it is traced."""
    names, call = [], dispatch.call

    def noting(name, *arguments, **options):
        names.append(name)
        return call(name, *arguments, **options)

    monkeypatch.setattr(dispatch, "call", noting)
    return names


@pytest.mark.slow
def test_a_copy_of_a_family_has_its_kernels_and_its_numbers(monkeypatch, kernels):
    shutil.copytree(ROOT / "sgjax/families/rules", "my_rules")
    for path in Path("my_rules").glob("*.py"):
        text = path.read_text().replace("sgjax.families.rules", "my_rules")
        path.write_text(text.replace("@built_in\n", "").replace('name="rules"', 'name="mine"'))
    monkeypatch.syspath_prepend(".")
    flags = TINY | {"model": "transformer", "heads": 2}
    ours = sgjax.sweep("rules", out="ours", **flags)
    used = set(kernels)
    kernels.clear()
    copied = sgjax.sweep(importlib.import_module("my_rules").FAMILY, out="copy", **flags)
    assert set(kernels) == used
    assert copied.id_loss[0] == ours.id_loss[0] and copied.ood_r1[0] == ours.ood_r1[0]


class Penalized(reversal.ReversalTask):
    def loss(self, params, data, step, key):
        loss, gradient = jax.value_and_grad(super().loss)(params, data, step, key)
        return loss + 0.1 * optax.tree.norm(gradient, squared=True)


class Directional(reversal.ReversalTask):
    def loss(self, params, data, step, key):
        own = super().loss
        loss, slope = jax.jvp(lambda tree: own(tree, data, step, key), [params], [params])
        return loss + 0.1 * slope**2


@pytest.mark.slow
@pytest.mark.parametrize("task", [Penalized, Directional])
def test_a_task_that_needs_higher_derivatives_is_told_to_say_so(task):
    def sweep(task):
        family = dataclasses.replace(reversal.REVERSAL, execute=extend.Trainer(task))
        return sgjax.sweep(family, longest_trained=4, layers=1, **TINY)

    class Declared(task):
        needs_higher_derivatives = True

    with pytest.raises(sgjax.UsageError, match="needs_higher_derivatives"):
        sweep(task)
    assert np.isfinite(sweep(Declared).id_loss[0])


class Borrowing(flax.linen.Module):
    """The example of docs/reference/layers.md."""

    vocabulary: int
    width: int = 32

    @flax.linen.compact
    def __call__(self, ids):
        tokens = nn.Tokens.one_per_row(ids)
        style = nn.LlamaStyle(feed_forward=2 * self.width)
        attending = nn.CausalTransformer(self.vocabulary, self.width, 1, heads=2, style=style)
        recurrent = nn.Mamba(self.vocabulary, self.width, 1)
        states = attending.states(tokens) + recurrent.states(tokens)
        return nn.Dense(self.vocabulary)(nn.RMSNorm()(states))


@pytest.mark.slow
def test_a_users_model_is_built_from_ours():
    def generate(rng):
        pairs = [([a, b], [b, a]) for a in range(4) for b in range(4)]
        return {"train": pairs, "id": pairs, "ood": pairs}

    flags = TINY | {"width": 16, "steps": 200, "learning_rate": 0.01}
    runs = sgjax.sweep("pairs", generator=generate, model=Borrowing, out="out", **flags)
    assert runs.ood_accuracy[0] == 1
    assert sgjax.load("out")[0].translate(["1 3"]) == ["3 1"]
