import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sgjax
from sgjax.config import grid
from sgjax.engine.cohort import Cohort
from sgjax.engine.optim import NetworkSettings, NetworkTask
from tests.toy import toy_family

FLAGS = {"learning_rate": 0.1, "warmup": 0.25, "weight_decay": 0.5, "steps": 16, "clip_norm": 99}


class Bowl(NetworkTask):
    def data(self, key):
        return jnp.zeros(1)

    def init(self, key):
        return {"a": jnp.array([1.0, -2]), "b": jnp.array([3.0])}

    def loss(self, params, data, step, key):
        return sum((leaf**2).sum() for leaf in params.values())

    def evaluate(self, params, data):
        return {}


FAMILY = toy_family(Bowl, settings=NetworkSettings)


def trained(**flags):
    (run,) = grid.expand(FAMILY, "quick", FLAGS | flags)
    cohort = Cohort(Bowl, run.settings, chunk=16)
    traced = jax.tree.map(lambda rows: rows[0], cohort.starting([run.settings]))
    state = cohort.start(traced, jnp.bool_(True), None)
    state, _ = jax.jit(cohort.train)(traced, state, None, None, np.array([0, 16]))
    return np.hstack(jax.tree.leaves(state.params))


def by_optax(optimizer):
    params = Bowl.init(None, None)

    def step(carried, _):
        params, state = carried
        updates, state = optimizer.update(jax.tree.map(lambda x: 2 * x, params), state, params)
        return (optax.apply_updates(params, updates), state), None

    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), length=16)
    return np.hstack(jax.tree.leaves(params))


def own_schedule(learning_rate, warmup_steps, steps):
    return optax.warmup_cosine_decay_schedule(0, learning_rate, warmup_steps, steps, 0.01)


def own_optimizer(rate, weight_decay):
    return optax.lamb(rate, weight_decay=weight_decay)  # It looks at each array by itself.


def after_warmup(schedule):
    return optax.join_schedules([optax.linear_schedule(0, 0.1, 4), schedule], [4])


def with_l2(optimizer):
    return optax.chain(optax.add_decayed_weights(0.5), optimizer)


@pytest.mark.parametrize(
    ("schedule", "optimizer", "wanted"),
    [
        ("constant", "adam", with_l2(optax.adam(after_warmup(lambda step: 0.1)))),
        ("linear", "sgd", with_l2(optax.sgd(after_warmup(optax.linear_schedule(0.1, 0, 12))))),
        (
            "cosine",
            "lion",
            optax.lion(optax.warmup_cosine_decay_schedule(0, 0.1, 4, 16), weight_decay=0.5),
        ),
        (
            "inverse_sqrt",
            "momentum",
            with_l2(optax.sgd(after_warmup(lambda step: 0.2 / (step + 4) ** 0.5), 0.9)),
        ),
        (own_schedule, own_optimizer, own_optimizer(own_schedule(0.1, 4, 16), 0.5)),
    ],
    ids=range(5),
)
def test_training_equals_a_plain_optax_loop(schedule, optimizer, wanted):
    found = trained(schedule=schedule, optimizer=optimizer)
    np.testing.assert_allclose(found, by_optax(wanted), rtol=1e-4, atol=1e-6)


def test_names_are_checked_and_the_default_has_one_id():
    with pytest.raises(sgjax.UsageError, match="Did you mean cosine"):
        sgjax.plan(FAMILY, schedule="cosin")
    assert len(sgjax.plan(FAMILY, optimizer="auto,adamw")) == 1
