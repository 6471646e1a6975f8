"""A user's file of inputs and outputs, split into tokens and held compactly."""

import array
import ast
import functools
import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sgjax.data import parsing
from sgjax.data.pairs import Pairs, collect
from sgjax.data.parsing import Arrays, tokenized
from sgjax.data.readers.answers import lists_answers
from sgjax.data.readers.columns import Columns, Table
from sgjax.data.readers.formats import open_table
from sgjax.data.readers.json import text_of, with_numbers
from sgjax.data.readers.lines import FileError, filled_lines, quoted
from sgjax.errors import UsageError

BETWEEN_COLUMNS = "<sep>"  # The token between the columns of one input.
# How R, pandas, spreadsheets and people write a missing number, in lower case.
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", ".", "?")
_SAMPLE_ROWS = 200
_PRINTED_ARRAY = re.compile(r"\[\s*-?\d[\d.]*(\s+-?\d[\d.]*)+\]|(array|tensor)\(\[.*\].*\)", re.S)

_logger = logging.getLogger(__name__)


def read_pairs(path: Path, columns: Columns) -> Pairs:
    """Every example of the file, repeats included, in order: one for each accepted answer."""
    table = open_table(path, columns)
    first = list(itertools.islice(table.rows, _SAMPLE_ROWS))
    if not first:
        raise UsageError(f"{path} holds no example. Give a file with one pair on each line.")
    reader = _Reader(path, table, columns)
    reader.refuse_printed_lists(first)
    pairs = collect(reader.examples(itertools.chain(first, table.rows)), reader.fault)
    pairs = pairs.with_attributes(_typed(reader.attributes), str(path))
    if reader.arrays or reader.is_text:
        arrays = [reader.arrays.get(row, {}) for row in range(len(pairs))]
        pairs = pairs.with_arrays(arrays, [reader.is_text] * len(pairs), str(path))
    if columns.reading.keeps_examples:
        pairs = pairs.with_wholes(reader.wholes)
    if not ((len(pairs.source.tokens) or reader.is_text) and len(pairs.target.tokens)):
        raise reader.fault(
            table.start, "one side is empty throughout. Fill it in, or choose its column."
        )
    if (
        columns.reading.output == "tags"
        and pairs.source.lengths.max() == 1
        and table.unit == "line"
    ):
        _refuse_word_on_each_line(path)
    if reader.empty_rows:
        _logger.warning(
            "%s, %s %d: an empty side is read as the empty string (%d in the file). Delete an "
            "example whose text is missing.",
            path,
            table.unit,
            reader.empty_rows[0],
            len(reader.empty_rows),
        )
    if len(reader.answers_per_row) < len(pairs):
        return pairs.grouped(reader.answers_per_row)
    if len(reader.unused) > bool(columns.category and not columns.reads_category):
        _warn_of_clashes(path, pairs, reader.target, reader.unused)
    return pairs


class _Reader:
    """Turns a table's rows into texts, and notes what else each of them has.

    Attributes:
        sources: The places of the columns that form the input. A language model's text has none.
        arrays: By the number of its pair, for those that have any.
    """

    def __init__(self, path: Path, table: Table, columns: Columns) -> None:
        self._path, self._table, self._columns = path, table, columns
        try:
            self.sources, self.target, self._category = columns.places(table)
            self._attribute_places = columns.attribute_places(table)
        except ValueError as error:
            raise self.fault(table.start, str(error)) from None
        self._array_places = columns.array_places(table)
        self.is_text = not self.sources
        self.answers_per_row = array.array("i")
        self.empty_rows: list[int] = []
        self.attributes: list[dict[str, str]] = []
        self.arrays: dict[int, Arrays] = {}
        self.wholes: list[dict[Any, Any]] = []

    @property
    def unused(self) -> list[int]:
        """The places of the columns that are not read. One without a name is an index."""
        used = {*self.sources, self.target, *self._category}
        used |= {*self._attribute_places.values(), *self._array_places.values()}
        names = self._table.names
        return [
            at for at in range(self._table.width) if at not in used and (not names or names[at])
        ]

    def fault(self, number: int, complaint: str) -> UsageError:
        return FileError(self._path, number, complaint, self._table.unit)

    def examples(
        self, rows: Iterator[tuple[int, Sequence[Any]]]
    ) -> Iterator[tuple[int, list[str]]]:
        count = 0
        for number, cells in rows:
            source, targets, arrays = self._sides(number, cells)
            category = [
                tokenized(self._text(number, at, cells[at]), False) for at in self._category
            ]
            if not targets or not (self._table.empty_outputs or all(map(str.strip, targets))):
                remedy = 'Fill it in, or delete it if it is a title. In JSON, "" is an output.'
                raise self.fault(number, f"its output is empty. {remedy}")
            if not all(map(str.strip, targets)) or not (self.is_text or source.strip()):
                self.empty_rows.append(number)
            self.answers_per_row.append(len(targets))
            if self._attribute_places:
                places = self._attribute_places.items()
                own = {name: (text_of(cells[at]) or "").strip() for name, at in places}
                self.attributes += [own] * len(targets)
            if self._columns.reading.keeps_examples:
                self.wholes += [self._whole(cells)] * len(targets)
            if arrays:
                self.arrays |= dict.fromkeys(range(count, count + len(targets)), arrays)
            count += len(targets)
            yield from ((number, [source, target, *category]) for target in targets)

    def _sides(self, number: int, cells: Sequence[Any]) -> tuple[str, list[str], Arrays]:
        """Returns a row's input, its distinct answers and its arrays."""
        reading = self._columns.reading
        source: Any
        if len(self.sources) == 1 and parsing.holds_vectors(cells[self.sources[0]]):
            source = cells[self.sources[0]]
        else:
            parts = (self._text(number, at, cells[at]) for at in self.sources)
            source = f" {BETWEEN_COLUMNS} ".join(tokenized(p, reading.characters) for p in parts)
        cell = cells[self.target]
        targets: list[Any]
        if reading.output == "values":
            targets = [cell]
        else:
            is_list = isinstance(cell, list)
            answers = cell if is_list and self._has_answers else [cell]
            is_whole = reading.output == "label" or (reading.output == "tags" and is_list)
            texts = (self._text(number, self.target, answer) for answer in answers)
            split = reading.characters and not is_whole
            targets = list(dict.fromkeys(tokenized(text, split) for text in texts))
        listed = {name: cells[at] for name, at in self._array_places.items()}
        is_plain = isinstance(source, str) and not listed and not self.is_text
        if is_plain and reading.output in ("sequence", "label"):
            return source, targets, {}
        as_words = reading._replace(characters=False)
        try:
            sides = [parsing.read_sides(source, t, listed, as_words, self.is_text) for t in targets]
        except ValueError as error:
            raise self.fault(number, str(error)) from None
        if not sides:
            return "", [], {}
        if len(sides) > 1 and any(arrays.keys() - {"vectors"} for *_, arrays in sides):
            raise self.fault(number, "it has several answers, and arrays for one. Keep one answer.")
        return sides[0][0], [target for _, target, _ in sides], sides[0][2]

    @functools.cached_property
    def _has_answers(self) -> bool:
        if self.is_text:
            return False
        again = open_table(self._path, self._columns)
        return lists_answers(self._path, again, self.sources[0], self.target)

    def _text(self, number: int, place: int, cell: Any) -> str:
        if (found := text_of(cell)) is None:
            complaint = "is missing" if cell is None else "holds several turns, objects or lists"
            remedy = "Give one string or a list of words."
            raise self.fault(number, f"{self._name(place)!r} {complaint}. {remedy}")
        return found

    def _name(self, place: int) -> str | int:
        return self._table.names[place] if self._table.names else place

    def _whole(self, cells: Sequence[Any]) -> dict[Any, Any]:
        """A row by its columns' names or positions, and by those that a generator would use."""
        whole = {self._name(at): with_numbers(cell) for at, cell in enumerate(cells)}
        if self.is_text:
            return {"text": with_numbers(cells[self.target])} | whole
        sides = {"source": cells[self.sources[0]], "target": cells[self.target]}
        return with_numbers(sides) | whole

    def refuse_printed_lists(self, rows: Sequence[tuple[int, Sequence[Any]]]) -> None:
        """Split at its spaces, `[4, 17]` would give the words `[4,` and `17]`."""
        if self._columns.reading.characters:
            return
        for place in (*self.sources, self.target, *self._array_places.values()):
            texts = [(n, cells[place]) for n, cells in rows if isinstance(cells[place], str)]
            printed = [(n, text) for n, text in texts if _is_printed_list(text)]
            is_bracketed = all(text.rstrip().endswith(("]", ")")) for _, text in texts)
            if printed and is_bracketed and 2 * len(printed) >= len(texts):
                number, text = printed[0]
                raise self.fault(
                    number,
                    f"{quoted(text)} is a printed list, whose brackets would become parts of "
                    "words. Save the lists as JSON Lines or Parquet, or join their items with "
                    "spaces. If the brackets are meant as tokens, put spaces around them.",
                )


def _is_printed_list(text: str) -> bool:
    """Whether it is Python's, JSON's or NumPy's text of a list with several items."""
    if _PRINTED_ARRAY.fullmatch(text):
        return True
    if not re.fullmatch(r"\[\S.*,.*\S\]", text, re.S):
        return False
    try:
        return isinstance(ast.literal_eval(text), list)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return False


def _refuse_word_on_each_line(path: Path) -> None:
    numbers = [number for number, _ in filled_lines(path)]
    if numbers[-1] - numbers[0] >= len(numbers):
        raise UsageError(
            f"{path} has a word on each line and blank lines between, as sentences in CoNLL's "
            "layout do. Name it .conll to read it so. For single words, give --output=label."
        )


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
