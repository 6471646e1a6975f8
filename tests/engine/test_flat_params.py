import chex
import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import optax

from sgjax.engine import flat_params

SHAPES = st.lists(st.integers(0, 3), max_size=3).map(tuple)
ARRAYS = st.builds(lambda shape, kind: np.ones(shape, kind), SHAPES, st.sampled_from("fe"))
TREES = st.recursive(ARRAYS, lambda inner: st.dictionaries(st.sampled_from("abc"), inner))


@hypothesis.given(TREES)
@hypothesis.settings(max_examples=40)
def test_any_tree_comes_back_alone_or_with_an_axis_of_runs(shapes):
    rng = np.random.default_rng(0)
    wave = jax.tree.map(lambda x: rng.normal(size=(2, *x.shape)).astype(x.dtype), shapes)
    one = jax.tree.map(lambda x: x[0], wave)
    fused = flat_params.FlatParams.of(one)
    chex.assert_trees_all_equal(flat_params.unflatten(fused), one)
    chex.assert_trees_all_equal(flat_params.unflatten(flat_params.flatten_like(fused, wave)), wave)


def test_a_fused_optimiser_has_few_arrays_and_the_same_state_by_name():
    params = {part: {f"w{i}": jnp.full((i, 2), i / 7) for i in range(1, 6)} for part in "ab"}
    params["a"]["large"] = jnp.ones(flat_params._LARGEST_FLATTENED + 1)
    parts = {"a": optax.adamw(0.1), "b": optax.sgd(0.5, 0.9)}
    optimizer = optax.chain(
        optax.clip_by_global_norm(1), optax.partition(parts, {"a": "a", "b": "b"})
    )

    @jax.jit
    def step(params):
        updates, state = optimizer.update(params, optimizer.init(params), params)
        return optax.apply_updates(params, updates), state

    fused = flat_params.flatten(params, flat_params.ElementwiseInParts(*optimizer))
    assert len(jax.tree.leaves(fused)) == 3
    chex.assert_trees_all_close(flat_params.unflatten(step(fused)), step(params), rtol=1e-5)
    assert flat_params.flatten(params, optimizer) is params
