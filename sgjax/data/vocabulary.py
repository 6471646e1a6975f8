"""Words and their token ids. One vocabulary serves a task's inputs and outputs."""

from collections.abc import Iterable

PAD, BOS, EOS, UNKNOWN = range(4)
_SPECIAL_WORDS = ("<pad>", "<bos>", "<eos>", "<unk>")


class Vocabulary:
    def __init__(self, words: Iterable[str]) -> None:
        ordinary = list(dict.fromkeys(words))
        self.words = (*_SPECIAL_WORDS, *ordinary)
        self._ids = {word: token for token, word in enumerate(ordinary, len(_SPECIAL_WORDS))}

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def decode(self, tokens: Iterable[int]) -> str:
        """The words before the first end or padding token."""
        words = []
        for token in tokens:
            if token in (EOS, PAD):
                break
            words.append(self.words[token])
        return " ".join(words)
