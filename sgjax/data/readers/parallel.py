"""Reads two files in which line n of one is the input, and line n of the other the output."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from sgjax.data.readers.columns import Columns, Table
from sgjax.data.readers.lines import FileError, numbered_lines, suffix_of
from sgjax.errors import UsageError

_ANYWHERE = (  # In a name.
    *(("src", "tgt"), ("src", "trg"), ("source", "target")),
    *(("input", "output"), ("inputs", "outputs")),
)
_AS_SUFFIX = (*_ANYWHERE, ("in", "out"))
_LANGUAGE = re.compile(r"\.(?!gz|md|py|sh|xz)[a-z]{2}")


def is_language(path: Path) -> bool:
    return _LANGUAGE.fullmatch(suffix_of(path)) is not None


def sides(path: Path, columns: Columns) -> dict[str, Path]:
    """The file and its partner by their marks, such as src and tgt, or {} if it has none."""
    pieces, suffix = re.split(r"([._-])", path.name), suffix_of(path)[1:]

    def marked(place: int, mark: str) -> Path:
        mark = mark.upper() if pieces[place].isupper() else mark
        return path.with_name("".join([*pieces[:place], mark, *pieces[place + 1 :]]))

    for place, piece in reversed(list(enumerate(map(str.lower, pieces)))):
        for marks in (pair for pair in _AS_SUFFIX if piece in pair):
            found = {mark: marked(place, mark) for mark in marks}
            if (piece == suffix or marks in _ANYWHERE) and all(map(Path.is_file, found.values())):
                return found
    if not is_language(path):
        return {}
    place = len(pieces) - (3 if path.suffix.lower() == ".gz" else 1)
    codes = {suffix_of(entry) for entry in path.parent.iterdir()} - {f".{suffix}"}
    others = [
        c[1:] for c in sorted(codes) if _LANGUAGE.fullmatch(c) and marked(place, c[1:]).is_file()
    ]
    named = [code for code in others if code in (columns.source, columns.target)]
    if len(others := named or others) > 1:
        raise UsageError(
            f"{path} has several parallel files: {', '.join(others)}. Choose with --target_column."
        )
    return {code: marked(place, code) for code in (suffix, *others)} if others else {}


def check_needs_no_partner(path: Path) -> None:
    """Its name says that it is one side, whose commas are then no columns."""
    suffix, pieces = suffix_of(path)[1:], re.split("[._-]", path.name.lower())
    marks = [pair for pair in _AS_SUFFIX if suffix in pair]
    marks += [pair for pair in _ANYWHERE[:2] if len({*pair} & {*pieces}) == 1]
    if marks or is_language(path):
        lacking = next((f".{m}" for pair in marks for m in pair if m not in pieces), "parallel")
        raise UsageError(
            f"{path} has no {lacking} file beside it. Put one there, named and packed alike, or "
            "put a tab between each input and its output."
        )


def read_parallel(files: dict[str, Path]) -> Table:
    paths = list(files.values())

    def rows() -> Iterator[tuple[int, list[str]]]:
        lines = itertools.zip_longest(*map(numbered_lines, paths), fillvalue=(0, ""))
        for (first, source), (second, target) in lines:
            if not (source.strip() or target.strip()):
                continue
            if not (first and second):
                ended, other = paths[:: 1 if second else -1]
                complaint = f"it has ended, but {other.name} goes on. Give both the same lines."
                raise FileError(ended, first or second, complaint)
            yield first, [source, target]

    return Table(list(files), 2, rows(), empty_outputs=True)
