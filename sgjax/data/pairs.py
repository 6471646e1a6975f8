"""The examples of one file or split, as tokens that are held compactly."""

import array
import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sgjax.data.examples import SIDE_OF, Examples, in_rows_of, padded_rows
from sgjax.data.parsing import Arrays, input_key, output_key
from sgjax.data.vocabulary import EOS, PAD
from sgjax.errors import UsageError

MOST_EXAMPLES = 2_000_000
MOST_WORDS = 8192  # In one input or output.
MOST_VOCABULARY = 50_000
MOST_CATEGORIES = 1000

Fault = Callable[[int, str], UsageError]  # From an example's number and what is wrong with it.


class Side(NamedTuple):
    """All inputs of a file, or all outputs."""

    tokens: np.ndarray  # [token]: indices into the file's words, one example after another.
    lengths: np.ndarray  # [example]
    hashes: np.ndarray  # [example]: 64 bits that equal texts share, in any file.

    def at(self, rows: np.ndarray) -> "Side":
        return Side(self.tokens[_places(self.lengths, rows)], self.lengths[rows], self.hashes[rows])

    def counts(self, words: int) -> np.ndarray:
        """[word]: how often each occurs."""
        blocks = np.array_split(self.tokens, 1 + len(self.tokens) // 2**22)  # bincount widens them.
        return np.sum([np.bincount(block, minlength=words) for block in blocks], axis=0)

    def any_by_example(self, marked: np.ndarray) -> np.ndarray:
        """[example]: whether it has any of the tokens that are `marked` [token]."""
        before_ends = np.searchsorted(np.flatnonzero(marked), self.lengths.cumsum())
        return np.diff(before_ends, prepend=0) > 0


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs:
    """A row for each input and output. An example with several accepted answers has several.

    Attributes:
        categories: [row] of strings.
        examples: [row], equal within an example. None if each has one row.
        attributes: Each is [row].
        arrays: The optional ones of `Examples`, one row's entries after another's. A row has one
            for each word of its side, and one for the EOS.
        is_text: Whether every row is a language model's text, which is then the target.
        has_texts: Whether any is.
        wholes: [row], each example as it was given, if a metric reads those.
    """

    words: Sequence[str]
    source: Side
    target: Side
    categories: np.ndarray | None = None
    examples: np.ndarray | None = None
    attributes: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    arrays: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    is_text: bool = False
    has_texts: bool = False
    wholes: np.ndarray | None = None

    @classmethod
    def of_tokens(cls, words: Sequence[str], examples: Examples) -> "Pairs":
        """From padded rows of indices into `words`. Their hashes equal only others of this kind."""

        def side(rows: Any) -> Side:
            rows = np.asarray(rows)
            is_word = (rows != PAD) & (rows != EOS)
            return Side(rows[is_word], is_word.sum(1), row_hashes(rows))

        pairs = cls(words, side(examples.source), side(examples.target))
        arrays = {}
        for name, rows in examples.arrays.items():
            is_own = np.arange(rows.shape[1]) < pairs._entries(name)[:, None]
            arrays[name] = np.asarray(rows)[is_own]
        return dataclasses.replace(pairs, arrays=arrays)

    def __len__(self) -> int:
        return len(self.source.lengths)

    def take(self, kept: np.ndarray) -> "Pairs":
        """The rows at which `kept` [row] is true."""
        return self.at(np.flatnonzero(kept))

    def at(self, rows: np.ndarray) -> "Pairs":
        def of_rows(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[rows]

        return dataclasses.replace(
            self,
            source=self.source.at(rows),
            target=self.target.at(rows),
            categories=of_rows(self.categories),
            examples=of_rows(self.examples),
            wholes=of_rows(self.wholes),
            attributes={name: values[rows] for name, values in self.attributes.items()},
            arrays={n: own[_places(self._entries(n), rows)] for n, own in self.arrays.items()},
        )

    def padded(self, ids: np.ndarray, source_width: int, target_width: int) -> Examples:
        """The rows as the `ids` [word] of their words, then EOS, then PAD."""
        widths = {"source": source_width, "target": target_width}
        arrays = {
            name: in_rows_of(entries, self._entries(name), widths[SIDE_OF[name]])
            for name, entries in self.arrays.items()
        }
        source = padded_rows(ids[self.source.tokens], self.source.lengths, source_width)
        target = padded_rows(ids[self.target.tokens], self.target.lengths, target_width)
        return Examples(source, target, **arrays)

    def _entries(self, name: str) -> np.ndarray:
        """[row]: how many entries it has in this array."""
        return getattr(self, SIDE_OF[name]).lengths + 1

    def with_arrays(
        self, rows: Sequence[Arrays], are_texts: Sequence[bool], origin: str
    ) -> "Pairs":
        """Sets each row's arrays, and makes the hashes follow them."""
        if not (any(rows) or any(are_texts)):
            return self
        arrays = stacked(rows, self.target.lengths, origin)
        sides = zip(self.texts(self.source), self.texts(self.target), rows, are_texts, strict=True)
        keys = [
            (input_key(source, target, own, is_text), output_key(target, own))
            for source, target, own, is_text in sides
        ]
        of_source, of_target = (
            np.frombuffer(b"".join(map(text_hash, side)), "<u8") for side in zip(*keys, strict=True)
        )
        return dataclasses.replace(
            self,
            source=self.source._replace(hashes=of_source),
            target=self.target._replace(hashes=of_target),
            arrays=arrays,
            is_text=all(are_texts),
            has_texts=any(are_texts),
        )

    def with_wholes(self, rows: Sequence[Any]) -> "Pairs":
        return dataclasses.replace(self, wholes=np.fromiter(rows, object, len(rows)))

    @property
    def counted_words(self) -> np.ndarray:
        """[token]: whether each word of the targets counts."""
        if "values" in self.arrays:
            counts = ~np.isnan(self.arrays["values"]).all(1)
        elif "loss_mask" in self.arrays:
            counts = self.arrays["loss_mask"]
        else:
            return np.ones(len(self.target.tokens), bool)
        return np.delete(counts, self._entries("loss_mask").cumsum() - 1)

    @property
    def counted_target(self) -> Side:
        """The targets without the words that do not count."""
        if not self.arrays.keys() & {"values", "loss_mask"}:
            return self.target
        counts = self.counted_words
        so_far = np.append(0, counts.cumsum())[self.target.lengths.cumsum()]
        return Side(self.target.tokens[counts], np.diff(so_far, prepend=0), self.target.hashes)

    def grouped(self, sizes: Sequence[int]) -> "Pairs":
        """Makes each run of so many rows the answers of one example."""
        return dataclasses.replace(self, examples=np.arange(len(sizes)).repeat(sizes))

    def with_attributes(
        self, rows: Sequence[Mapping[str, Any]], origin: str, skips_wide: bool = False
    ) -> "Pairs":
        """Sets each row's. An attribute is numeric if all its values are numbers, or else text.

        One with too many values is refused or, with `skips_wide`, left out.
        """
        attributes = {}
        for name in sorted({name for row in rows for name in row}):
            values = pd.Series([row.get(name) for row in rows], dtype=object).replace("", None)
            if {str, bool}.intersection(map(type, values)):
                values = values.map(str, na_action="ignore")
            else:
                values = pd.to_numeric(values)
            if values.nunique() > MOST_CATEGORIES:
                if skips_wide:
                    continue
                things = f"values of the attribute {name!r}"
                raise UsageError(f"{origin}: {_over_limit(MOST_CATEGORIES, things, 'Bin them')}")
            attributes[name] = values.to_numpy()
        return dataclasses.replace(self, attributes=attributes)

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


def _places(lengths: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The indices of these rows' entries, in an array that has `lengths` [row] for each in turn."""
    own = lengths[rows]
    shifts = lengths.cumsum()[rows] - own.cumsum()
    return np.arange(own.sum()) + shifts.repeat(own)


def stacked(rows: Sequence[Arrays], target_lengths: np.ndarray, origin: str) -> Arrays:
    """Joins the rows' arrays end to end. In a row without a loss mask every token counts."""
    joined = {}
    for name in (name for name in SIDE_OF if any(name in row for row in rows)):
        if name == "loss_mask":
            parts = [
                row[name] if name in row else np.ones(length + 1, bool)
                for row, length in zip(rows, target_lengths, strict=True)
            ]
        else:
            check_alike(name, [row.get(name) for row in rows], origin)
            parts = [row[name] for row in rows]
        joined[name] = np.concatenate(parts)
    return joined


def check_alike(name: str, arrays: Sequence[np.ndarray | None], origin: str) -> None:
    """Refuses an optional array that only some examples have, or that has several widths."""
    what = "vectors as their source" if name == "vectors" else name
    if any(one is None for one in arrays):
        raise UsageError(f"{origin}: only some examples have {what}. Give that to all, or to none.")
    widths = sorted({one.shape[1:] for one in arrays if one is not None})
    if len(widths) > 1:
        raise UsageError(
            f"{origin}: some {name} have {widths[0][0]} numbers at each place, and others "
            f"{widths[1][0]}. Pad them to one width."
        )


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """64 bits for each of rows [row, ...]. Zeros at a row's end change nothing."""
    rows = rows.reshape(len(rows), -1)
    if rows.dtype.kind == "f":
        rows = rows.astype(np.float32).view(np.uint32)
    factors = pd.util.hash_array(np.arange(1, rows.shape[1] + 1)) | np.uint64(1)
    total = np.zeros(len(rows), np.uint64)
    for column, factor in zip(rows.T, factors, strict=True):
        total += column.astype(np.uint64) * factor
    return pd.util.hash_array(total)


def text_hash(text: str) -> bytes:
    """Of words with single spaces between them."""
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def pair_hashes(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return 3 * sources + targets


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
