"""The files of one data condition, read once and encoded with the training file's vocabulary."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgjax.data.columns import Columns
from sgjax.data.examples import Examples
from sgjax.data.formats import check_readable
from sgjax.data.pairs import Pairs, read_pairs
from sgjax.data.strata import LengthBound
from sgjax.data.vocabulary import UNKNOWN, Vocabulary
from sgjax.errors import UsageError
from sgjax.families.pairs.holdout import held_out

MOST_PADDED_TOKENS = 2**28
_KEPT_IN_MEMORY = 4
_ODD_DUPLICATES = 0.01


class Files(NamedTuple):
    train: str
    test: tuple[str, ...]
    dev: str | None
    ood_dev: str | None
    columns: Columns


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    """The splits "train", "id", "ood" (all test files in turn) and perhaps "ood_dev".

    Attributes:
        test_names: A short name for each test file.
        test_file: [test example]: its index into `test_names`.
        unanswerable: [test example]: whether it needs an output word that training never had.
        shared_with_test: The development splits that hold test examples, and so may not choose.
    """

    vocabulary: Vocabulary
    splits: Mapping[str, Examples]
    bounds: Mapping[str, LengthBound]
    tests: Sequence[Pairs]
    test_names: Sequence[str]
    test_file: np.ndarray
    unanswerable: np.ndarray
    digest: str
    shared_with_test: tuple[str, ...]


def current(files: Files) -> Corpus:
    """The files as they are now."""
    paths = [
        Path(n).expanduser() for n in (files.train, *files.test, files.dev, files.ood_dev) if n
    ]
    for path in paths:
        check_readable(path)
    stamps = ((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths))
    return _load(files, tuple(stamps))


@functools.lru_cache(_KEPT_IN_MEMORY)
def pinned(files: Files, digest: str | None) -> Corpus:
    """The files as a run's id names them. Once this has returned, editing them does no harm."""
    corpus = current(files)
    if corpus.digest != digest:
        raise UsageError(
            f"{files.train} or a file that goes with it changed while the sweep ran. "
            "Run the command again to train on what they hold now."
        )
    return corpus


@functools.lru_cache(_KEPT_IN_MEMORY)
def _load(files: Files, stamps: tuple) -> Corpus:
    def read(name: str, is_test: bool = False) -> Pairs:
        return read_pairs(Path(name).expanduser(), files.columns._replace(reads_category=is_test))

    tests = [read(name, is_test=True) for name in files.test]
    train = read(files.train)
    train, dev = (train, read(files.dev)) if files.dev else _hold_out(train, files.train)
    parts = {"train": [train], "id": [dev], "ood": tests}
    if files.ood_dev:
        parts["ood_dev"] = [read(files.ood_dev)]
    vocabulary, outputs = Vocabulary(sorted(train.words)), train.used(train.target)
    splits = _encode(parts, vocabulary, outputs)
    names = _short_names(files.test)
    return Corpus(
        vocabulary=vocabulary,
        splits=splits,
        bounds={name: _bound(group) for name, group in parts.items()},
        tests=tests,
        test_names=names,
        test_file=np.repeat(np.arange(len(tests)), list(map(len, tests))),
        unanswerable=np.concatenate([test.outside(test.target, outputs) for test in tests]),
        digest=_digest(parts, names),
        shared_with_test=tuple(
            name for name in ("id", "ood_dev") if name in parts and _overlap(parts[name], tests)
        ),
    )


def _overlap(first: Sequence[Pairs], second: Sequence[Pairs]) -> bool:
    """Whether more than the odd duplicate of either side is in the other."""
    ours, theirs = (
        np.concatenate([pairs.source.hashes * 3 + pairs.target.hashes for pairs in side])
        for side in (first, second)
    )
    return max(np.isin(ours, theirs).mean(), np.isin(theirs, ours).mean()) > _ODD_DUPLICATES


def _hold_out(pairs: Pairs, name: str) -> tuple[Pairs, Pairs]:
    chosen = held_out(pairs)
    if not chosen.any():
        raise UsageError(
            f"No example of {name} can be held out without losing a word or much of the file. "
            "Give --dev=FILE."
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
    stems = [Path(path).stem for path in paths]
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
