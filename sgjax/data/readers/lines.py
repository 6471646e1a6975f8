"""The numbered lines of a user's text file, within our limits."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from sgjax.errors import UsageError

MOST_BYTES = 2**29
MOST_LINE_CHARACTERS = 1_000_000


class FileError(UsageError):
    def __init__(self, path: Path, place: int, complaint: str, unit: str = "line") -> None:
        super().__init__(f"{path}, {unit} {place}: {complaint}")


def suffix_of(path: Path) -> str:
    """In lower case, and under any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{path} is no whole gzip file ({error}). Fetch it again.") from None


def too_large(path: Path, size: str) -> UsageError:
    limit = f"the limit is {MOST_BYTES // 2**20} MiB"
    return UsageError(f"{path} has {size}, and {limit}. Use a sample of it.")


def quoted(text: str) -> str:
    """A user's text, short enough for a message."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line without its trailing spaces, counted from 1."""
    characters = 0
    with opened(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MOST_LINE_CHARACTERS + 1), ""), 1):
            if (characters := characters + len(line)) > MOST_BYTES:
                raise too_large(path, "too much text once unpacked")
            if "\0" in line:
                raise FileError(path, number, "it holds a null character. Save the file as UTF-8.")
            if len(line) > MOST_LINE_CHARACTERS:
                complaint = f"it has over {MOST_LINE_CHARACTERS:,} characters, the limit."
                raise FileError(path, number, f"{complaint} Put one example on each line.")
            yield number, line.removeprefix("\ufeff").rstrip("\n ")  # Joined files have more marks.


def filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered_lines(path) if line.strip())
