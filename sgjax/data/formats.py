"""The input, output and category of each example in a SCAN, JSON Lines, TSV or CSV file."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sgjax.data.columns import Columns
from sgjax.data.delimited import Record, read_delimited
from sgjax.data.lines import MOST_BYTES, FileError, is_text, numbered_lines, quoted
from sgjax.errors import UsageError, did_you_mean

_FIRST_LINES = 6  # A title may stand above the first example.
_SCAN_LINE = re.compile(r"\s*IN:(.*?)\sOUT:(.*)")
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)  # 1.50 stays 1.50.


def read_records(path: Path, columns: Columns) -> Iterator[Record]:
    check_readable(path)
    first = [line.strip() for _, line in itertools.islice(_filled_lines(path), _FIRST_LINES)]
    suffix = path.suffix.lower()
    if not first:
        return iter(())
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _read_json_lines(path, columns)
    if any(map(_SCAN_LINE.fullmatch, first)):
        return _read_scan(path, columns)
    if suffix not in (".tsv", ".tab", ".csv") and any(line.startswith('{"') for line in first):
        return _read_json_lines(path, columns)
    return read_delimited(path, columns)


def check_readable(path: Path) -> None:
    if not path.exists():
        neighbours = [entry.name for entry in itertools.islice(path.parent.glob("*"), 1000)]
        hint = did_you_mean(path.name, neighbours)
        raise UsageError(f"{path} does not exist.{hint or ' Give the path of a local file.'}")
    if not path.is_file():
        raise UsageError(f"{path} is not a regular file. Name one file of pairs.")
    if (size := path.stat().st_size) > MOST_BYTES:
        raise UsageError(
            f"{path} has {size / 2**20:,.0f} MiB, and the limit is {MOST_BYTES // 2**20} MiB. "
            "Use a sample of it."
        )


def _filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered_lines(path) if line.strip())


def _below_title(path: Path, marks: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    """The lines from the first that has any of the marks of an example."""
    return itertools.dropwhile(
        lambda numbered: not any(mark in numbered[1] for mark in marks), _filled_lines(path)
    )


def _read_scan(path: Path, columns: Columns) -> Iterator[Record]:
    places = None
    for number, line in _below_title(path, ("IN:", "OUT:")):
        match = _SCAN_LINE.fullmatch(line)
        if match is None or " OUT: " in match[2] or "\t" in match[2].strip():
            complaint = f"{quoted(line)} is not one pair of the form 'IN: ... OUT: ...'."
            raise FileError(path, number, f"{complaint} Mend or delete the line.")
        places = places or _places(path, number, columns, ["IN", "OUT"], 2)
        yield number, [match[place + 1] for place in places]


def _read_json_lines(path: Path, columns: Columns) -> Iterator[Record]:
    keys: list[Any] = []
    for number, line in _below_title(path, ("{", "[")):
        try:
            record = _JSON.decode(line)
        except (ValueError, RecursionError) as error:
            complaint = f"this is not JSON ({getattr(error, 'msg', 'it nests too deeply')})."
            raise FileError(path, number, f"{complaint} Put one object on each line.") from None
        if isinstance(record, list) and not any(isinstance(item, dict) for item in record):
            record, names = dict(enumerate(record)), None
        elif isinstance(record, dict):
            names = list(record)
        else:
            raise FileError(path, number, "this is no example. Put one object on each line.")
        if not keys:
            is_header = names is None and columns.header is not False
            cells = [_text(cell) or "" for cell in record.values()]
            is_header = is_header and bool(columns.header or columns.is_header(cells))
            places = _places(
                path, number, columns, cells if is_header else names, len(record), is_header
            )
            keys = [list(record)[place] for place in places]
            if is_header:
                continue
        wanted = [_text(record.get(key)) for key in keys]
        for key, cell in zip(keys, wanted, strict=True):
            if cell is None or not is_text(cell):
                complaint = f"{key!r} is missing or is no text. Give a string or a list of words."
                raise FileError(path, number, complaint)
        yield number, wanted  # type: ignore[misc]


def _text(value: Any) -> str | None:
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return " ".join(value)
    if isinstance(value, bool):
        return json.dumps(value)
    return value if isinstance(value, str) else None


def _places(
    path: Path,
    number: int,
    columns: Columns,
    names: list[str] | None,
    width: int,
    ordered: bool = True,
) -> list[int]:
    try:
        return columns.places(names, width, ordered)
    except ValueError as error:
        raise FileError(path, number, str(error)) from None
