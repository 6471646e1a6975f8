"""A user's file of inputs and outputs, split at white space and held compactly."""

import array
import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgjax.data.columns import Columns
from sgjax.data.formats import read_records
from sgjax.data.lines import FileError
from sgjax.data.vocabulary import EOS, PAD
from sgjax.errors import UsageError

MOST_EXAMPLES = 2_000_000
MOST_WORDS = 1000  # In one input or output.
MOST_VOCABULARY = 50_000
MOST_CATEGORIES = 1000


class Side(NamedTuple):
    """All inputs of a file, or all outputs."""

    tokens: np.ndarray  # [token]: indices into the file's words, one example after another.
    lengths: np.ndarray  # [example]
    hashes: np.ndarray  # [example]: 64 bits that equal texts share, in any file.

    def take(self, kept: np.ndarray) -> "Side":
        """The examples at which `kept` [example] is true."""
        return Side(
            self.tokens[np.repeat(kept, self.lengths)], self.lengths[kept], self.hashes[kept]
        )

    def counts(self, words: int) -> np.ndarray:
        """[word]: how often each occurs."""
        blocks = np.array_split(self.tokens, 1 + len(self.tokens) // 2**22)  # bincount widens them.
        return np.sum([np.bincount(block, minlength=words) for block in blocks], axis=0)

    def any_by_example(self, marked: np.ndarray) -> np.ndarray:
        """[example]: whether it has any of the tokens that are `marked` [token]."""
        return np.logical_or.reduceat(marked, self.lengths.cumsum() - self.lengths)

    def padded(self, ids: np.ndarray, width: int) -> np.ndarray:
        """[example, width]: the `ids` [word] of each example's words, then EOS, then PAD."""
        rows = np.full((len(self.lengths), width), PAD, ids.dtype)
        rows[np.arange(width) < self.lengths[:, None]] = ids[self.tokens]
        rows[np.arange(len(rows)), self.lengths] = EOS
        return rows


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs:
    words: Sequence[str]
    source: Side
    target: Side
    categories: np.ndarray | None = None  # [example] of strings

    def __len__(self) -> int:
        return len(self.source.lengths)

    def take(self, kept: np.ndarray) -> "Pairs":
        categories = None if self.categories is None else self.categories[kept]
        return Pairs(self.words, self.source.take(kept), self.target.take(kept), categories)

    def used(self, side: Side) -> set[str]:
        return set(itertools.compress(self.words, side.counts(len(self.words))))

    def outside(self, side: Side, known: set[str]) -> np.ndarray:
        """[example]: whether that side has a word that is not `known`."""
        return side.any_by_example(np.array([w not in known for w in self.words])[side.tokens])

    def text(self, side: Side, example: int) -> str:
        first = side.lengths[:example].sum()
        return " ".join(self.words[t] for t in side.tokens[first : first + side.lengths[example]])


def read_pairs(path: Path, columns: Columns) -> Pairs:
    """Every example of the file, repeats included, in order."""
    index: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    sides = [(array.array("H"), array.array("i"), bytearray()) for _ in range(2)]
    kinds: dict[str, str] = {}
    categories = []
    for count, (number, cells) in enumerate(read_records(path, columns), 1):
        for name, text, side in zip(("input", "output"), cells, sides, strict=False):
            tokens, lengths, hashes = side
            words = text.split()
            if not words:
                raise FileError(path, number, f"its {name} is empty. Mend or delete the line.")
            if len(words) > MOST_WORDS:
                raise _over_limit(path, number, MOST_WORDS, f"words in an {name}", "Shorten it")
            tokens.extend(map(index.__getitem__, words))
            lengths.append(len(words))
            hashes += hashlib.blake2b(" ".join(words).encode(), digest_size=8).digest()
        if len(cells) > len(sides):
            category = " ".join(cells[2].split()) or "(none)"
            categories.append(kinds.setdefault(category, category))
        if count > MOST_EXAMPLES:
            raise _over_limit(path, number, MOST_EXAMPLES, "examples", "Use a sample")
        if len(index) > MOST_VOCABULARY:
            remedy = "Split rare words into pieces"
            raise _over_limit(path, number, MOST_VOCABULARY, "distinct words", remedy)
        if len(kinds) > MOST_CATEGORIES:
            raise _over_limit(path, number, MOST_CATEGORIES, "categories", "Check the column")
    if not index:
        raise UsageError(f"{path} holds no example. Give a file with one pair on each line.")
    source, target = (
        Side(np.asarray(tokens), np.asarray(lengths), np.frombuffer(hashes, "<u8"))
        for tokens, lengths, hashes in sides
    )
    return Pairs(list(index), source, target, np.array(categories, object) if kinds else None)


def _over_limit(path: Path, number: int, limit: int, things: str, remedy: str) -> FileError:
    return FileError(path, number, f"this passes the limit of {limit:,} {things}. {remedy}.")
