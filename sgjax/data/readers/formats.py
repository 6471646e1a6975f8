"""Tells the format of a file of pairs, and opens it as a table."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from sgjax.data.readers import conll, json, parallel
from sgjax.data.readers.columns import Columns, Table
from sgjax.data.readers.delimited import read_delimited
from sgjax.data.readers.lines import (
    MOST_BYTES,
    FileError,
    filled_lines,
    quoted,
    suffix_of,
    too_large,
)
from sgjax.errors import UsageError, did_you_mean

_FIRST_LINES = 6  # A title may stand above the first example.
_SCAN_LINE = re.compile(r"\s*IN:(.*?)\sOUT:(.*)")
_SCAN_LINE_IN_ANY_CASE = re.compile(_SCAN_LINE.pattern, re.IGNORECASE)
_PART_OF_SCAN_LINE = re.compile(r"IN:|OUT:|(?i:^\s*in\s*:|\sout\s*:)")
_TABLES, _JSON = (".tsv", ".tab", ".csv"), (".json", ".jsonl", ".ndjson")
_PARQUET, _NUMPY = (".parquet", ".pq"), (".npy", ".npz")
_UNREAD = {
    **dict.fromkeys((".xlsx", ".xls", ".xlsm", ".ods"), "a workbook. Save the sheet as CSV UTF-8"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst"), "an archive. Unpack it"),
    **dict.fromkeys((".arrow", ".feather"), "an Arrow file. Save it as Parquet"),
    **dict.fromkeys(
        (".pt", ".pth", ".pkl", ".pickle"), "a pickle. Save its examples as JSON Lines"
    ),
}


def open_table(path: Path, columns: Columns) -> Table:
    check_readable(path)
    suffix = suffix_of(path)
    if suffix in _UNREAD:
        raise UsageError(f"{path} is {_UNREAD[suffix]}, and give that file.")
    if suffix in _NUMPY:
        raise UsageError(
            f"{path} holds NumPy arrays, which do not say what is input, output or padding. Load "
            "them in a --generator that returns list(zip(inputs, outputs)) for each split."
        )
    if suffix in conll.SUFFIXES:
        return conll.read_conll(path, columns)
    if suffix in _PARQUET:
        return json.read_parquet(path, columns)
    if suffix in _JSON:
        return json.read_json(path, columns)
    if not (
        first := [line.strip() for _, line in itertools.islice(filled_lines(path), _FIRST_LINES)]
    ):
        return Table(None, 2, iter(()))
    if columns.text == "0" and suffix not in _TABLES:
        return Table(None, 1, ((number, [line]) for number, line in filled_lines(path)))
    is_table = suffix in _TABLES or _has_tabs(path)
    if any(map((_SCAN_LINE if is_table else _SCAN_LINE_IN_ANY_CASE).fullmatch, first)):
        return Table(["IN", "OUT"], 2, _scan_rows(path))
    if suffix not in _TABLES and (sides := _parallel_sides(path, columns, is_table)):
        return parallel.read_parallel(sides)
    if suffix not in _TABLES and any(line.startswith('{"') for line in first):
        return json.read_json(path, columns)
    if not is_table:
        parallel.check_needs_no_partner(path)
    return read_delimited(path, columns)


def files_behind(path: Path, columns: Columns) -> dict[str, Path]:
    """The file and any parallel one, by their marks. Its examples depend on no other."""
    check_readable(path)
    if suffix_of(path) in (*_TABLES, *_JSON, *_PARQUET, *_NUMPY, *_UNREAD, *conll.SUFFIXES):
        return {"": path}
    return _parallel_sides(path, columns, _has_tabs(path)) or {"": path}


def _parallel_sides(path: Path, columns: Columns, is_table: bool) -> dict[str, Path]:
    """A file with tabs stands alone if its name is a language's, or if its partner has tabs too."""
    if is_table and parallel.is_language(path):
        return {}
    sides = parallel.sides(path, columns)
    for side in sides.values():
        check_readable(side)
    return {} if is_table and all(map(_has_tabs, sides.values())) else sides


def _has_tabs(path: Path) -> bool:
    first = list(itertools.islice(filled_lines(path), _FIRST_LINES))
    return all("\t" in line.strip() for _, line in first[-2:])


def check_readable(path: Path) -> None:
    if not path.exists():
        neighbours = [entry.name for entry in itertools.islice(path.parent.glob("*"), 1000)]
        hint = did_you_mean(path.name, neighbours)
        raise UsageError(f"{path} does not exist.{hint or ' Give the path of a local file.'}")
    if not path.is_file():
        raise UsageError(f"{path} is not a regular file. Name one file of pairs.")
    if (size := path.stat().st_size) > MOST_BYTES:
        raise too_large(path, f"{size / 2**20:,.0f} MiB")


def _scan_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.dropwhile(lambda n: not _PART_OF_SCAN_LINE.search(n[1]), filled_lines(path))
    for number, line in lines:
        match = _SCAN_LINE.fullmatch(line) or _SCAN_LINE_IN_ANY_CASE.fullmatch(line)
        if match is None or " OUT: " in match[2] or "\t" in match[2].strip():
            complaint = f"{quoted(line)} is not one pair of the form 'IN: ... OUT: ...'."
            raise FileError(path, number, f"{complaint} Fix or delete the line.")
        yield number, [match[1], match[2]]
