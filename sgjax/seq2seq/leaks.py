"""Finds out whether a model reads what it must not, by changing that and watching its logits."""

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import MODEL_STATE, PyTree
from sgjax.data.examples import Examples
from sgjax.data.packing import Batch, Packing, in_rows
from sgjax.data.vocabulary import EOS, PAD, UNKNOWN
from sgjax.models.base import EncoderDecoder
from sgjax.models.dropout import DropoutRng
from sgjax.prng import cheap_key

_TOLERANCE = 1e-4  # Relative. Rounding stays far below it.
_MASKED = 1e3  # A larger logit is taken for a mask, and must not set the scale of the others.
_EXAMPLES = 4
_LONGEST = 12

LEAKS = {
    "future": "reads future target tokens. Make the decoder causal.",
    "padding": "reads padding: its logits change with the padded length. Mask the id 0.",
    "neighbour": "reads other examples of the batch, as batch norm does. Keep each to itself.",
    "nan": "gives logits that are not finite. Mask with a large number, not with infinity.",
    "random": "draws from Python's or NumPy's random numbers, which follow no seed and differ from "
    "one trace to the next. Draw with jax.random, from the key or the rngs that it is given.",
}


def find_leaks(model: EncoderDecoder, longest: int) -> list[str]:
    """The keys of LEAKS that apply to the model, on sequences of up to `longest` tokens."""
    room = min(longest, _LONGEST)
    length = max(1, room - 2)
    rng = np.random.default_rng(0)

    def draw(sizes: np.ndarray) -> np.ndarray:  # [side, example, token]
        tokens = rng.integers(UNKNOWN + 1, model.vocabulary, (2, _EXAMPLES, room))
        ends = np.maximum(sizes - 1, 0)[:, None]
        return np.where(np.arange(room) < ends, tokens, np.where(np.arange(room) == ends, EOS, PAD))

    def layout(size: int) -> Packing:
        rows = np.arange(_EXAMPLES).reshape(-1, 2 if model.packs else 1).tolist()
        return in_rows(((size, size),) * _EXAMPLES, rows)

    key = jax.random.key(0, impl="threefry2x32")
    tight, loose = layout(length), layout(room)
    # The other examples are longer, since where a target ends is a secret too.
    tokens, other = draw(length - 1 - np.arange(_EXAMPLES)), draw(np.full(_EXAMPLES, length))
    forward, found = jax.jit(model.apply), set()

    def batch(packing: Packing, tokens: np.ndarray) -> Batch:
        return packing.pack(Examples(*tokens))

    def logits(
        packing: Packing, tokens: np.ndarray, noise: DropoutRng | None, slot: int
    ) -> np.ndarray:
        """[token, V] of the example in `slot`."""
        source, target, labels = batch(packing, tokens)
        every = np.asarray(forward({"params": params}, source, target, noise))
        if not np.isfinite(every).all():
            found.add("nan")
        return every[(packing.target.slot == slot) & np.asarray(labels != PAD)]

    with jax.default_matmul_precision("highest"):
        params = _stirred(jax.jit(model.init)(cheap_key(key), *batch(tight, tokens)[:2])["params"])
        for noise, slot in [(n, s) for n in (None, DropoutRng.draw(0.1, key)) for s in range(2)]:
            before = logits(tight, tokens, noise, slot)
            for kept in range(len(before)):  # Logits up to `kept` must not see label `kept`.
                changed = tokens.copy()
                changed[1, slot, kept:] = other[1, slot, kept:]
                if _differ(before[: kept + 1], logits(tight, changed, noise, slot)[: kept + 1]):
                    found.add("future")
            alone = np.where(np.arange(_EXAMPLES)[:, None] == slot, tokens, other)
            if _differ(before, logits(tight, alone, noise, slot)):
                found.add("neighbour")
            if noise is None and _differ(before, logits(loose, tokens, None, slot)):
                found.add("padding")
        if "padding" in found:  # Another length is another trace, which may differ by itself.
            given = {"params": params}, *batch(tight, tokens)[:2]
            again = jax.jit(lambda *given: model.apply(*given))(*given)
            if _differ(np.asarray(forward(*given, None)), np.asarray(again)):
                return ["random"]
    return [name for name in LEAKS if name in found]


def _stirred(params: PyTree) -> PyTree:
    """Adds noise to parameters that start constant, since a gate of zeros would hide a leak."""
    rng = np.random.default_rng(1)

    def stir(path: tuple, leaf: jax.Array) -> jax.Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        values = np.asarray(leaf, np.float32)
        noise = 0.1 * rng.normal(size=leaf.shape) * (len(np.unique(values)) == 1)
        # State may be a variance.
        return jnp.asarray(
            values + (abs(noise) if path[0].key == MODEL_STATE else noise), leaf.dtype
        )

    return jax.tree.map_with_path(stir, params)


def _differ(a: np.ndarray, b: np.ndarray) -> bool:
    scale = np.abs(a).max(initial=0, where=np.abs(a) < _MASKED)
    return not np.allclose(a, b, rtol=_TOLERANCE, atol=_TOLERANCE * scale, equal_nan=True)
