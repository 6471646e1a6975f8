"""Users' models whose arrays are not all trained, and users' optimisers on them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sgjax
from sgjax.config.grid import expand
from sgjax.config.inputs import Stored
from sgjax.data.examples import Tokens
from sgjax.engine.cohort import Cohort
from sgjax.engine.flat_params import unflatten
from sgjax.engine.users_code import all_inputs
from sgjax.families import pairs
from sgjax.families.pairs.task import PairsTask
from sgjax.seq2seq.leaks import find_leaks
from tests.helpers import write_pairs

nnx = pytest.importorskip("flax.nnx", reason="needs NNX", exc_type=ImportError)
eqx = pytest.importorskip("equinox", reason="needs Equinox")
STEPS = 8


class Lookup(nn.Module):
    vocabulary: int
    extra: str = "none"

    @nn.compact
    def __call__(self, source, target, train=False):
        x = nn.Embed(self.vocabulary, 4, name="words")(target)
        if self.extra == "fixed":
            waves = self.param("waves", nn.initializers.ones, 4)
            step = lambda x, _: (x * jax.lax.stop_gradient(waves), None)  # noqa: E731
            x = jax.lax.scan(step, x, length=2)[0]
        if self.extra == "clock":
            clock = self.variable("counters", "clock", jnp.int32, 0)
            clock.value += train
            x *= self.variable("codes", "scale", lambda: jax.random.normal(self.make_rng())).value
        if self.extra == "noise":
            gate = self.param("gate", nn.initializers.ones, 32)
            x *= nn.Dropout(0.25, rng_collection="units", deterministic=not train)(gate).mean()
        if self.extra == "growing":
            self.sow("losses", "size", x.sum())
        if self.extra == "numpy":
            x += np.random.default_rng().normal(size=4)
        return nn.Dense(self.vocabulary, name="readout")(x)


class Stateful(nnx.Module):
    def __init__(self, vocabulary, rngs):
        self.codes = nnx.Variable(jax.random.normal(rngs.params(), (vocabulary, 32)))
        self.constant = nnx.Variable(jnp.arange(32.0))
        self.clock = nnx.Variable(jnp.zeros(()))
        self.gate = nnx.Param(jnp.ones(32))
        self.drop = nnx.Dropout(0.25, rng_collection="units", rngs=rngs)
        self.readout = nnx.Linear(32, vocabulary, rngs=rngs)

    def __call__(self, source, target, train=False):
        if train:
            self.clock[...] += 1
        self.sow(nnx.Intermediate, "clock_seen", self.clock[...])
        return self.readout(self.codes[...][target] * self.drop(self.gate[...]))


class Shuffled(eqx.Module):
    order: jax.Array
    table: jax.Array

    def __init__(self, vocabulary, key):
        self.order = jax.random.permutation(key, vocabulary)
        self.table = jnp.eye(vocabulary)

    def __call__(self, source, target):
        return self.table[self.order[target]]


class PlainArray(nnx.Module):
    def __init__(self, vocabulary, rngs):
        self.order = jax.random.permutation(rngs(), vocabulary)
        self.table = nnx.Param(jnp.diag(self.order * 1.0))

    def __call__(self, source, target):
        return self.table[...][target] - self.order


class InClosure(eqx.Module):
    shift: object
    table: jax.Array

    def __init__(self, vocabulary, key):
        order = jax.random.permutation(key, vocabulary)
        self.shift = lambda logits: logits - order
        self.table = jnp.diag(order * 1.0)

    def __call__(self, source, target):
        return self.shift(self.table[target])


def flags_of(model, **flags):
    file = write_pairs("train.tsv", [(f"{a} {b}", f"{b} {a}") for a in "abcdef" for b in "abcdef"])
    fixed = {"seeds": 0, "steps": STEPS, "batch_size": 4, "warmup": 0, "evaluations": 1}
    return {"model": model, "train": file, "test": file, **fixed, **flags}


def settings_of(model, **flags):
    (run,) = expand(pairs.FAMILY, "smoke", flags_of(model, **flags))
    return run.settings


def first_and_last(model, **flags):
    """The parameters of one run."""
    cohort = Cohort(PairsTask, settings_of(model, **flags), chunk=STEPS)

    @jax.jit
    def train(traced, shared):
        state = cohort.start(traced, jnp.bool_(True), shared)
        data = cohort.draw(traced, shared)
        last, _ = cohort.train(traced, state, data, shared, np.array([0, STEPS, 0]))
        return unflatten(state.params), unflatten(last.params)

    return jax.device_get(train(cohort.arguments_of(), cohort.shared))


def test_linen_keeps_its_collections_and_does_not_decay_them():
    first, last = first_and_last(Lookup, weight_decay=1, **{"model.extra": "clock"})
    assert last["model_state"]["counters"]["clock"] == STEPS
    assert last["model_state"]["codes"] == first["model_state"]["codes"]


@pytest.mark.parametrize(("model", "flags"), [(Stateful, {}), (Lookup, {"model.extra": "noise"})])
def test_a_stream_of_any_name_is_fresh_at_each_step(model, flags):
    _, last = first_and_last(model, optimizer="sgd", learning_rate=1, weight_decay=0, **flags)
    assert (last["module"]["gate"] != 1).all()


@pytest.mark.parametrize(("model", "name"), [(Stateful, "codes"), (Shuffled, "order")])
def test_an_array_that_is_drawn_but_not_trained_follows_the_seed(model, name):
    task = PairsTask(settings_of(model))
    tokens = Tokens.one_per_row(jnp.arange(4, 10)[None])
    first, second = (task.init(jax.random.key(seed)) for seed in range(2))
    assert name not in first["module"] and "constant" not in first["model_state"]
    assert "constructor_seed" not in first["model_state"]
    mixed = {**first, "model_state": second["model_state"]}
    logits = [task.model.apply({"params": params}, tokens, tokens) for params in (first, mixed)]
    assert not np.allclose(*logits)


@pytest.mark.parametrize("model", [PlainArray, InClosure])
def test_an_array_that_the_framework_does_not_list_is_the_one_that_the_seed_drew(model):
    settings = settings_of(model)
    task = PairsTask(settings)
    tokens = Tokens.one_per_row(jnp.arange(4, 10)[None])
    orders = []
    for seed in range(2):
        params = jax.jit(task.init)(jax.random.key(seed))
        table = np.asarray(params["module"]["table"])
        logits = task.model.apply({"params": params}, tokens, tokens)
        np.testing.assert_array_equal(logits[0], table[4:10] - table.diagonal())
        orders.append(table.diagonal().tolist())
    assert orders[0] != orders[1]
    assert all_inputs(pairs.FAMILY)[-1].fingerprint(settings)["patch"] == 2


@pytest.mark.slow
def test_state_is_stored_with_the_weights_of_each_run(no_pictures):
    sgjax.sweep("pairs", preset="smoke", out="out", **flags_of(Stateful, seeds="0-1"), parallel=2)
    runs = sgjax.load("out")
    for run in runs:
        assert run.apply("a b", "b a", intermediates=True)[1]["module/clock_seen/0"] == STEPS
        assert len(run.translate(["a b"])) == 1
    assert not np.allclose(*(run.params["model_state"]["codes"] for run in runs))


def test_an_array_that_no_gradient_can_reach_does_not_decay():
    first, last = first_and_last(Lookup, weight_decay=1, **{"model.extra": "fixed"})
    assert (last["module"]["waves"] == 1).all()
    unused_row = [params["module"]["words"]["embedding"][3] for params in (first, last)]
    assert (abs(unused_row[1]) < abs(unused_row[0])).all()


def test_state_that_grows_is_refused_by_its_name():
    with pytest.raises(sgjax.UsageError, match="its state losses/size/1 from nothing"):
        sgjax.plan("pairs", preset="smoke", **flags_of(Lookup, **{"model.extra": "growing"}))


def test_numpys_random_numbers_are_not_taken_for_a_leak():
    task = PairsTask(settings_of(Lookup, **{"model.extra": "numpy"}))
    assert find_leaks(task.model, task.data_facts, 3, 3) == ["random"]


def frozen_words(rate):
    labels = {"words": "held", "readout": "free"}
    return optax.partition({"free": optax.adam(rate), "held": optax.set_to_zero()}, labels)


def test_an_optimiser_finds_the_layers_under_the_models_own_names():
    first, last = first_and_last(Lookup, optimizer=frozen_words, **{"model.extra": "clock"})
    same = jax.tree.map(np.array_equal, first["module"], last["module"])
    assert same == {"words": {"embedding": True}, "readout": {"kernel": False, "bias": False}}


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda rate: optax.MultiSteps(optax.adam(rate), 2),
        lambda rate: optax.chain(optax.adam(rate), optax.contrib.reduce_on_plateau()),
        lambda rate: optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(2)),
    ],
    ids=["accumulation", "plateau", "line search"],
)
def test_the_wrappers_of_optax_train(optimizer):
    first, last = first_and_last(Lookup, optimizer=optimizer)
    assert (first["module"]["readout"]["bias"] != last["module"]["readout"]["bias"]).all()


@pytest.mark.parametrize(
    "optimizer",
    [lambda rate: optax.lookahead(optax.sgd(rate), 2, 0.5), optax.contrib.schedule_free_sgd],
    ids=["lookahead", "schedule_free"],
)
def test_an_optimiser_with_two_sets_of_weights_is_refused(optimizer):
    with pytest.raises(sgjax.UsageError, match="is evaluated on another"):
        first_and_last(Lookup, optimizer=optimizer)


@pytest.mark.parametrize(
    ("model", "flags", "reused"),
    [
        (Lookup, {}, True),
        (Lookup, {"model.extra": "fixed"}, False),
        (Lookup, {"optimizer": frozen_words}, False),
        (Stateful, {}, False),
    ],
)
def test_equal_source_does_not_vouch_for_runs_that_a_fix_has_changed(model, flags, reused):
    settings = settings_of(model, **flags)
    code = all_inputs(pairs.FAMILY)[-1]
    earlier = {"scoring": "other", "libraries": "sgjax==0.1", "patch": 0}
    stored = Stored("r", settings, code.fingerprint(settings) | earlier, True, None)
    assert (code.recheck(stored, [settings]) is not None) == reused
