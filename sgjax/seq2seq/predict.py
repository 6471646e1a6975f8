"""Gives a user's inputs to the weights of a finished run."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sgjax import precision
from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.data.readers.pairs import MOST_WORDS
from sgjax.data.vocabulary import BOS, EOS, PAD, Vocabulary
from sgjax.engine import jaxprs
from sgjax.engine.users_code import libraries
from sgjax.errors import UsageError
from sgjax.models import activations
from sgjax.models.base import EncoderDecoder
from sgjax.models.decoding import decode
from sgjax.models.tagging import Tagger
from sgjax.models.transformer import DecoderOnly
from sgjax.seq2seq.architectures import DataFacts, build_model, has_fixed_length
from sgjax.seq2seq.settings import Seq2SeqSettings

_BATCH = 256
_decode = jax.jit(decode, static_argnums=(0, 3))


def translate(
    settings: Seq2SeqSettings, about: Mapping[str, Any], params: PyTree, inputs: Sequence[str]
) -> list[str]:
    """Decodes greedily. `about` is from `Task.describe`, so no data file is needed."""
    vocabulary = Vocabulary(about["words"])
    longest = about["longest"]
    model = _described_model(settings, about)
    known = dict.fromkeys(about["words"])
    rows = [vocabulary.encode(settings.tokens_of_input(text, known)) for text in inputs]
    most = longest - 1 if has_fixed_length(settings) else MOST_WORDS
    if wrong := [len(row) for row in rows if len(row) > most]:
        raise UsageError(f"An input has {wrong[0]} words. Give this model at most {most}.")
    limits = [_decode_length(about, len(row), most + 1) for row in rows]
    params = jax.device_put(params)
    outputs = []
    for first in range(0, len(rows), _BATCH):
        part = slice(first, first + _BATCH)
        source = jnp.asarray(padded_rows(rows[part]))
        with precision.policy(settings.precision), activations.eager_if_intercepted():
            decoded = _decode(model, params, source, max(limits[part])).tolist()
        outputs += [row[:end] for row, end in zip(decoded, limits[part], strict=True)]
    return list(map(vocabulary.decode, outputs))


def teacher_forced(
    settings: Seq2SeqSettings,
    about: Mapping[str, Any],
    params: PyTree,
    source: Any,
    target: Any = None,
) -> activations.Captured:
    """Returns logits [R, T, V] of each token of `target`, and what each layer returned.

    Both sides are texts, or ids as a run's data has them. The target is by default its own output.
    """
    vocabulary = Vocabulary(about["words"])
    known = dict.fromkeys(about["words"])
    model = _described_model(settings, about)

    def ids(side: Any) -> jax.Array:
        side = [side] if isinstance(side, str) else side
        if len(side) and isinstance(side[0], str):
            side = padded_rows(
                [vocabulary.encode(settings.tokens_of_input(t, known)) for t in side]
            )
        if np.ndim(side) != 2:
            raise UsageError(f"An input has the shape {np.shape(side)}. Give [example, token].")
        return jnp.asarray(side, jnp.int32)

    source = ids(source)
    params = jax.device_put(params)
    with activations.eager_if_intercepted():
        target = _decode(model, params, source, about["longest"]) if target is None else ids(target)
        return _captured(model, params, source, target)


@functools.partial(jax.jit, static_argnums=0)
def _captured(
    model: EncoderDecoder, params: PyTree, source: jax.Array, target: jax.Array
) -> activations.Captured:
    shifted = jnp.where(target == PAD, PAD, jnp.roll(target, 1, 1).at[:, 0].set(BOS))
    logits, found = activations.captured(model, params, *map(Tokens.one_per_row, (source, shifted)))
    encoder = {name: array for name, array in found.items() if name.startswith("encoder")}
    others = {name: array for name, array in found.items() if name not in encoder}
    if isinstance(model, Tagger):
        columns = source.shape[1]
    elif isinstance(model, DecoderOnly):
        columns = source.shape[1] + target.shape[1]
    else:
        columns = target.shape[1]
    layers = activations.by_token(encoder, *source.shape)
    return logits, layers | activations.by_token(others, len(target), columns)


def _decode_length(about: Mapping[str, Any], words: int, most: int) -> int:
    """Returns the output limit. It grows for an input longer than any in the run's data."""
    usual = max(1, about["longest_source"] - 1)
    factor = 1 if words <= usual else 2 * math.ceil(words / usual)
    return min(most, about["longest"] * factor)


def padded_rows(rows: Sequence[Sequence[int]]) -> np.ndarray:
    """Returns [row, token]: each row's tokens, then EOS, then PAD."""
    width = max(map(len, rows))
    return np.array([[*row, EOS] + [PAD] * (width - len(row)) for row in rows], np.int32)


def network_of(settings: Seq2SeqSettings, about: Mapping[str, Any]) -> dict[str, str]:
    """Hashes the jaxpr of a user's model, to tell later whether it has changed."""
    model = _described_model(settings, about)

    def logits(params: PyTree, ids: jax.Array) -> PyTree:
        tokens = Tokens.one_per_row(ids)
        return model.apply({"params": params}, tokens, tokens)

    def initial(ids: jax.Array) -> PyTree:
        key = jax.random.key(0, impl="threefry2x32")
        tokens = Tokens.one_per_row(ids)
        return model.init(key, tokens, tokens)["params"]

    ids = jax.ShapeDtypeStruct((2, about["longest"]), jnp.int32)
    with precision.policy("float32"):
        arguments = jax.eval_shape(initial, ids), ids
        names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(arguments)]
        (found,) = jaxprs.Hasher().outputs(jax.make_jaxpr(logits)(*arguments), names)
    return {"digest": found, "libraries": libraries()}


def _described_model(settings: Seq2SeqSettings, about: Mapping[str, Any]) -> EncoderDecoder:
    return build_model(settings, DataFacts.described(about))
