"""Translates a user's inputs with the weights of finished runs."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sgjax import precision
from sgjax.data.vocabulary import EOS, PAD, UNKNOWN, Vocabulary
from sgjax.errors import UsageError, did_you_mean
from sgjax.models.decoding import decode
from sgjax.seq2seq.architectures import build_model
from sgjax.seq2seq.settings import Seq2SeqSettings

_BATCH = 256


def translate(
    settings: Seq2SeqSettings, about: Mapping[str, Any], params: Any, inputs: Sequence[str]
) -> list[str]:
    """One run's greedy outputs. `about` is what its task described, so no data file is needed."""
    vocabulary, longest = Vocabulary(about["words"]), about["longest"]
    model = build_model(settings, len(vocabulary), longest, about["cycles"])
    sources = _encode(vocabulary, longest, inputs)

    def outputs() -> Iterator[list[int]]:
        for first in range(0, len(sources), _BATCH):
            yield from _decode(model, params, sources[first : first + _BATCH], longest).tolist()

    with precision.policy(settings.precision):
        return list(map(vocabulary.decode, outputs()))


@functools.partial(jax.jit, static_argnums=(0, 3))
def _decode(model: Any, params: Any, sources: jax.Array, horizon: int) -> jax.Array:
    return decode(model, params, sources, horizon)


def _encode(vocabulary: Vocabulary, longest: int, inputs: Sequence[str]) -> np.ndarray:
    rows = []
    for words in map(str.split, inputs):
        if not 0 < len(words) < longest:
            raise UsageError(f"An input has {len(words)} words. Give 1 to {longest - 1}.")
        tokens = vocabulary.encode(words)
        if UNKNOWN in tokens:
            word, known = words[tokens.index(UNKNOWN)], vocabulary.words[UNKNOWN + 1 :]
            remedy = did_you_mean(word, known) or f" It knows {', '.join(known[:30])}."
            raise UsageError(f"The model has never seen the word {word!r}.{remedy}")
        rows.append([*tokens, EOS])
    width = max(map(len, rows))
    return np.array([row + [PAD] * (width - len(row)) for row in rows], np.int32)
