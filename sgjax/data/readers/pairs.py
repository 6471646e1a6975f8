"""A user's file of inputs and outputs, split into tokens and held compactly."""

import array
import collections
import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgjax.data.readers.columns import Columns, Table
from sgjax.data.readers.formats import open_table
from sgjax.data.readers.json import text_of
from sgjax.data.readers.lines import FileError, is_text
from sgjax.data.vocabulary import EOS, PAD
from sgjax.errors import UsageError

MOST_EXAMPLES = 2_000_000
MOST_WORDS = 1000  # In one input or output.
MOST_VOCABULARY = 50_000
MOST_CATEGORIES = 1000
BETWEEN_COLUMNS, SPACE = "<sep>", "▁"  # Tokens of an input of several columns, and of characters.

Fault = Callable[[int, str], UsageError]  # From an example's number and what is wrong with it.

_logger = logging.getLogger(__name__)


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

    def at(self, rows: np.ndarray) -> "Side":
        lengths = self.lengths[rows]
        shifts = self.lengths.cumsum()[rows] - lengths.cumsum()
        places = np.arange(lengths.sum()) + shifts.repeat(lengths)
        return Side(self.tokens[places], lengths, self.hashes[rows])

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

    def at(self, rows: np.ndarray) -> "Pairs":
        categories = None if self.categories is None else self.categories[rows]
        return Pairs(self.words, self.source.at(rows), self.target.at(rows), categories)

    def used(self, side: Side) -> set[str]:
        return set(itertools.compress(self.words, side.counts(len(self.words))))

    def outside(self, side: Side, known: set[str]) -> np.ndarray:
        """[example]: whether that side has a word that is not `known`."""
        return side.any_by_example(np.array([w not in known for w in self.words])[side.tokens])

    def text(self, side: Side, example: int) -> str:
        first = side.lengths[:example].sum()
        return " ".join(self.words[t] for t in side.tokens[first : first + side.lengths[example]])

    def texts(self, side: Side) -> list[str]:
        words = map(self.words.__getitem__, side.tokens.data)
        return [" ".join(itertools.islice(words, length)) for length in side.lengths.tolist()]


def as_characters(text: str) -> str:
    return " ".join(SPACE.join(text.split()))


def read_pairs(path: Path, columns: Columns) -> Pairs:
    """Every example of the file, repeats included, in order."""
    table = open_table(path, columns)

    def fault(number: int, complaint: str) -> UsageError:
        return FileError(path, number, complaint, table.unit)

    first = list(itertools.islice(table.rows, 1))
    if not first:
        raise UsageError(f"{path} holds no example. Give a file with one pair on each line.")
    try:
        places, further = columns.places(table)
    except ValueError as error:
        raise fault(table.start, str(error)) from None
    table = table._replace(rows=itertools.chain(first, table.rows))
    pairs = collect(_wanted(table, places, further, columns.characters, fault), fault)
    unused = sorted(set(range(table.width)) - {*places, *further})
    unused = [place for place in unused if not table.names or table.names[place]]  # Not an index.
    if len(unused) > bool(columns.category and not columns.reads_category):
        _warn_of_clashes(path, pairs, places[0], unused)
    return pairs


def _wanted(
    table: Table, places: list[int], further: list[int], characters: bool, fault: Fault
) -> Iterator[tuple[int, list[str]]]:
    """Each row's input and output, with spaces between their tokens, and perhaps its category."""
    for number, cells in table.rows:
        texts = []
        for role, place in enumerate([*places, *further]):
            if (text := text_of(cells[place])) is None or not is_text(text):
                name = table.names[place] if table.names else place
                remedy = "Give a string or a list of words, in UTF-8."
                raise fault(number, f"{name!r} is missing or is no text. {remedy}")
            is_category = role == 2 < len(places)
            texts.append(as_characters(text) if characters and not is_category else text)
        if further:
            texts[0] = f" {BETWEEN_COLUMNS} ".join([texts[0], *texts[len(places) :]])
        yield number, texts[: len(places)]


def _warn_of_clashes(path: Path, pairs: Pairs, source: int, unused: list[int]) -> None:
    inputs = len(np.unique(pairs.source.hashes))
    if inputs < len(np.unique(pairs.source.hashes * 3 + pairs.target.hashes)):
        _logger.warning(
            "%s: equal inputs have different outputs, and column %s is unused. If it is part of "
            "the input, give --source_column=%d+%d.",
            *(path, " and ".join(map(str, unused)), source, unused[-1]),
        )


def collect(examples: Iterable[tuple[int, Sequence[str]]], fault: Fault) -> Pairs:
    """From each example's number, and its input, its output and perhaps its category."""
    index: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    sides = [(array.array("H"), array.array("i"), bytearray()) for _ in range(2)]
    kinds: dict[str, str] = {}
    categories = []
    for count, (number, cells) in enumerate(examples, 1):
        for name, text, side in zip(("input", "output"), cells, sides, strict=False):
            tokens, lengths, hashes = side
            words = text.split()
            if not words:
                raise fault(number, f"its {name} is empty. Mend or delete it.")
            if len(words) > MOST_WORDS:
                raise fault(number, _over_limit(MOST_WORDS, f"words in an {name}", "Shorten it"))
            tokens.extend(map(index.__getitem__, words))
            lengths.append(len(words))
            hashes += hashlib.blake2b(" ".join(words).encode(), digest_size=8).digest()
        if len(cells) > len(sides):
            category = " ".join(cells[2].split()) or "(none)"
            categories.append(kinds.setdefault(category, category))
        if count > MOST_EXAMPLES:
            raise fault(number, _over_limit(MOST_EXAMPLES, "examples", "Use a sample"))
        if len(index) > MOST_VOCABULARY:
            remedy = "Split rare words into pieces, or give --characters"
            raise fault(number, _over_limit(MOST_VOCABULARY, "distinct words", remedy))
        if len(kinds) > MOST_CATEGORIES:
            raise fault(number, _over_limit(MOST_CATEGORIES, "categories", "Check the column"))
    source, target = (
        Side(np.asarray(tokens), np.asarray(lengths), np.frombuffer(hashes, "<u8"))
        for tokens, lengths, hashes in sides
    )
    return Pairs(list(index), source, target, np.array(categories, object) if kinds else None)


def _over_limit(limit: int, things: str, remedy: str) -> str:
    return f"this passes the limit of {limit:,} {things}. {remedy}."
