"""Our models against their PyTorch twins, which share no code with them."""

import jax
import numpy as np
import pytest

from sgjax.data.packing import padded
from sgjax.engine import grid
from sgjax.families.entropy import FAMILY
from sgjax.families.entropy.task import EntropyTask

torch = pytest.importorskip("torch", reason='the twins need PyTorch: pip install ".[torch]"')

from benchmarks.twin import TWINS, load_flax_params  # noqa: E402


@pytest.mark.parametrize("model", TWINS)
def test_the_same_weights_give_the_same_logits(model):
    settings = grid.expand(FAMILY, "paper", {"model": model})[-1].settings
    task, key = EntropyTask(settings), jax.random.key(0)
    packing = padded(task.training_packing.rooms)
    batch = jax.jit(lambda: packing.pack(task.data(key).train.training_batch(key, np.int32(0))))()
    noise = np.random.default_rng(0)  # Zero biases and unit scales would hide a mix-up.
    params = jax.tree.map(
        lambda leaf: np.float32(leaf + 0.02 * noise.normal(size=leaf.shape)),
        jax.device_get(jax.jit(task.init)(key)),
    )
    with jax.default_matmul_precision("highest"):
        ours = jax.jit(task.model.apply)({"params": params}, batch.source, batch.target)

    twin = TWINS[model](settings, len(task.vocabulary)).eval()
    load_flax_params(twin, params)
    theirs = twin(*(torch.tensor(np.array(side.ids)).long() for side in batch[:2])).detach().numpy()

    real = np.asarray(batch.labels) != 0
    np.testing.assert_allclose(np.asarray(ours)[real], theirs[real], atol=1e-4)
