"""Our models against their PyTorch ports, which share no code with them."""

import re

import flax
import jax
import numpy as np
import pytest

from sgjax.config import grid
from sgjax.data.packing import padded
from sgjax.families.entropy import FAMILY
from sgjax.families.entropy.task import EntropyTask

torch = pytest.importorskip("torch", reason='the ports need PyTorch: pip install ".[torch]"')

from benchmarks.ports import PORTS  # noqa: E402

RENAMED = [  # From our names to the ports', in turn.
    (r"kernel|table|scale", "weight"),
    (r"^forward_(\d)\.(\w+)\.(\w+)", r"encoder.\3_\2_l\1"),
    (r"^backward_(\d)\.(\w+)\.(\w+)", r"encoder.\3_\2_l\1_reverse"),
    (r"^(input|state)\.(\w+)", r"cell.\2_\1"),
    (r"_input", "_ih"),
    (r"_state", "_hh"),
    (r"_(\d)\.(taps\.)?", r".\1."),
    (r"logit_bias", "logits.bias"),
]


def load_flax_params(port, params):
    """Each of the port's parameters must get exactly one of ours."""
    shapes, loaded = {name: value.shape for name, value in port.state_dict().items()}, {}
    for name, array in flax.traverse_util.flatten_dict(params, sep=".").items():
        if "taps.kernel" in name:  # [tap × input, output]
            array = array.reshape(-1, array.shape[1] // 2, array.shape[1])
        array = array.T if name.endswith("kernel") else array
        for pattern, replacement in RENAMED:
            name = re.sub(pattern, replacement, name)
        loaded[name] = torch.tensor(array.reshape(shapes[name]))
    port.load_state_dict(loaded)


@pytest.mark.slow
@pytest.mark.parametrize("model", PORTS)
def test_the_same_weights_give_the_same_logits(model):
    settings = grid.expand(FAMILY, "paper", {"model": model})[-1].settings
    task, key = EntropyTask(settings), jax.random.key(0)
    packing = padded(task.training_packing.slot_lengths)
    batch = jax.jit(lambda: packing.pack(task.data(key).train.training_batch(key, np.int32(0))))()
    noise = np.random.default_rng(0)  # Zero biases and unit scales would hide a mix-up.
    params = jax.tree.map(
        lambda leaf: np.float32(leaf + 0.02 * noise.normal(size=leaf.shape)),
        jax.device_get(jax.jit(task.init)(key)),
    )
    with jax.default_matmul_precision("highest"):
        ours = jax.jit(task.model.apply)({"params": params}, batch.source, batch.target)

    port = PORTS[model](settings, len(task.vocabulary)).eval()
    load_flax_params(port, params)
    theirs = port(*(torch.tensor(np.array(side.ids)).long() for side in batch[:2])).detach().numpy()

    real = np.asarray(batch.labels) != 0
    np.testing.assert_allclose(np.asarray(ours)[real], theirs[real], atol=1e-4)
