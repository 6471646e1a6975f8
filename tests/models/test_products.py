"""Users' matmuls, computed by our linear layer, against JAX's own."""

import contextlib
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax.models.products import with_our_matmuls
from sgjax.precision import policy
from tests.kernels.test_native import natively

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
SIZES = dict(zip("abcde", (2, 3, 4, 5, 6), strict=True))


def drawn_product(seed):
    """An einsum with axes in any order, of which one or two are contracted."""
    rng = np.random.default_rng(seed)
    axes = rng.permutation(list(SIZES)).tolist()
    shared, cut = rng.integers(1, 3), rng.integers(4)
    own = axes[shared:]
    sides = ["".join(rng.permutation([*axes[:shared], *part])) for part in (own[:cut], own[cut:])]
    arrays = [rng.normal(size=[SIZES[axis] for axis in side]).astype("f") for side in sides]
    return f"{sides[0]},{sides[1]}->{''.join(own)}", arrays


@pytest.mark.parametrize("seed", range(8))
def test_values_and_gradients_are_those_of_jax(seed):
    subscripts, arrays = drawn_product(seed)

    @jax.jit
    def model(a, b):
        return jnp.sin(jnp.einsum(subscripts, a, b)).sum()

    def ours(a, b):
        return with_our_matmuls(lambda: model(a, b))

    with policy("float32"), natively():
        traced = jax.jit(jax.value_and_grad(ours, (0, 1))).trace(*arrays)
        assert "dot_general" not in str(traced.jaxpr)
        found = traced.lower().compile()(*arrays)
    chex.assert_trees_all_close(found, jax.value_and_grad(model, (0, 1))(*arrays), atol=1e-4)


@pytest.mark.parametrize("kernels", [natively, contextlib.nullcontext])
def test_bfloat16_rounds_only_floats_that_ask_for_no_precision(kernels):
    x, ones = np.full((2, 3), 1001), np.ones((3, 2), int)

    def model():
        floats = jnp.asarray(x, "f"), jnp.asarray(ones, "f")
        return jnp.dot(*floats), jnp.dot(*floats, precision="highest"), jnp.dot(x, ones)

    with policy("bfloat16", "cpu"), kernels():
        found = jax.jit(lambda: with_our_matmuls(model))()
    assert [product[0, 0] for product in found] == [3000, 3003, 3003]
