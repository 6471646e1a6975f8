"""The examples of one data condition, read once and encoded with the training vocabulary."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgjax.config.user_code import Command
from sgjax.data.examples import Examples
from sgjax.data.readers.columns import Columns
from sgjax.data.readers.formats import files_behind
from sgjax.data.readers.pairs import Pairs, read_pairs
from sgjax.data.strata import LengthBound
from sgjax.data.vocabulary import UNKNOWN, Vocabulary
from sgjax.errors import UsageError
from sgjax.families.pairs.holdout import held_out
from sgjax.families.pairs.indices import split_by

MOST_PADDED_TOKENS = 2**28
_KEPT_IN_MEMORY = 4
_ODD_DUPLICATES = 0.01
_FIRST_TARGETS = 32


class Files(NamedTuple):
    train: str
    test: tuple[str, ...]
    dev: str | None
    ood_dev: str | None
    columns: Columns
    indices: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    """The splits "train", "id", "ood" (all test files in turn) and perhaps "ood_dev" or others.

    Attributes:
        parts: The pairs of each split.
        test_names: A short name for each test file.
        test_file: [test example]: its index into `test_names`.
        unanswerable: [test example]: whether it needs an output word that training never had.
        shared_with_test: The development splits that hold test examples, and so may not choose.
    """

    vocabulary: Vocabulary
    splits: Mapping[str, Examples]
    bounds: Mapping[str, LengthBound]
    parts: Mapping[str, Sequence[Pairs]]
    test_names: Sequence[str]
    test_file: np.ndarray
    unanswerable: np.ndarray
    digest: str
    shared_with_test: tuple[str, ...]

    @classmethod
    def of(cls, parts: Mapping[str, Sequence[Pairs]], names: Sequence[str]) -> "Corpus":
        (train,), tests = parts["train"], parts["ood"]
        outputs = train.used(train.target)
        vocabulary = Vocabulary(sorted(train.used(train.source) | outputs))
        return cls(
            vocabulary=vocabulary,
            splits=_encode(parts, vocabulary, outputs),
            bounds={name: _bound(group) for name, group in parts.items()},
            parts=parts,
            test_names=names,
            test_file=np.repeat(np.arange(len(tests)), list(map(len, tests))),
            unanswerable=np.concatenate([test.outside(test.target, outputs) for test in tests]),
            digest=_digest(parts, names),
            shared_with_test=tuple(
                name for name in ("id", "ood_dev") if name in parts and _overlap(parts[name], tests)
            ),
        )

    def texts(self, split: str, side: str) -> list[str]:
        """The "source" or "target" of each example, as it was given."""
        return [text for part in self.parts[split] for text in part.texts(getattr(part, side))]

    @functools.cached_property
    def summary(self) -> "Summary":
        splits = {name: _digest({"": group}, []) for name, group in self.parts.items()}
        tests = self.parts["ood"][0]
        first = tests.at(np.arange(min(len(tests), _FIRST_TARGETS)))
        about = len(self.vocabulary), first.texts(first.target), self.shared_with_test
        return Summary(self.digest, splits, self.bounds, *about)


class Summary(NamedTuple):
    """What planning needs of a Corpus. It is small enough to keep for every run.

    Attributes:
        splits: The digest of each.
        first_targets: Of the test.
    """

    digest: str
    splits: dict[str, str]
    bounds: Mapping[str, LengthBound]
    words: int
    first_targets: list[str]
    shared_with_test: tuple[str, ...]


@functools.lru_cache(4096)
def summary(files: Files, command: Command) -> Summary:
    """The files as they were when this command first read them."""
    return current(files).summary


def current(files: Files) -> Corpus:
    """The files as they are now."""
    names = filter(None, (files.train, *files.test, files.dev, files.ood_dev, files.indices))
    paths = [path for name in names for path in _behind(name, files.columns).values()]
    stamps = ((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths))
    return _load(files, tuple(stamps))


@functools.lru_cache(_KEPT_IN_MEMORY)
def pinned(files: Files, digest: str | None) -> Corpus:
    """The files as a run had them. Once this has returned, editing them does no harm."""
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
    return Corpus.of({"train": [train], "id": [dev], "ood": tests, **further}, _short_names(names))


def _behind(name: str, columns: Columns) -> dict[str, Path]:
    return files_behind(Path(name).expanduser(), columns)


def _overlap(first: Sequence[Pairs], second: Sequence[Pairs]) -> bool:
    """Whether more than the odd duplicate of either side is in the other."""
    ours, theirs = (
        np.concatenate([pairs.source.hashes * 3 + pairs.target.hashes for pairs in side])
        for side in (first, second)
    )
    return max(np.isin(ours, theirs).mean(), np.isin(theirs, ours).mean()) > _ODD_DUPLICATES


def hold_out(pairs: Pairs, name: str, remedy: str) -> tuple[Pairs, Pairs]:
    chosen = held_out(pairs)
    if not chosen.any():
        raise UsageError(
            f"No example of {name} can be held out without losing a word or much of the data. "
            f"{remedy}"
        )
    return pairs.take(~chosen), pairs.take(chosen)


def _encode(
    parts: Mapping[str, Sequence[Pairs]], vocabulary: Vocabulary, outputs: set[str]
) -> dict[str, Examples]:
    """The evaluated splits get equal widths, since they are evaluated as one."""
    dtype = np.min_scalar_type(len(vocabulary))
    evaluated = [pairs for name, group in parts.items() if name != "train" for pairs in group]
    splits = {}
    for name, group in parts.items():
        alike = group if name == "train" else evaluated
        source_width = 1 + max(int(pairs.source.lengths.max()) for pairs in alike)
        target_width = 1 + max(int(pairs.target.lengths.max()) for pairs in alike)
        size = sum(map(len, alike))
        if size * (source_width + target_width) > MOST_PADDED_TOKENS:
            raise UsageError(
                f"{size:,} examples, padded to the longest input ({source_width - 1} words) and "
                f"output ({target_width - 1}), pass the limit of {MOST_PADDED_TOKENS:,} tokens. "
                "Leave out the longest, or use a sample."
            )
        sources, targets = [], []
        for pairs in group:
            ids = np.array(vocabulary.encode(pairs.words), dtype)
            sources.append(pairs.source.padded(ids, source_width))
            ids[[word not in outputs for word in pairs.words]] = UNKNOWN
            targets.append(pairs.target.padded(ids, target_width))
        splits[name] = Examples(np.concatenate(sources), np.concatenate(targets))  # type: ignore[arg-type]
    return splits


def _bound(group: Sequence[Pairs]) -> LengthBound:
    return LengthBound.of(
        1 + np.concatenate([pairs.source.lengths for pairs in group]),
        1 + np.concatenate([pairs.target.lengths for pairs in group]),
    )


def _short_names(paths: Sequence[str]) -> list[str]:
    """Each file's stem or, where two share one, its place in the list as well."""
    stems = [Path(path.removesuffix(".gz")).stem for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    return [f"{place}_{stem}" for place, stem in enumerate(stems, 1)]


def _digest(parts: Mapping[str, Sequence[Pairs]], test_names: Sequence[str]) -> str:
    """Of the examples, so saving a file another way or moving it renames no run."""
    digest = hashlib.sha256(json.dumps(test_names if test_names[1:] else []).encode())
    for name, group in parts.items():
        for pairs in group:
            categories = [] if pairs.categories is None else pairs.categories.tolist()
            digest.update(json.dumps([name, len(pairs), categories]).encode())
            digest.update(pairs.source.hashes.tobytes() + pairs.target.hashes.tobytes())
    return "d" + digest.hexdigest()[:15]
