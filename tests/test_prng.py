import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from sgjax.prng import cheap_key, shuffled_index


@pytest.mark.parametrize("size", [1, 2, 3, 188, 4099])
def test_a_shuffle_is_a_permutation(size):
    shuffled = shuffled_index(jnp.arange(5, dtype=jnp.uint32)[:, None], jnp.arange(size), size)
    np.testing.assert_array_equal(np.sort(shuffled), np.tile(np.arange(size), (5, 1)))


def test_a_shuffle_sends_a_pair_of_neighbours_anywhere():
    first, second = shuffled_index(jnp.arange(40_000, dtype=jnp.uint32), jnp.arange(2)[:, None], 10)
    counts = np.bincount(10 * first + second, minlength=100)[~np.eye(10, dtype=bool).ravel()]
    assert stats.chisquare(counts).pvalue > 1e-3


def test_cheap_keys_give_independent_normal_draws():
    roots = [cheap_key(jax.random.key(seed)) for seed in range(2)]
    keys = [*roots, *jax.random.split(roots[0]), *(jax.random.fold_in(roots[0], n) for n in (0, 1))]
    draws = np.array([jax.random.normal(key, (50_000,)) for key in keys])
    assert all(stats.kstest(draw, "norm").pvalue > 1e-3 for draw in draws)
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1)])
    assert np.abs(correlations - np.eye(7)).max() < 0.02


def test_cheap_keys_do_not_depend_on_their_neighbours():
    def draw(seed):
        return jax.random.bits(jax.random.fold_in(cheap_key(jax.random.key(seed)), 7), (4,))

    np.testing.assert_array_equal(jax.vmap(draw)(jnp.arange(3))[2], draw(2))
