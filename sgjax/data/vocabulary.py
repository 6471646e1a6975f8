"""Words and their token ids. One vocabulary serves a task's inputs and outputs."""

import itertools
from collections.abc import Iterable

import numpy as np

PAD, BOS, EOS, UNKNOWN = range(4)
_SPECIAL_WORDS = ("<pad>", "<bos>", "<eos>", "<unk>")


class Vocabulary:
    """A `closed` one is for a language whose words are all known, and has no UNKNOWN token."""

    def __init__(self, words: Iterable[str], closed: bool = False) -> None:
        special = _SPECIAL_WORDS[:UNKNOWN] if closed else _SPECIAL_WORDS
        self.closed = closed
        self.ordinary_words = ordinary = tuple(dict.fromkeys(words))
        self.words = (*special, *ordinary)
        self._ids = {word: token for token, word in enumerate(ordinary, len(special))}

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        return list(map(self._ids.get, words, itertools.repeat(UNKNOWN)))

    def is_unknown(self, tokens: np.ndarray) -> np.ndarray:
        return np.zeros(tokens.shape, bool) if self.closed else tokens == UNKNOWN

    def rows_of(self, other: "Vocabulary") -> list[int]:
        """For each token of `other`, the token of the same word here, or -1."""
        ordinary = [self._ids.get(word, -1) for word in other.ordinary_words]
        return [*range(len(_SPECIAL_WORDS)), *ordinary]

    def decode(self, tokens: Iterable[int]) -> str:
        """The words before the first end or padding token."""
        words = []
        for token in tokens:
            if token in (EOS, PAD):
                break
            words.append(self.words[token])
        return " ".join(words)
