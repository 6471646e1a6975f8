"""A user's file of inputs and outputs, split into tokens and held compactly."""

import array
import collections
import dataclasses
import functools
import hashlib
import itertools
import logging
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sgjax.data.examples import padded_rows
from sgjax.data.readers.answers import lists_answers
from sgjax.data.readers.columns import Columns
from sgjax.data.readers.formats import open_table
from sgjax.data.readers.json import text_of
from sgjax.data.readers.lines import FileError, quoted
from sgjax.errors import UsageError

MOST_EXAMPLES = 2_000_000
MOST_WORDS = 1000  # In one input or output.
MOST_VOCABULARY = 50_000
MOST_CATEGORIES = 1000
BETWEEN_COLUMNS, SPACE = "<sep>", "▁"  # Tokens of an input of several columns, and of characters.
# How R, pandas, spreadsheets and people write a missing number, in lower case.
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", ".", "?")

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
        before_ends = np.searchsorted(np.flatnonzero(marked), self.lengths.cumsum())
        return np.diff(before_ends, prepend=0) > 0

    def padded(self, ids: np.ndarray, width: int) -> np.ndarray:
        """[example, width]: the `ids` [word] of each example's words, then EOS, then PAD."""
        return padded_rows(ids[self.tokens], self.lengths, width)


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs:
    """A row for each input and output. An example with several accepted answers has several."""

    words: Sequence[str]
    source: Side
    target: Side
    categories: np.ndarray | None = None  # [row] of strings
    examples: np.ndarray | None = None  # [row]: equal within an example. None if each has one row.
    attributes: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # [row]

    def __len__(self) -> int:
        return len(self.source.lengths)

    def take(self, kept: np.ndarray) -> "Pairs":
        return Pairs(
            self.words, self.source.take(kept), self.target.take(kept), *self._labels(kept)
        )

    def at(self, rows: np.ndarray) -> "Pairs":
        return Pairs(self.words, self.source.at(rows), self.target.at(rows), *self._labels(rows))

    def grouped(self, sizes: Sequence[int]) -> "Pairs":
        """Makes each run of so many rows the answers of one example."""
        return dataclasses.replace(self, examples=np.arange(len(sizes)).repeat(sizes))

    def with_attributes(self, rows: Sequence[Mapping[str, Any]], origin: str) -> "Pairs":
        """Sets each row's. An attribute is numeric if all its values are numbers, or else text."""
        attributes = {}
        for name in sorted({name for row in rows for name in row}):
            values = pd.Series([row.get(name) for row in rows], dtype=object).replace("", None)
            if {str, bool}.intersection(map(type, values)):
                values = values.map(str, na_action="ignore")
            else:
                values = pd.to_numeric(values)
            if values.nunique() > MOST_CATEGORIES:
                things = f"values of the attribute {name!r}"
                raise UsageError(f"{origin}: {_over_limit(MOST_CATEGORIES, things, 'Bin them')}")
            attributes[name] = values.to_numpy()
        return dataclasses.replace(self, attributes=attributes)

    def _labels(self, rows: np.ndarray) -> list[Any]:
        labels = [None if each is None else each[rows] for each in (self.categories, self.examples)]
        return [*labels, {name: values[rows] for name, values in self.attributes.items()}]

    @property
    def first_rows(self) -> np.ndarray:
        """[row]: the first row of its example."""
        if self.examples is None:
            return np.arange(len(self))
        _, firsts, place = np.unique(self.examples, return_index=True, return_inverse=True)
        return firsts[place]

    @property
    def pair_hashes(self) -> np.ndarray:
        """[row]: 64 bits that equal pairs share, in any file."""
        return pair_hashes(self.source.hashes, self.target.hashes)

    @property
    def is_first(self) -> np.ndarray:
        return self.first_rows == np.arange(len(self))

    def used(self, side: Side) -> set[str]:
        return set(itertools.compress(self.words, side.counts(len(self.words))))

    def outside(self, side: Side, known: set[str]) -> np.ndarray:
        """[example]: whether that side has a word that is not `known`."""
        unknown = np.array([word not in known for word in self.words], bool)
        return side.any_by_example(unknown[side.tokens])

    def text(self, side: Side, example: int) -> str:
        first = side.lengths[:example].sum()
        return " ".join(self.words[t] for t in side.tokens[first : first + side.lengths[example]])

    def texts(self, side: Side) -> list[str]:
        words = map(self.words.__getitem__, side.tokens.data)
        return [" ".join(itertools.islice(words, length)) for length in side.lengths.tolist()]


def text_hash(text: str) -> bytes:
    """Of words with single spaces between them."""
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def pair_hashes(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return 3 * sources + targets


def tokenized(text: str, characters: bool) -> str:
    """With spaces between its tokens. An accent is the same, typed with its letter or after it."""
    text = unicodedata.normalize("NFC", text)
    return as_characters(text) if characters else text


def as_characters(text: str) -> str:
    return " ".join(SPACE.join(text.split()))


def read_pairs(path: Path, columns: Columns) -> Pairs:
    """Every example of the file, repeats included, in order: one for each accepted answer."""
    table = open_table(path, columns)

    def fault(number: int, complaint: str) -> UsageError:
        return FileError(path, number, complaint, table.unit)

    first = list(itertools.islice(table.rows, 1))
    if not first:
        raise UsageError(f"{path} holds no example. Give a file with one pair on each line.")
    try:
        places, further = columns.places(table)
        attributes = columns.attribute_places(table)
    except ValueError as error:
        raise fault(table.start, str(error)) from None
    has_answers = functools.cache(
        lambda: lists_answers(path, open_table(path, columns), *places[:2])
    )
    answers_per_row, empty_rows = array.array("i"), []
    values: list[dict[str, str]] = []

    def text(number: int, place: int, cell: Any, characters: bool = columns.characters) -> str:
        if (found := text_of(cell)) is None:
            name = table.names[place] if table.names else place
            complaint = "is missing" if cell is None else "holds several turns, objects or lists"
            raise fault(number, f"{name!r} {complaint}. Give one string or a list of words.")
        return tokenized(found, characters)

    def examples() -> Iterator[tuple[int, list[str]]]:
        for number, cells in itertools.chain(first, table.rows):
            parts = [text(number, place, cells[place]) for place in (places[0], *further)]
            source, cell = f" {BETWEEN_COLUMNS} ".join(parts), cells[places[1]]
            answers = cell if isinstance(cell, list) and has_answers() else [cell]
            targets = dict.fromkeys(text(number, places[1], answer) for answer in answers)
            category = [text(number, place, cells[place], False) for place in places[2:]]
            if not targets or not (table.empty_outputs or all(map(str.strip, targets))):
                remedy = 'Fill it in, or delete it if it is a title. In JSON, "" is an output.'
                raise fault(number, f"its output is empty. {remedy}")
            if not all(map(str.strip, (source, *targets))):
                empty_rows.append(number)
            answers_per_row.append(len(targets))
            if attributes:
                own = {n: (text_of(cells[at]) or "").strip() for n, at in attributes.items()}
                values.extend([own] * len(targets))
            yield from ((number, [source, target, *category]) for target in targets)

    pairs = collect(examples(), fault)
    pairs = pairs.with_attributes(_typed(values), str(path))
    if not (len(pairs.source.tokens) and len(pairs.target.tokens)):
        raise fault(table.start, "one side is empty throughout. Fill it in, or choose its column.")
    if empty_rows:
        _logger.warning(
            "%s, %s %d: an empty side is read as the empty string (%d in the file). Delete an "
            "example whose text is missing.",
            path,
            table.unit,
            empty_rows[0],
            len(empty_rows),
        )
    if len(answers_per_row) < len(pairs):
        return pairs.grouped(answers_per_row)
    unused = sorted(set(range(table.width)) - {*places, *further, *attributes.values()})
    unused = [place for place in unused if not table.names or table.names[place]]  # Not an index.
    if len(unused) > bool(columns.category and not columns.reads_category):
        _warn_of_clashes(path, pairs, places[1], unused)
    return pairs


def _typed(rows: Sequence[Mapping[str, str]]) -> list[dict[Any, Any]]:
    """Reads a column of attributes as numbers, if every cell is one or says that it is missing.

    A number with leading zeros is a code, so its column stays text.
    """
    table = pd.DataFrame(rows, dtype=object)
    for name, cells in table.items():
        numbers = pd.to_numeric(cells, errors="coerce")
        is_number = np.isfinite(numbers) & ~cells.str.match(r"0\d")
        if is_number.any() and cells[~is_number].str.lower().isin(_MISSING).all():
            table[name] = numbers.astype(object).where(is_number, None)
    return table.to_dict("records")


def _warn_of_clashes(path: Path, pairs: Pairs, target: int, unused: list[int]) -> None:
    """It proposes no columns, since an unused one may be the answer."""
    inputs = len(np.unique(pairs.source.hashes))
    if inputs < len(np.unique(pairs.pair_hashes)):
        _logger.warning(
            "%s: equal inputs have different outputs in column %d, such as %s, and column %s is "
            "unused. Name the answer's column in --target_column, and join the input's with + in "
            "--source_column.",
            path,
            target,
            quoted(pairs.text(pairs.target, 0)),
            " and ".join(map(str, unused)),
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
            if len(words) > MOST_WORDS:
                raise fault(number, _over_limit(MOST_WORDS, f"words in an {name}", "Shorten it"))
            tokens.extend(map(index.__getitem__, words))
            lengths.append(len(words))
            try:
                hashes += text_hash(" ".join(words))
            except UnicodeEncodeError:
                raise fault(number, f"its {name} has half of a surrogate pair. Fix it.") from None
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
