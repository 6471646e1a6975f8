"""Our models against their PyTorch ports, which share no code with them."""

import re

import flax
import jax
import numpy as np
import pytest

import sgjax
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


def _by_head(array):
    """From [example, token, head, channel] to the port's [example, token, width]."""
    return array.reshape(*array.shape[:2], -1)


@pytest.mark.slow
def test_editing_agrees_with_forward_hooks_at_every_kind_of_place(no_pictures):
    flags = {"entropy": 3, "seeds": 0, "width": 16, "heads": 2, "layers": 2, "steps": 30}
    sgjax.sweep("entropy", preset="smoke", out="out", quiet=True, **flags)
    (run,) = sgjax.load("out")
    source, labels = (np.asarray(side[:6], int) for side in run.data["id"])
    target = np.where(labels == 0, 0, np.column_stack([np.ones(6, int), labels[:, :-1]]))
    port = PORTS["transformer"](run.settings, len(run.vocabulary)).eval()
    load_flax_params(port, run.params)
    usual, layers = run.apply(source, labels, intermediates=True)
    # The port's module, whether the place is its input, and how our array lies there.
    places = {}
    for name in (name for name in layers if not re.search("Dropout|coder/states|_1/", name)):
        owner, _, part = re.sub(r"layer_(\d)", r"layer/\1", name).partition("/heads/")
        if part:
            places[name] = f"{owner}/{part}", part == "output", _by_head
        elif owner.endswith("/weights"):
            places[name] = owner.replace("/weights", "/dropout"), False, np.asarray
        elif owner.endswith("/hidden"):
            places[name] = owner.replace("/hidden", "/output"), True, np.asarray
        else:
            places[name] = owner, False, np.asarray
    assert len(places) > 45
    noise = np.random.default_rng(0)
    for name, (path, is_input, laid_out) in places.items():
        gain = np.float32(noise.uniform(0, 2, layers[name].shape))
        edit = dict.fromkeys(places, np.copy) | {name: lambda x, gain=gain: x * gain}
        ours = run.apply(source, labels, edit=edit)
        module, factor = port.get_submodule(path.replace("/", ".")), torch.tensor(laid_out(gain))
        if is_input:
            hook = module.register_forward_pre_hook(lambda _, x, factor=factor: x[0] * factor)
        else:
            hook = module.register_forward_hook(lambda _, x, y, factor=factor: y * factor)
        with hook:
            theirs = port(torch.tensor(source), torch.tensor(target)).detach().numpy()
        real = labels != 0
        np.testing.assert_allclose(ours[real], theirs[real], atol=1e-4, err_msg=name)
        assert not np.allclose(ours[real], usual[real], atol=1e-4), name
