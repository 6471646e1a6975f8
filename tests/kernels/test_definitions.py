"""Each written-out gradient against the one that JAX derives from the textbook formula."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax.kernels import attention as operation
from sgjax.kernels import dense, dispatch, norms
from sgjax.models import attention
from sgjax.precision import policy

RNG = np.random.default_rng(0)
KEPT = RNG.random((2, 3, 5, 7)) < 0.8
HIDDEN = np.where(np.tri(5, 7), 0, -1e30).astype(np.float32)


def draw(*shapes):
    return [RNG.normal(size=shape).astype(np.float32) for shape in shapes]


def textbook_attention(query, key, value, bias):
    return (jax.nn.softmax(query @ key.mT + bias + HIDDEN) * KEPT) @ value


CASES = {
    "widening": (dense.linear, lambda x, w, b: x @ w + b, draw((2, 5, 3), (3, 8), (8,))),
    "narrowing": (dense.linear, jnp.matmul, draw((5, 8), (8, 3))),
    "norm": (
        lambda *given: norms.layer_norm(*given, 1e-3),
        lambda x, scale, bias: jax.nn.standardize(x, epsilon=1e-3) * scale + bias,
        draw((2, 5, 8), (8,), (8,)),
    ),
    "attention": (
        lambda query, key, value, bias: dispatch.maybe_custom(operation._attend)(
            query, key, value, bias + HIDDEN, KEPT
        ),
        textbook_attention,
        draw((2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 4), (2, 3, 5, 7)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_the_textbooks(name):
    ours, textbook, inputs = CASES[name]

    def both(function):
        def value_and_gradients(*inputs):
            value, backward = jax.vjp(function, *inputs)
            return value, backward(jnp.cos(jnp.arange(value.size)).reshape(value.shape))

        return jax.jit(value_and_gradients)(*inputs)

    with policy("float32"), dispatch.optimized():
        chex.assert_trees_all_close(both(ours), both(textbook), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_outside_our_own_losses_they_differentiate_in_forward_mode(name):
    *functions, inputs = CASES[name]
    with policy("float32"):
        ours, textbook = (jax.jvp(function, inputs, inputs) for function in functions)
    chex.assert_trees_all_close(ours, textbook, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("wanted", [True, False])
def test_a_bias_gradient_is_summed_in_float32(wanted):
    x, kernel, bias = np.ones((3001, 1), "f"), np.ones((1, 1), "f"), np.zeros(1, "f")
    with policy("bfloat16"), dispatch.optimized(wanted):
        gradient = jax.grad(lambda bias: dense.linear(x, kernel, bias).astype("f").sum())(bias)
    assert gradient == pytest.approx(3001, rel=2**-8)  # Counting in bfloat16 stops at 256.


def test_the_tpus_selection_equals_a_gather():
    (products,), rows = draw((2, 3, 4, 6)), RNG.integers(6, size=(2, 4, 5))
    with policy("float32"):
        selected = attention.selected(products, rows)
    np.testing.assert_allclose(selected, np.take_along_axis(products, rows[:, None], -1), 1e-6)
