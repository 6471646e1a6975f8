"""Reads TSV and CSV files as people save them: finds the delimiter, the title and the header."""

import collections
import csv
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from sgjax.data.columns import Columns, Table, is_usual_name
from sgjax.data.lines import FileError, filled_lines, numbered_lines, quoted, suffix_of

Record = tuple[int, list[str]]  # A line's number, and its cells.

_DELIMITERS = {"\t": "tabs", "|||": "bars", ",": "commas", ";": "semicolons"}
_UNQUOTED = ("\t", "|||")  # Text does not hold these, so their files need no quotes.
_ARROW = re.compile(r"=>|->|→|\|")
_SAMPLE_ROWS = 1000
_MOST_TITLE_ROWS = 5
_FEWEST_ROWS_TO_DOUBT = 20  # In a shorter TSV file, a row of unique words is nothing unusual.
_QUOTED_CELL = re.compile(r' *"((?:[^"]|"")*)" *')
_MOST_LABEL_WORDS = 4
_REGULAR = 0.8  # Of the rows.

_logger = logging.getLogger(__name__)


def read_delimited(path: Path, columns: Columns) -> Table:
    delimiter = _delimiter(path, columns)
    rows = _rows(path, delimiter)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    at = _header_row(path, sample, columns)
    names = None if at is None else sample[at][1]
    width = len(names) if names else _usual_width(sample)
    if not (columns.source and columns.target):
        _refuse_split_text(path, sample[at + 1 if at is not None else 0 :], delimiter, bool(names))
    if names is None and columns.header is None:
        _refuse_unknown_header(path, sample, delimiter)
    if names is None and not columns.source and width > 2 + bool(columns.category):
        _refuse_ids(path, sample)
    if at:
        _logger.info(
            "%s: the header is line %d. What stands above it is left out.", path, sample[at][0]
        )
    below = itertools.chain(sample[0 if at is None else at + 1 :], rows)
    return Table(names, width, _regular(path, below, names, width, delimiter), sample[at or 0][0])


def _regular(
    path: Path, rows: Iterator[Record], names: list[str] | None, width: int, delimiter: str
) -> Iterator[Record]:
    for number, cells in rows:
        if cells == names:  # Files that were joined repeat their header.
            continue
        if len(cells) > width or (len(cells) == 1 < width and delimiter not in _line(path, number)):
            remedy = "Put quotes around a cell that holds the delimiter."
            if len(cells) == 1:
                remedy = "Delete the line if it is a title or a note, or join it to its example."
            elif delimiter == "\t":
                remedy = "Replace any tab inside a cell by a space."
            raise FileError(
                path,
                number,
                f"{_DELIMITERS[delimiter]} split it into {len(cells)}, but the file has {width} "
                f"columns. {remedy}",
            )
        yield number, cells + [""] * (width - len(cells))


def _line(path: Path, number: int) -> str:
    return next(itertools.islice(numbered_lines(path), number - 1, None))[1]


def _rows(path: Path, delimiter: str) -> Iterator[Record]:
    """The rows that are not blank, without their trailing empty cells."""
    rows = (_split_rows if delimiter in _UNQUOTED else _csv_rows)(path, delimiter)
    for number, cells in rows:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _split_rows(path: Path, delimiter: str) -> Iterator[Record]:
    """Quotes are text in a TSV file, unless they enclose a whole cell as a spreadsheet's do."""
    opens_a_cell = False
    for number, line in numbered_lines(path):
        cells = line.split(delimiter)
        if opens_a_cell and cells[0].endswith('"') and cells[0].count('"') % 2:
            raise FileError(path, number - 1, "a cell spans lines. Join them, or save it as CSV.")
        opens_a_cell = cells[-1].startswith('"') and cells[-1].count('"') % 2 == 1
        if '"' in line:
            matches = map(_QUOTED_CELL.fullmatch, cells)
            cells = [
                m[1].replace('""', '"') if m else c for m, c in zip(matches, cells, strict=True)
            ]
        yield number, cells


def _csv_rows(path: Path, delimiter: str) -> Iterator[Record]:
    quoted_cell = re.compile(f'((?:^|(?<={delimiter})) *"(?:[^"]|"")*+") *')

    def lines() -> Iterator[str]:
        """Without the spaces after a quoted cell, which the csv module takes for a fault."""
        for number, line in numbered_lines(path):
            starts_a_row = number == first_line and '" ' in line
            yield (quoted_cell.sub(r"\1", line) if starts_a_row else line) + "\n"

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    first_line = 1
    try:
        for cells in reader:
            yield first_line, cells
            first_line = reader.line_num + 1
    except csv.Error as error:
        complaint = f"its quotes do not pair up ({error}). Quote the whole cell, and double any"
        raise FileError(path, first_line, f"{complaint} quote inside it.") from None


def _delimiter(path: Path, columns: Columns) -> str:
    """The delimiter under which the file has a header or, failing that, the most regular rows."""
    candidates = ["\t"] if suffix_of(path) in (".tsv", ".tab") else list(_DELIMITERS)
    if suffix_of(path) == ".csv":
        candidates.remove("|||")
    fits, faults = {}, []
    for delimiter in candidates:
        sample: list[Record] = []
        try:
            sample.extend(itertools.islice(_rows(path, delimiter), _SAMPLE_ROWS))
        except FileError as error:
            faults.append(error)
            sample.append((0, []))  # Reading the whole file reports it, if this delimiter wins.
        width = _usual_width(sample)
        if width > 1:
            regular = sum(len(cells) == width for _, cells in sample) / len(sample)
            named = any(
                len(c) > 1 and columns.is_header(c) for _, c in sample[: _MOST_TITLE_ROWS + 1]
            )
            # Text is full of commas, so tabs on most rows say more than commas on all.
            sure = (delimiter == mark and regular > 0.5 for mark in _UNQUOTED)
            fits[delimiter] = (named, *sure, min(regular, _REGULAR))
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    number, line = next(filled_lines(path))
    if not best and faults:
        raise faults[0]
    if not best:
        raise FileError(
            path,
            number,
            f"{quoted(line)} is no pair. Separate input and output by "
            f"{' or '.join(_DELIMITERS[d] for d in candidates)}, write 'IN: ... OUT: ...', or "
            "name two parallel files .src and .tgt.",
        )
    if len(best) > 1:
        either = " and ".join(_DELIMITERS[delimiter] for delimiter in best)
        complaint = f"both {either} would split the rows evenly. Add a header, or save it as TSV."
        raise FileError(path, number, complaint)
    return best[0]


def _usual_width(sample: Sequence[Record]) -> int:
    widths = collections.Counter(len(cells) for _, cells in sample if cells)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _header_row(path: Path, sample: Sequence[Record], columns: Columns) -> int | None:
    if columns.header is False:
        return None
    top = [(at, cells) for at, (_, cells) in enumerate(sample[: _MOST_TITLE_ROWS + 1]) if cells[1:]]
    found = next((at for at, cells in top if columns.is_header(cells)), None)
    named = columns.source or columns.target
    if found and columns.header is None and not named and _follows_an_example(sample, found):
        number, cells = sample[found]
        complaint = f"{quoted(' '.join(cells))} may be a header under a title, or an example."
        raise FileError(path, number, f"{complaint} Give --header=true or --header=false.")
    return top[0][0] if found is None and columns.header and top else found


def _follows_an_example(sample: Sequence[Record], at: int) -> bool:
    """Whether several rows above are as wide as this one, or one that is no wordier than most."""
    (above, cells), (number, names) = sample[at - 1 : at + 1]
    if sum(len(row) == len(names) for _, row in sample[:at]) > 1:
        return True
    others = (cell for place, (_, row) in enumerate(sample) if place != at - 1 for cell in row)
    words = [max(len(cell.split()) for cell in some) for some in (cells, others)]
    return above == number - 1 and len(cells) == len(names) and words[0] <= words[1]


def _refuse_split_text(path: Path, sample: Sequence[Record], delimiter: str, named: bool) -> None:
    """The commas of a sentence or a formula would pass for columns, above all without a header."""
    if delimiter in _UNQUOTED or not sample:
        return
    lines = dict(itertools.islice(numbered_lines(path), sample[-1][0]))
    is_table = suffix_of(path) == ".csv"
    mark = re.compile(r"\|\|\|") if is_table else _ARROW
    other = all(map(mark.search, filter(None, lines.values())))
    for number, cells in sample:
        line = lines[number]
        spaced = f" {delimiter}" in line and (not is_table or _mixes_spacing(line, delimiter))
        parts_brackets = cells[2:] and _is_balanced(line) and not all(map(_is_balanced, cells))
        if '"' not in line and (parts_brackets or (not named and (spaced or other))):
            raise FileError(
                path,
                number,
                f"{_DELIMITERS[delimiter]} may be part of the text in {quoted(line)}. If so, put "
                "a tab between input and output, or quotes around each. If they part columns, "
                "give --source_column and --target_column.",
            )


def _mixes_spacing(line: str, delimiter: str) -> bool:
    return line.count(f" {delimiter}") < line.rstrip(delimiter).count(delimiter)


def _is_balanced(text: str) -> bool:
    return all(
        text.count(opening) == text.count(closing) for opening, closing in ("()", "[]", "{}")
    )


def _refuse_ids(path: Path, sample: Sequence[Record]) -> None:
    firsts = [cells[0] for _, cells in sample]
    numbered = sum(bool(re.fullmatch(r"[\w.:#/-]*[0-9][\w.:#/-]*", cell)) for cell in firsts)
    if min(numbered, len(set(firsts))) > len(firsts) / 2:
        raise FileError(
            path,
            sample[0][0],
            f"its first column, with {quoted(firsts[0])}, may be the input or an id. Give "
            "--source_column and --target_column, counted from 0.",
        )


def _refuse_unknown_header(path: Path, sample: Sequence[Record], delimiter: str) -> None:
    (number, first), *rest = sample
    if len(first) > 1 and _looks_like_header(first, [cells for _, cells in rest], delimiter):
        complaint = f"{quoted(delimiter.join(first))} may be a header or an example."
        raise FileError(path, number, f"{complaint} Give --header=true or --header=false.")


def _looks_like_header(first: list[str], rest: list[list[str]], delimiter: str) -> bool:
    """Whether a row of short cells has one that is unlike the rest of its column."""
    positions = list(map(str, range(len(first))))  # pandas names columns so, after its index.
    if first in (positions, ["", *positions[:-1]]):
        return not first[0] or not all(cell.isdigit() for row in rest for cell in row)
    if first[0].casefold() == first[1].casefold():  # As in "jump,JUMP".
        return False
    columns = [[row[at] for row in rest if at < len(row)] for at in range(len(first))]
    words = [collections.Counter(" ".join(c).casefold().split()) for c in columns]

    def is_novel(row: list[str], own_uses: int) -> bool:
        return all(len(cell.split()) <= _MOST_LABEL_WORDS for cell in row) and any(
            cell[:1].isalpha() and all(known[word] <= own_uses for word in cell.casefold().split())
            for cell, known in zip(row, words, strict=False)
        )

    for cell, column in zip(first, columns, strict=True):
        above_numbers = column and not cell.isdigit() and all(map(str.isdigit, column))
        if (is_usual_name(cell) and cell not in column) or (above_numbers and is_novel(first, 0)):
            return True
    if delimiter != "\t":  # A CSV file usually has a header, and a TSV file often has none.
        return is_novel(first, 0)
    unusual = sum(is_novel(row, 1) for row in rest) < len(rest) / 2
    return is_novel(first, 0) and unusual and len(rest) >= _FEWEST_ROWS_TO_DOUBT
