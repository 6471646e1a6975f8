"""Reads `--points`: an explicit list of conditions, in place of a product."""

import csv
import io
import itertools
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from sgjax.config.grid import Point
from sgjax.config.values import MAX_RUNS
from sgjax.errors import UsageError, shown

_MOST_BYTES = 2**24
_FORM = "Give a table whose first row names settings, and that has a row for each point."


def read_points(given: Any) -> list[Point]:
    """From a file, a DataFrame or dictionaries. A blank leaves its setting to the preset."""
    has_blanks = isinstance(given, str | os.PathLike | pd.DataFrame)
    if isinstance(given, str | os.PathLike):
        given = _read_file(Path(given).expanduser())
    elif isinstance(given, pd.DataFrame):
        given = given.to_dict("records")
    rows = list(given) if isinstance(given, Iterable) else [given]
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise UsageError(f"--points holds no list of points. {_FORM} In Python, give dictionaries.")
    if len(rows) > MAX_RUNS:
        raise UsageError(f"--points has {len(rows):,} points. Give at most {MAX_RUNS:,}.")
    return [
        {
            str(name).strip().removeprefix("--"): cell
            for name, cell in row.items()
            # In Python, None is a value for a user's knob.
            if _filled(cell) or (cell is None and "." in str(name) and not has_blanks)
        }
        for row in rows
    ]


def _filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else pd.isna(cell) is not True


def _read_file(path: Path) -> Any:
    flag = f"--points={shown(str(path))}"
    if not path.is_file():
        raise UsageError(f"{flag} is no file. {_FORM}")
    if path.stat().st_size > _MOST_BYTES:
        raise UsageError(
            f"{flag} is over {_MOST_BYTES >> 20} MiB. Give at most {MAX_RUNS:,} points."
        )
    try:
        text = path.read_text("utf-8-sig")
        return json.loads(text) if path.suffix.lower() == ".json" else _read_table(text, flag)
    except json.JSONDecodeError as error:
        raise UsageError(f"{flag} is not JSON ({error}). Fix it there.") from None
    except (UnicodeError, csv.Error) as error:
        raise UsageError(f"{flag} cannot be read ({error}). Save it as CSV in UTF-8.") from None


def _read_table(text: str, flag: str) -> list[dict[str, str]]:
    first_line = text.strip().partition("\n")[0]
    delimiter = max(",;\t", key=first_line.count)  # No setting's name holds any of these.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = {line: row for line, row in enumerate(reader, 1) if any(map(str.strip, row))}
    names = [name.strip() for name in rows.pop(min(rows, default=0), [])]
    if twice := [name for name in filter(None, names) if names.count(name) > 1]:
        raise UsageError(f"{flag} has two columns named {shown(twice[0])}. Keep one.")
    for line, row in rows.items():
        named_cells = itertools.zip_longest(names, row, fillvalue="")
        if any(cell.strip() and not name for name, cell in named_cells):
            raise UsageError(
                f"Line {line} of {flag} has a cell under no name. Name every column in the first "
                "row, with no title above it, and quote a cell that holds a comma."
            )
    return [dict(zip(names, row, strict=False)) for row in rows.values()]
