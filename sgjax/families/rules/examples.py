"""A run's words and prompts, as the examples of a language model."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from sgjax.arrays import Array
from sgjax.data.examples import Examples
from sgjax.data.pairs import Pairs
from sgjax.data.vocabulary import EOS
from sgjax.engine import runtime
from sgjax.engine.task import named_key, seed_of_data
from sgjax.families.rules import words
from sgjax.families.rules.languages import LANGUAGES
from sgjax.families.rules.settings import RulesSettings
from sgjax.seq2seq.corpus import Corpus

VALIDATION = "validation"
_VALIDATION_SIZE = 512
_FEWEST_SAMPLES = 256  # Of a split, when decoding samples. Its prompts are repeated to reach it.


class Drawn(NamedTuple):
    train: Array  # [word, max_length + 2]: BOS, the word, EOS and padding.
    validation: Array
    prompts: Mapping[str, Array]  # [prompt, symbol] for each split.


def drawn(settings: RulesSettings) -> Drawn:
    return _drawn(
        settings.language, settings.train_size, settings.max_length, seed_of_data(settings)
    )


def corpus(settings: RulesSettings) -> Corpus:
    sizes = settings.train_size, settings.max_length
    samples = _FEWEST_SAMPLES if settings.decoding == "sample" else 1
    batch_size = settings.words_per_batch if settings.lacks_positions else None
    return _corpus(settings.language, *sizes, seed_of_data(settings), samples, batch_size)


@functools.lru_cache(1024)
def _drawn(language: str, train_size: int, max_length: int, seed: int) -> Drawn:
    runtime.use_cores()  # This starts JAX.
    with jax.default_device(runtime.host_cpu()):
        return jax.device_get(_draw(language, train_size, max_length, np.uint32(seed)))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _draw(language: str, train_size: int, max_length: int, seed: jax.Array) -> Drawn:
    for_words, for_prompts = jax.random.split(named_key(seed, "data"))
    fresh = 0 if language in words.BLOCKS else _VALIDATION_SIZE  # L3 and L5 have no other words.
    rows = words.rows(words.draw(language, for_words, train_size + fresh, max_length))
    return Drawn(rows[:train_size], rows[-fresh:], words.prompts(language, for_prompts))


@functools.lru_cache(128)
def _corpus(
    language: str, train_size: int, max_length: int, seed: int, samples: int, batch_size: int | None
) -> Corpus:
    """Given a `batch_size`, all tokens of an example have its row in a batch as their position."""
    own = _drawn(language, train_size, max_length, seed)
    vocabulary = LANGUAGES[language].vocabulary

    def pairs(source: Array, target: Array, rows: np.ndarray, is_text: bool) -> Pairs:
        examples = Examples(source, target)
        if batch_size is not None:
            ids = (
                np.broadcast_to(rows[:, None], side.shape).astype(np.uint16) for side in examples
            )
            examples = Examples(source, target, *ids)
        found = Pairs.of_tokens(vocabulary.words, examples)
        source_side = found.source._replace(hashes=found.target.hashes) if is_text else found.source
        return dataclasses.replace(found, source=source_side, is_text=is_text)

    def texts(rows: Array) -> Pairs:
        numbers = np.arange(len(rows)) % (batch_size or 1)
        return pairs(np.full((len(rows), 1), EOS), rows[:, 1:], numbers, is_text=True)

    def prompts(symbols: Array) -> Pairs:
        numbers = np.tile(np.arange(len(symbols)), -(-samples // len(symbols)))
        ends = np.full((len(numbers), 1), EOS)
        return pairs(np.hstack([symbols[numbers], ends]), ends, numbers, is_text=False)

    parts = {"train": [texts(own.train)], VALIDATION: [texts(own.validation)]}
    parts |= {split: [prompts(symbols)] for split, symbols in own.prompts.items()}
    return Corpus(parts, given_vocabulary=vocabulary, decoded=tuple(own.prompts))
