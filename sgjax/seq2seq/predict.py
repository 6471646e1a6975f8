"""Translates a user's inputs with the weights of finished runs."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sgjax.data.vocabulary import EOS, PAD, UNKNOWN
from sgjax.engine.checkpoints import Checkpoints
from sgjax.engine.program import matmul_precision
from sgjax.errors import UsageError, did_you_mean
from sgjax.models.decoding import greedy
from sgjax.seq2seq.task import Seq2SeqTask

_BATCH = 256


def translate(
    task: Seq2SeqTask, checkpoints: Checkpoints, notes: Mapping[str, Any], inputs: Sequence[str]
) -> list[str]:
    """The greedy outputs of the run whose record holds `notes`."""
    sources = _encode(task, inputs)
    weights = checkpoints.load_weights(notes["weights"])
    params = jax.tree.map(lambda leaf: leaf[notes["row"]], weights)

    def outputs() -> Iterator[list[int]]:
        for first in range(0, len(sources), _BATCH):
            batch = sources[first : first + _BATCH]
            yield from _decode(task.model, params, batch, task.longest).tolist()

    with matmul_precision(task.settings.precision):
        return list(map(task.vocabulary.decode, outputs()))


@functools.partial(jax.jit, static_argnums=(0, 3))
def _decode(model: Any, params: Any, sources: jax.Array, horizon: int) -> jax.Array:
    return greedy(model, params, sources, horizon)[0]


def _encode(task: Seq2SeqTask, inputs: Sequence[str]) -> np.ndarray:
    rows = []
    for words in map(str.split, inputs):
        if not 0 < len(words) < task.longest:
            raise UsageError(f"An input has {len(words)} words. Give 1 to {task.longest - 1}.")
        tokens = task.vocabulary.encode(words)
        if UNKNOWN in tokens:
            word, known = words[tokens.index(UNKNOWN)], task.vocabulary.words[UNKNOWN + 1 :]
            remedy = did_you_mean(word, known) or f" It knows {', '.join(known[:30])}."
            raise UsageError(f"The model has never seen the word {word!r}.{remedy}")
        rows.append([*tokens, EOS])
    width = max(map(len, rows))
    return np.array([row + [PAD] * (width - len(row)) for row in rows], np.int32)
