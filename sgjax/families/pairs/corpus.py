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
from sgjax.data.packing import SlotLengths
from sgjax.data.readers.columns import Columns
from sgjax.data.readers.formats import files_behind
from sgjax.data.readers.pairs import Pairs, read_pairs
from sgjax.data.strata import LengthBound
from sgjax.data.vocabulary import UNKNOWN, Vocabulary
from sgjax.errors import UsageError
from sgjax.families.pairs import checks
from sgjax.families.pairs.holdout import held_out
from sgjax.families.pairs.indices import split_by
from sgjax.families.pairs.streams import SAMPLE_SIZE, Stream, Survey

MOST_PADDED_TOKENS = 2**28
_KEPT_IN_MEMORY = 4
_ODD_DUPLICATES = 0.01
_FIRST_TARGETS = 32
SAMPLE = "(train)"  # The evaluated split that gives train_accuracy. No user's can have this name.
_SAMPLED_INPUTS, _MOST_SAMPLED_ROWS = 256, 512


class Files(NamedTuple):
    train: str
    test: tuple[str, ...]
    dev: str | None
    ood_dev: str | None
    columns: Columns
    indices: str | None = None
    any_answer: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    """The splits "train", "id", "ood" (all test files in turn) and perhaps "ood_dev" or others.

    Attributes:
        splits: With the SAMPLE of training too, as are the `bounds`.
        parts: The pairs of each split.
        test_names: A short name for each test file.
        test_file: [test example]: its index into `test_names`.
        shared_with_test: The development splits that hold test examples, and so may not choose.
        stream: If there is one, it trains the run, and "train" only stands for it.
    """

    vocabulary: Vocabulary
    splits: Mapping[str, Examples]
    bounds: Mapping[str, LengthBound]
    parts: Mapping[str, Sequence[Pairs]]
    test_names: Sequence[str]
    test_file: np.ndarray
    sample: Pairs
    digest: str
    shared_with_test: tuple[str, ...]
    stream: Stream | None = None
    stream_digest: str = ""
    stream_slots: SlotLengths = ()

    @classmethod
    def of(cls, parts: Mapping[str, Sequence[Pairs]], names: Sequence[str]) -> "Corpus":
        # In training, each answer is an example of its own.
        train, tests = dataclasses.replace(*parts["train"], examples=None), parts["ood"]
        parts = {**parts, "train": [train]}
        outputs = train.used(train.target)
        vocabulary = Vocabulary(sorted(train.used(train.source) | outputs))
        sample = _sample_of(train)
        every = {**parts, SAMPLE: [sample]}
        return cls(
            vocabulary=vocabulary,
            splits=_encode(every, vocabulary, outputs),
            bounds={name: _bound(group) for name, group in every.items()},
            parts=parts,
            test_names=names,
            test_file=np.repeat(np.arange(len(tests)), list(map(len, tests))),
            sample=sample,
            digest=_digest(parts, names, with_attributes=True),
            shared_with_test=tuple(
                name for name in ("id", "ood_dev") if name in parts and _overlap(parts[name], tests)
            ),
        )

    def streamed(self, stream: Stream, survey: Survey) -> "Corpus":
        bound = LengthBound.at_most(SAMPLE_SIZE, *self.bounds["train"].slot_lengths(1)[0])
        return dataclasses.replace(
            self,
            bounds={**self.bounds, "train": bound},
            digest=self.digest + survey.digest,
            stream=stream,
            stream_digest=survey.digest,
            stream_slots=survey.slots,
        )

    def texts(self, split: str, side: str) -> list[str]:
        """The "source" or "target" of each row, as it was given."""
        return [text for part in self._files(split) for text in part.texts(getattr(part, side))]

    @functools.cached_property
    def checked(self) -> dict[str, checks.Split]:
        """Each evaluated split, compared with training."""

        def hashes(name: str) -> np.ndarray:
            return np.hstack([[p.source.hashes, p.target.hashes] for p in self._files(name)])

        found = {}
        for name in (name for name in self.splits if name != "train"):
            files = self._files(name)
            starts = np.cumsum([0, *map(len, files)])
            example = np.hstack([p.first_rows + at for p, at in zip(files, starts, strict=False)])
            found[name] = checks.compare(self.splits[name], hashes(name), example, hashes("train"))
        return found

    @functools.cached_property
    def facts(self) -> dict[str, float]:
        """The columns of results.csv that need no model."""
        row: dict[str, float] = {}
        for name in (name for name in self.checked if name != SAMPLE):
            row |= self.checked[name].facts(name)
        for suffix, part in self.test_parts.items():
            row |= self.checked["ood"].facts("ood", part, suffix)
        return row

    @property
    def test_parts(self) -> dict[str, np.ndarray]:
        """Masks of each test file's rows, by its columns' suffix. Empty for a single file."""
        named = enumerate(self.test_names if self.test_names[1:] else ())
        return {f"[{name}]": self.test_file == index for index, name in named}

    def _files(self, split: str) -> Sequence[Pairs]:
        return [self.sample] if split == SAMPLE else self.parts[split]

    @functools.cached_property
    def summary(self) -> "Summary":
        splits = {name: _digest({"": group}, []) for name, group in self.parts.items()}
        splits["train"] = self.stream_digest or splits["train"]
        tests = self.parts["ood"][0]
        first = tests.at(np.arange(min(len(tests), _FIRST_TARGETS)))
        about = len(self.vocabulary), first.texts(first.target), self.shared_with_test
        return Summary(self.digest, splits, self.bounds, *about, self.stream_slots)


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
    stream_slots: SlotLengths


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
        evaluated = {name: list(map(_by_input, group)) for name, group in evaluated.items()}
    return Corpus.of({"train": [train], **evaluated}, _short_names(names))


def _by_input(pairs: Pairs) -> Pairs:
    """Groups rows with the same input into one example with several accepted answers."""
    return dataclasses.replace(pairs, examples=pairs.source.hashes)


def _sample_of(train: Pairs) -> Pairs:
    """Samples distinct training inputs, whatever their order, each with all of its outputs."""
    source, target = train.source.hashes, train.target.hashes
    rows = np.flatnonzero(source <= np.unique(source)[:_SAMPLED_INPUTS][-1])
    distinct = np.unique(np.stack([source[rows], target[rows]], 1), axis=0, return_index=True)[1]
    return _by_input(train.at(rows[distinct[:_MOST_SAMPLED_ROWS]]))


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
    """Encodes the splits as padded tokens. The evaluated ones run as one, so share their widths."""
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


def _digest(
    parts: Mapping[str, Sequence[Pairs]], test_names: Sequence[str], with_attributes: bool = False
) -> str:
    """Hashes the examples, so that reformatting or moving a file changes no run's id."""
    digest = hashlib.sha256(json.dumps(test_names if test_names[1:] else []).encode())
    for name, group in parts.items():
        for pairs in group:
            categories = [] if pairs.categories is None else pairs.categories.tolist()
            digest.update(json.dumps([name, len(pairs), categories]).encode())
            digest.update(pairs.source.hashes.tobytes() + pairs.target.hashes.tobytes())
            if not pairs.is_first.all():
                digest.update(pairs.first_rows.astype("<i8").tobytes())
            for attribute, values in pairs.attributes.items() if with_attributes else ():
                digest.update(json.dumps([attribute, values.tolist()]).encode())
    return "d" + digest.hexdigest()[:15]
