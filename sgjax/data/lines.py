"""The numbered lines of a user's text file, within our limits."""

from collections.abc import Iterator
from pathlib import Path

from sgjax.errors import UsageError

MOST_BYTES = 2**29
MOST_LINE_CHARACTERS = 100_000


class FileError(UsageError):
    def __init__(self, path: Path, line: int, complaint: str) -> None:
        super().__init__(f"{path}, line {line}: {complaint}")


def quoted(text: str) -> str:
    """A user's text, short enough for a message."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line without its trailing spaces, counted from 1."""
    # Bad bytes become surrogates, so that the error can name their line.
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MOST_LINE_CHARACTERS + 1), ""), 1):
            if "\0" in line or not is_text(line):
                raise FileError(path, number, "this is not UTF-8 text. Save the file as UTF-8.")
            if len(line) > MOST_LINE_CHARACTERS:
                complaint = f"it has over {MOST_LINE_CHARACTERS:,} characters, the limit."
                raise FileError(path, number, f"{complaint} Put one example on each line.")
            yield number, line.removeprefix("\ufeff").rstrip("\n ")  # Joined files have more marks.


def is_text(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
