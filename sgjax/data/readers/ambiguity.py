"""Refuses a TSV or CSV file that can be read in two ways, and names the flag that decides."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from sgjax.data.readers.cells import DELIMITERS, UNQUOTED, Record
from sgjax.data.readers.columns import is_usual_name
from sgjax.data.readers.lines import FileError, numbered_lines, quoted, suffix_of

_ARROW = re.compile(r"=>|->|→|\|")
_FEWEST_ROWS_TO_DOUBT = 20  # In a shorter TSV file, a row of unique words is nothing unusual.
_MOST_LABEL_WORDS = 4


def refuse_split_text(path: Path, sample: Sequence[Record], delimiter: str, named: bool) -> None:
    """The commas of a sentence or a formula would pass for columns, above all without a header."""
    if delimiter in UNQUOTED or not sample:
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
                f"{DELIMITERS[delimiter]} may be part of the text in {quoted(line)}. If so, put "
                "a tab between input and output, or quotes around each. If they part columns, "
                "give --source_column and --target_column.",
            )


def _mixes_spacing(line: str, delimiter: str) -> bool:
    return line.count(f" {delimiter}") < line.rstrip(delimiter).count(delimiter)


def _is_balanced(text: str) -> bool:
    return all(
        text.count(opening) == text.count(closing) for opening, closing in ("()", "[]", "{}")
    )


def refuse_ids(path: Path, sample: Sequence[Record]) -> None:
    firsts = [cells[0] for _, cells in sample]
    numbered = sum(bool(re.fullmatch(r"[\w.:#/-]*[0-9][\w.:#/-]*", cell)) for cell in firsts)
    if min(numbered, len(set(firsts))) > len(firsts) / 2:
        raise FileError(
            path,
            sample[0][0],
            f"its first column, with {quoted(firsts[0])}, may be the input or an id. Give "
            "--source_column and --target_column, counted from 0.",
        )


def refuse_unknown_header(path: Path, sample: Sequence[Record], delimiter: str) -> None:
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
    if delimiter not in UNQUOTED:  # A CSV file usually has a header, and a TSV file often has none.
        return is_novel(first, 0)
    unusual = sum(is_novel(row, 1) for row in rest) < len(rest) / 2
    return is_novel(first, 0) and unusual and len(rest) >= _FEWEST_ROWS_TO_DOUBT
