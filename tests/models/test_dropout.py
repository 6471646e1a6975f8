import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax.models.dropout import Dropout, DropoutRng


class TwoLayers(nn.Module):
    @nn.compact
    def __call__(self, noise):
        return jnp.stack([Dropout()(jnp.ones((400, 128)), noise) for _ in range(2)])


def dropped(rate, step):
    return TwoLayers().apply({}, DropoutRng.draw(rate, jax.random.fold_in(jax.random.key(0), step)))


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.5, 0.9])
def test_a_traced_rate_is_met_and_the_mean_is_kept(rate):
    values = np.asarray(jax.jit(dropped)(rate, 0))
    assert (values == 0).mean() == pytest.approx(rate, abs=0.005 if rate else 0)
    np.testing.assert_allclose(values[values != 0], 1 / (1 - rate), rtol=1e-6)


def test_masks_are_independent_across_layers_steps_rows_and_channels():
    masks = np.concatenate([dropped(0.3, step) for step in range(3)]) == 0
    shifted = [np.roll(masks[0], 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef([mask.ravel() for mask in (*masks, *shifted)])
    assert np.abs(correlations - np.eye(8)).max() < 4 / np.sqrt(masks[0].size)


def test_a_mask_is_the_same_under_vmap():
    together = jax.vmap(dropped)(jnp.array([0.1, 0.4]), jnp.array([5, 6]))
    np.testing.assert_array_equal(together[1] == 0, dropped(0.4, 6) == 0)
