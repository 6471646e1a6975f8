"""Finds out whether a model reads what it must not, by changing that and watching its logits."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import MODEL_STATE, PyTree
from sgjax.config import user_code
from sgjax.data.examples import SIDE_OF, Examples, padded_rows
from sgjax.data.packing import Batch, Packing, in_rows
from sgjax.data.vocabulary import EOS, PAD, UNKNOWN
from sgjax.errors import UsageError
from sgjax.models.base import EncoderDecoder
from sgjax.models.dropout import DropoutRng
from sgjax.prng import cheap_key
from sgjax.seq2seq import user_models
from sgjax.seq2seq.architectures import architecture_of, build_model
from sgjax.seq2seq.facts import DataFacts
from sgjax.seq2seq.settings import SequenceSettings

_TOLERANCE = 1e-4  # Relative. Rounding stays far below it.
_MASKED = 1e3  # A larger logit is taken for a mask, and must not set the scale of the others.
_EXAMPLES = 4
_LESS_PADDING = 2  # Columns.
_MOST_CUTS = 128  # Of a target, each of which takes a pass.

LEAKS = {
    "future": "reads future target tokens. Make the decoder causal.",
    "later_source": "reads later places of the source, where the next vector holds each answer. "
    "Make it causal.",
    "padding": "reads padding: its logits change with the padded length. Mask the id 0.",
    "neighbour": "reads other examples of the batch, as batch norm does. Keep each to itself.",
    "nan": "gives logits that are not finite. Give any table of positions a row for each token, "
    "and mask with a large number, not with infinity.",
    "random": "draws from Python's or NumPy's random numbers, which follow no seed and differ from "
    "one trace to the next. Draw with jax.random, from the key or the rngs that it is given.",
}


def check(
    settings: SequenceSettings,
    facts: DataFacts,
    lengths: Iterable[tuple[int, int]],
    causal: bool = False,
) -> None:
    """Refuses a model that leaks at any of these `lengths`: the tokens of a source and a target.

    Args:
        causal: Whether the value at a place must not depend on the source's later places either.
    """
    name = settings.architecture
    if not user_models.is_named(name):
        if causal and not architecture_of(name).decoder_only:
            raise UsageError(
                f"--model={name} reads its source in both directions, and in these examples the "
                "next vector holds each answer. Give --model=decoder_only, or another such model."
            )
        return
    model = build_model(settings, facts)
    for source, target in sorted(set(lengths)):
        where = f"on inputs of {source - 1} words and outputs of {target - 1}"
        with user_code.wrap_user_errors("model", name, f"fails {where}"):
            leaks = _cached_leaks(model, facts, source, target, causal, user_code.command())
        if leaks:
            reasons = " It also ".join(LEAKS[leak] for leak in leaks)
            raise UsageError(f"--model={name}, {where}, {reasons}")


@functools.lru_cache(256)  # Many conditions have the same lengths.
def _cached_leaks(
    model: EncoderDecoder,
    facts: DataFacts,
    source: int,
    target: int,
    causal: bool,
    command: user_code.Command,
) -> list[str]:
    return find_leaks(model, facts, source, target, causal)


def find_leaks(
    model: EncoderDecoder, facts: DataFacts, source: int, target: int, causal: bool = False
) -> list[str]:
    """The keys of LEAKS that apply, on examples of up to so many tokens with their EOS."""
    key = jax.random.key(0, impl="threefry2x32")
    with jax.default_matmul_precision("highest"):
        probe = _Probe(model, facts, np.array([source, target]), key)
        rngs = (None, DropoutRng.draw(0.1, key))
        found = {
            "future": any(probe.reads_ahead("target", rng) for rng in rngs),
            "later_source": causal and any(probe.reads_ahead("source", rng) for rng in rngs),
            "padding": probe.reads_padding(),
            "neighbour": any(map(probe.reads_neighbours, rngs)),
            "nan": not probe.was_finite,
        }
        # Another length is another trace, which may differ by itself.
        if found["padding"] and probe.traces_differ():
            return ["random"]
    return [name for name, leaks in found.items() if leaks]


class _Probe:
    """Gives random examples to a model with random weights.

    Attributes:
        was_finite: Whether every logit so far was.
    """

    def __init__(
        self, model: EncoderDecoder, facts: DataFacts, room: np.ndarray, key: jax.Array
    ) -> None:
        """`room` [2] has the tokens of the longest source and of the longest target."""
        self._model, self._facts, self._room = model, facts, room
        self._random = np.random.default_rng(0)
        self._packing = self._layout(room)
        # The first fills its room, and the others end ever earlier.
        shares = np.array([1, 0.75, 0.5, 0])[:, None]
        self._lengths = np.ceil(shares * (room - 1)).astype(int)  # [example, side], without EOS.
        self._examples = self._draw(self._lengths)
        # These fill their rooms, since where a target ends is a secret too.
        self._others = self._draw(np.broadcast_to(room - 1, self._lengths.shape))
        batch = self._packing.pack(self._examples)
        variables = jax.jit(model.init)(cheap_key(key), batch.source, batch.target)
        self._variables = {"params": _stirred(variables["params"])}
        self._pack = jax.jit(self._packing.pack)
        self._forward = jax.jit(model.apply)
        self.was_finite = True

    def reads_ahead(self, side: str, rng: DropoutRng | None) -> bool:
        """Whether the outputs up to some place change with what this side has after it.

        The target's label at that place changes too, since it is what the output predicts.
        """
        examples, others = self._examples, self._others
        names = [side, *(name for name in examples.arrays if SIDE_OF[name] == side)]
        for slot in range(_EXAMPLES):
            before = self._logits(examples, rng, slot)
            last = len(before) - (1 if side == "target" else 2)  # An EOS has no value.
            # The last examples only add short lengths, so a few places will do.
            cuts = np.linspace(0, last, _MOST_CUTS >> slot).round().astype(int)
            for cut in np.unique(cuts[cuts >= 0]):
                changed = {name: getattr(examples, name).copy() for name in names}
                for name, array in changed.items():
                    first = cut if name == "target" else cut + 1
                    array[slot, first:] = getattr(others, name)[slot, first:]
                after = self._logits(examples._replace(**changed), rng, slot)
                if _differ(before[: cut + 1], after[: cut + 1]):
                    return True
        return False

    def reads_neighbours(self, rng: DropoutRng | None) -> bool:
        for slot in range(_EXAMPLES):
            among_others = jax.tree.map(np.copy, self._others)
            for array, own in zip(
                *map(jax.tree.leaves, (among_others, self._examples)), strict=True
            ):
                array[slot] = own[slot]
            before = self._logits(self._examples, rng, slot)
            if _differ(before, self._logits(among_others, rng, slot)):
                return True
        return False

    def reads_padding(self) -> bool:
        # A source and a target of one word each need two tokens.
        room = np.maximum(self._room - _LESS_PADDING, np.minimum(self._room, 2))
        examples = self._draw(np.minimum(self._lengths, room - 1))
        tight = self._layout(room).pack(examples)
        return any(
            _differ(self._logits(examples, None, slot), self._of_slot(tight, None, slot))
            for slot in range(_EXAMPLES)
        )

    def traces_differ(self) -> bool:
        source, target, *_ = self._pack(self._examples)
        traced_again = jax.jit(lambda *given: self._model.apply(*given))
        first = self._forward(self._variables, source, target, None)
        return _differ(np.asarray(first), np.asarray(traced_again(self._variables, source, target)))

    def _layout(self, room: np.ndarray) -> Packing:
        rows = np.arange(_EXAMPLES).reshape(-1, 2 if self._model.packs else 1)
        return in_rows((tuple(room.tolist()),) * _EXAMPLES, rows.tolist())

    def _draw(self, lengths: np.ndarray) -> Examples:
        def side(counts: np.ndarray, width: int) -> np.ndarray:
            ids = self._random.integers(UNKNOWN + 1, self._model.vocabulary, counts.sum())
            return padded_rows(ids, counts, width)

        facts, (source_width, target_width) = self._facts, self._room
        source_counts = np.maximum(lengths[:, 0], int(facts.is_text))  # A text has its BOS.
        examples = Examples(side(source_counts, source_width), side(lengths[:, 1], target_width))
        if facts.has_position_ids:  # Few values, so that many tie, and in any order.
            values = self._random.integers(0, facts.longest, 4)
            ids = (self._random.choice(values, side.shape) for side in examples)
            examples = Examples(*examples, *ids)
        if facts.features:
            vectors = self._random.normal(size=(*examples.source.shape, facts.features))
            is_word = examples.source[..., None] > EOS
            examples = examples._replace(vectors=np.where(is_word, vectors, 0).astype(np.float32))
        return examples

    def _logits(self, examples: Examples, rng: DropoutRng | None, slot: int) -> np.ndarray:
        return self._of_slot(self._pack(examples), rng, slot)

    def _of_slot(self, batch: Batch, rng: DropoutRng | None, slot: int) -> np.ndarray:
        """Returns the logits [token, V] of the example in `slot`."""
        every = np.asarray(self._forward(self._variables, batch.source, batch.target, rng))
        self.was_finite &= bool(np.isfinite(every).all())
        is_own = np.asarray(batch.target.segments) == slot + 1
        return every[is_own & (np.asarray(batch.labels) != PAD)]


def _stirred(params: PyTree) -> PyTree:
    """Adds noise to parameters that start constant, since a gate of zeros would hide a leak."""
    rng = np.random.default_rng(1)

    def stir(path: tuple, leaf: jax.Array) -> jax.Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        values = np.asarray(leaf, np.float32)
        noise = 0.1 * rng.normal(size=leaf.shape)
        if len(np.unique(values)) > 1:
            return leaf
        if path[0].key == MODEL_STATE:  # It may be a variance.
            noise = abs(noise)
        return jnp.asarray(values + noise, leaf.dtype)

    return jax.tree.map_with_path(stir, params)


def _differ(a: np.ndarray, b: np.ndarray) -> bool:
    scale = np.abs(a).max(initial=0, where=np.abs(a) < _MASKED)
    return not np.allclose(a, b, rtol=_TOLERANCE, atol=_TOLERANCE * scale, equal_nan=True)
