"""Atomic writes to a local disk or a bucket."""

import gzip
import json
import os
import sys
import tempfile
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from etils import epath

from sgjax.errors import UsageError

PARTIAL_SUFFIX = ".partial"

T = TypeVar("T")


def is_bucket(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def as_path(path: epath.PathLike) -> epath.Path:
    """An absolute path. Orbax needs one, and pathlib would collapse the slashes of `gs://`."""
    return epath.Path(path) if is_bucket(path) else epath.Path(path).expanduser().resolve()


def as_directory(path: epath.PathLike, flag: str) -> epath.Path:
    """A place that a flag names for us to write into."""
    if not os.fspath(path):
        raise UsageError(f"--{flag} is empty. Name a directory.")
    directory = as_path(path)
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"--{flag}={directory} is a file. Choose a directory.")
    return directory


def write_atomically(path: epath.Path, content: str | bytes) -> None:
    """Writes a file so that readers see the old content or the new, even after a kill."""
    data = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_bucket(path):  # An object appears only once its upload has ended.
        path.write_bytes(data)
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_unless_different(path: epath.Path, content: str | bytes) -> None:
    """Writes an export, or raises if the file exists with other content."""
    data = content.encode() if isinstance(content, str) else content
    if not path.exists():
        write_atomically(path, data)
    elif path.read_bytes() != data:
        raise UsageError(f"{path} exists and holds other data. Export to another directory.")


def remove_tree(path: epath.Path) -> None:
    """Deletes a folder in two passes, since one can leave files on Google Cloud Storage."""
    for _ in range(2):
        path.rmtree(missing_ok=True)


def size(path: epath.Path) -> int:
    """Returns a file's bytes. etils' `stat` looks up the owner, and fails if that has no name."""
    with path.open("rb") as file:
        file.seek(0, os.SEEK_END)
        return file.tell()


def write_json(path: epath.Path, value: object) -> None:
    write_atomically(path, json.dumps(value, indent=1) + "\n")


def read_json(path: epath.Path, remedy: str, check: Callable[[Any], T]) -> T:
    """Reads one of our JSON files. `check` gives it its type, or raises ValueError or TypeError."""
    try:
        return check(json.loads(path.read_bytes()))
    except UsageError:
        raise
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({error}). {remedy}") from None


def json_files(directory: epath.Path) -> list[epath.Path]:
    return [path for path in visible_entries(directory) if path.suffix == ".json"]


def write_packed(path: epath.Path, value: object) -> None:
    """Writes gzipped JSON."""
    write_atomically(path, gzip.compress(json.dumps(value).encode(), 6, mtime=0))


def read_packed(path: epath.Path) -> Any:
    """Reads gzipped JSON, or returns None if the file is missing or damaged."""
    try:
        return json.loads(gzip.decompress(path.read_bytes()))
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, ValueError, zlib.error):
        return None


def visible_entries(directory: epath.Path) -> list[epath.Path]:
    """What a directory holds, if it exists, without hidden files such as `.DS_Store`."""
    if not directory.exists():
        return []
    # A bucket lists a folder's placeholder object as if the folder were inside itself.
    inside = (entry for entry in directory.iterdir() if entry.parent == directory)
    return sorted(entry for entry in inside if not entry.name.startswith("."))


def why_unlockable(directory: epath.Path) -> str | None:
    """Returns the error of a disk without locks, as some clusters have."""
    if sys.platform == "win32" or is_bucket(directory):
        return None
    import fcntl

    with tempfile.TemporaryFile(dir=directory, prefix=".") as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.strerror
    return None
