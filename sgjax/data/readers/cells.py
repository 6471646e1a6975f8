"""Splits the lines of a TSV or CSV file into cells, at a given delimiter."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from sgjax.data.readers.lines import MOST_LINE_CHARACTERS, FileError, numbered_lines

Record = tuple[int, list[str]]  # A line's number, and its cells.

DELIMITERS = {"\t": "tabs", "|||": "bars", ",": "commas", ";": "semicolons"}
UNQUOTED = ("\t", "|||")  # Text does not hold these, so their files need no quotes.
_QUOTED_CELL = re.compile(r' *"((?:[^"]|"")*)" *')


def rows_of(path: Path, delimiter: str) -> Iterator[Record]:
    """The rows that are not blank, without their trailing empty cells."""
    rows = (_split_rows if delimiter in UNQUOTED else _csv_rows)(path, delimiter)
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

    csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_CHARACTERS))
    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    first_line = 1
    try:
        for cells in reader:
            yield first_line, cells
            first_line = reader.line_num + 1
    except csv.Error as error:
        complaint = f"its quotes do not pair up ({error}). Quote the whole cell, and double any"
        raise FileError(path, first_line, f"{complaint} quote inside it.") from None
