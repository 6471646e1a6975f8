"""The bfloat16 policy, read off the traced gradient of every model."""

import collections

import flax.linen as nn
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax.config import grid
from sgjax.engine.cohort import Cohort
from sgjax.engine.pretraining import untrained
from sgjax.engine.task import named_key, with_extra
from sgjax.models.mixed import under_policy
from sgjax.precision import policy
from tests import pins


def operations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from operations(inner)


def types_by_operation(function, *shapes):
    """For each primitive, how many of its results have each floating type."""
    found = collections.defaultdict(collections.Counter)
    for equation in operations(jax.make_jaxpr(function)(*shapes).jaxpr):
        read = equation.invars[0] if equation.primitive.name == "dot_general" else None
        for variable in [read] if read is not None else equation.outvars:
            found[equation.primitive.name][str(variable.aval.dtype)] += 1
    return found


def cohort_of(case):
    family, flags = pins.flags_of(case)
    (run,) = grid.expand(family, "smoke", {**flags, "precision": "bfloat16"})
    trainer = family.execute.trainer_with(untrained)
    return Cohort(trainer.task, run.settings, trainer.shared)


def key():
    return named_key(0, "init")


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in pins.CASES if "rebalance" not in case])
def test_products_are_narrow_and_sums_weights_and_the_loss_are_wide(case):
    cohort = cohort_of(case)
    task = cohort.task_for(cohort.arguments_of(), jax.device_put(cohort.shared))
    params, data = jax.eval_shape(lambda: (task.init(key()), task.data(key())))

    def loss(params, data):
        return with_extra(task.loss(params, data, jnp.int32(0), key()))[0]

    with policy("bfloat16"):
        found = types_by_operation(loss, params, data)
        value, gradients = jax.eval_shape(jax.value_and_grad(loss), params, data)
    assert {leaf.dtype for leaf in jax.tree.leaves((value, params, gradients))} == {np.dtype("f")}
    assert found["dot_general"]["bfloat16"] > found["dot_general"]["float32"]
    for name in ("reduce_sum", "cumsum", "exp", "log", "rsqrt"):
        assert not found[name]["bfloat16"], name
    if "transformer" in case or "Translator" in case:  # Their residual stream is narrow too.
        assert found["add"]["bfloat16"] >= 4


def test_a_users_loop_that_carries_float32_still_multiplies_in_bfloat16():
    module, x = nn.RNN(nn.SimpleCell(4)), jnp.ones((2, 3, 4))
    variables = module.init(key(), x)

    def apply(x):
        return under_policy(lambda: module.apply(variables, x))

    with policy("bfloat16"):
        assert set(types_by_operation(apply, x)["dot_general"]) == {"bfloat16"}
        narrow = apply(x)
    np.testing.assert_allclose(narrow, apply(x), atol=0.03)
