"""A sweep's files as a Corpus, read once and known by their content."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sgjax.config.user_code import Command
from sgjax.data.pairs import Pairs
from sgjax.data.readers.columns import Columns
from sgjax.data.readers.formats import files_behind
from sgjax.data.readers.pairs import read_pairs
from sgjax.errors import UsageError
from sgjax.families.pairs.holdout import hold_out
from sgjax.families.pairs.indices import split_by
from sgjax.seq2seq.corpus import Corpus, Summary, by_input

_KEPT_IN_MEMORY = 4


class Files(NamedTuple):
    train: str
    test: tuple[str, ...]
    dev: str | None
    ood_dev: str | None
    columns: Columns
    indices: str | None = None
    any_answer: bool = False


@functools.lru_cache(4096)
def summary(files: Files, command: Command) -> Summary:
    """Summarizes the files as they were when this command first read them."""
    return current(files).summary


def current(files: Files) -> Corpus:
    """Loads the files as they are now."""
    names = filter(None, (files.train, *files.test, files.dev, files.ood_dev, files.indices))
    paths = [path for name in names for path in _behind(name, files.columns).values()]
    stamps = ((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths))
    return _load(files, tuple(stamps))


@functools.lru_cache(_KEPT_IN_MEMORY)
def pinned(files: Files, digest: str | None) -> Corpus:
    """Loads the files, or raises if their digest has changed. Later edits do no harm."""
    corpus = current(files)
    if corpus.digest != digest:
        raise UsageError(
            f"{files.train} or a file that goes with it has changed since its runs were planned. "
            "Restore it, or run the sweep again to train on what they hold now."
        )
    return corpus


@functools.lru_cache(_KEPT_IN_MEMORY)
def _load(files: Files, stamps: tuple) -> Corpus:
    def read(name: str, is_test: bool = False) -> Pairs:
        # Of two languages the named one is the input, and the training file names it for all.
        path = _behind(name, files.columns).get(direction, Path(name).expanduser())
        return read_pairs(path, files.columns._replace(reads_category=is_test))

    direction = next(iter(_behind(files.train, files.columns)))

    # Both of two parallel files may be named, and are one test.
    distinct = {
        frozenset(_behind(name, files.columns).values()): name for name in reversed(files.test)
    }
    names = [name for name in files.test if name in distinct.values()]
    tests = [read(name, is_test=True) for name in names]
    train, further = read(files.train, is_test=bool(files.indices)), {}
    if files.indices:
        cut = split_by(Path(files.indices).expanduser(), train)
        train, tests, names = cut.pop("train"), [cut.pop("ood"), *tests], ["test", *names]
        further = {name: [pairs] for name, pairs in cut.items()}
    if files.ood_dev:
        further["ood_dev"] = [read(files.ood_dev)]
    remedy = "Give --dev=FILE."
    train, dev = (train, read(files.dev)) if files.dev else hold_out(train, files.train, remedy)
    evaluated = {"id": [dev], "ood": tests, **further}
    if files.any_answer:
        evaluated = {name: list(map(by_input, group)) for name, group in evaluated.items()}
    return Corpus.of({"train": [train], **evaluated}, _short_names(names))


def _behind(name: str, columns: Columns) -> dict[str, Path]:
    return files_behind(Path(name).expanduser(), columns)


def _short_names(paths: Sequence[str]) -> list[str]:
    """Each file's stem or, where two share one, its place in the list as well."""
    stems = [Path(path.removesuffix(".gz")).stem for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    return [f"{place}_{stem}" for place, stem in enumerate(stems, 1)]
