import jax
import numpy as np

from sgjax.data.batches import batch_rows


def test_each_epoch_shows_every_row_once_in_a_new_order():
    stream = jax.vmap(lambda step: batch_rows(jax.random.key(0), step, 10, 4))(np.arange(5))
    first, second = np.reshape(stream, (2, 10)).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
