"""Reads TSV and CSV files as people save them: finds the delimiter, the title and the header."""

import collections
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from sgjax.data.readers.ambiguity import refuse_ids, refuse_split_text, refuse_unknown_header
from sgjax.data.readers.cells import DELIMITERS, UNQUOTED, Record, rows_of
from sgjax.data.readers.columns import Columns, Table
from sgjax.data.readers.lines import FileError, filled_lines, numbered_lines, quoted, suffix_of

_SAMPLE_ROWS = 1000
_MOST_TITLE_ROWS = 5
_REGULAR = 0.8  # Of the rows.

_logger = logging.getLogger(__name__)


def read_delimited(path: Path, columns: Columns) -> Table:
    delimiter = _delimiter(path, columns)
    rows = rows_of(path, delimiter)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    at = _header_row(path, sample, columns)
    names = None if at is None else sample[at][1]
    width = len(names) if names else _usual_width(sample)
    if not (columns.text or (columns.source and columns.target)):
        refuse_split_text(path, sample[at + 1 if at is not None else 0 :], delimiter, bool(names))
    if names is None and columns.header is None:
        refuse_unknown_header(path, sample, delimiter)
    if (
        names is None
        and not (columns.source or columns.text)
        and width > 2 + bool(columns.category) + len(columns.attributes)
    ):
        refuse_ids(path, sample)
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
                f"{DELIMITERS[delimiter]} split it into {len(cells)}, but the file has {width} "
                f"columns. {remedy}",
            )
        yield number, cells + [""] * (width - len(cells))


def _line(path: Path, number: int) -> str:
    return next(itertools.islice(numbered_lines(path), number - 1, None))[1]


def _delimiter(path: Path, columns: Columns) -> str:
    """The delimiter under which the file has a header or, failing that, the most regular rows."""
    candidates = ["\t"] if suffix_of(path) in (".tsv", ".tab") else list(DELIMITERS)
    if suffix_of(path) == ".csv":
        candidates.remove("|||")
    fits, faults = {}, []
    for delimiter in candidates:
        sample: list[Record] = []
        try:
            sample.extend(itertools.islice(rows_of(path, delimiter), _SAMPLE_ROWS))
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
            sure = (delimiter == mark and regular > 0.5 for mark in UNQUOTED)
            fits[delimiter] = (named, *sure, min(regular, _REGULAR))
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    number, line = next(filled_lines(path))
    if not best and faults:
        raise faults[0]
    if not best and (columns.text or line.strip('" ').casefold() == "text"):
        return "," if suffix_of(path) == ".csv" else "\t"  # Its one column holds texts.
    if not best:
        raise FileError(
            path,
            number,
            f"{quoted(line)} is no pair. Separate input and output by "
            f"{' or '.join(DELIMITERS[d] for d in candidates)}, write 'IN: ... OUT: ...', or "
            "name two parallel files .src and .tgt. If each line is a language model's text, give "
            "--text_column=0.",
        )
    if len(best) > 1:
        either = " and ".join(DELIMITERS[delimiter] for delimiter in best)
        complaint = f"both {either} would split the rows evenly. Add a header, or save it as TSV."
        raise FileError(path, number, complaint)
    return best[0]


def _usual_width(sample: Sequence[Record]) -> int:
    widths = collections.Counter(len(cells) for _, cells in sample if cells)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _header_row(path: Path, sample: Sequence[Record], columns: Columns) -> int | None:
    if columns.header is False:
        return None
    first_rows = enumerate(sample[: _MOST_TITLE_ROWS + 1])
    top = [(at, cells) for at, (_, cells) in first_rows if len(cells) > 1]
    if not top and sample and sample[0][1][0].casefold() in ("text", str(columns.text).casefold()):
        return 0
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
