"""The examples of one data condition, read once and encoded with the training vocabulary."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sgjax.config.user_code import Command
from sgjax.data.examples import Examples
from sgjax.data.packing import SlotLengths
from sgjax.data.readers.columns import Columns
from sgjax.data.readers.formats import files_behind
from sgjax.data.readers.pairs import Pairs, read_pairs
from sgjax.data.vocabulary import UNKNOWN, Vocabulary
from sgjax.errors import UsageError
from sgjax.families.pairs import checks
from sgjax.families.pairs.holdout import held_out
from sgjax.families.pairs.indices import split_by
from sgjax.families.pairs.lengths import Lengths
from sgjax.families.pairs.streams import Stream, Survey
from sgjax.seq2seq import outputs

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
        splits: With the SAMPLE of training too.
        parts: The pairs of each split.
        test_names: A short name for each test file.
        test_file: [test example]: its index into `test_names`.
        shared_with_test: The development splits that hold test examples, and so may not choose.
        stream: If there is one, it trains the run, and "train" only stands for it.
        trained_before: The `pair_hashes` of what the run's initial weights were trained on.
    """

    vocabulary: Vocabulary
    splits: Mapping[str, Examples]
    parts: Mapping[str, Sequence[Pairs]]
    test_names: Sequence[str]
    test_file: np.ndarray
    sample: Pairs
    digest: str
    shared_with_test: tuple[str, ...]
    stream: Stream | None = None
    survey: Survey | None = None
    trained_before: np.ndarray | None = None

    @classmethod
    def of(cls, parts: Mapping[str, Sequence[Pairs]], names: Sequence[str]) -> "Corpus":
        # In training, each answer is an example of its own.
        train = dataclasses.replace(*parts["train"], examples=None)
        tests = parts["ood"]
        parts = {**parts, "train": [train]}
        sample = _sample_of(train)
        vocabulary, splits = _encode({**parts, SAMPLE: [sample]}, inherited=())
        return cls(
            vocabulary=vocabulary,
            splits=splits,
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
        digest = self.digest + survey.digest
        return dataclasses.replace(self, digest=digest, stream=stream, survey=survey)

    @property
    def evaluated(self) -> list[str]:
        return [name for name in self.splits if name != "train"]

    @property
    def named_splits(self) -> dict[str, Examples]:
        return {name: split for name, split in self.splits.items() if name != SAMPLE}

    @functools.cached_property
    def held_out(self) -> Examples:
        """The rows of all evaluated splits, in turn."""
        sides = zip(*(self.splits[name] for name in self.evaluated), strict=True)
        return Examples(*map(np.concatenate, sides))

    def by_split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Cuts an array with a value for each row of `held_out`, and perhaps padding after them."""
        ends = np.cumsum([self.splits[name].size for name in self.evaluated])
        return dict(zip(self.evaluated, np.split(values, ends), strict=False))

    @property
    def trained(self) -> np.ndarray:
        """The `pair_hashes` of all that the weights learn from, but for a long stream's end."""
        own = self.survey.pair_hashes if self.survey else self.parts["train"][0].pair_hashes
        return (
            np.unique(own) if self.trained_before is None else np.union1d(own, self.trained_before)
        )

    def texts(self, split: str, side: str) -> list[str]:
        """The "source" or "target" of each row, as it was given."""
        return [text for part in self._files(split) for text in part.texts(getattr(part, side))]

    def target_lengths(self, split: str) -> np.ndarray:
        """[row], in words."""
        return np.hstack([part.target.lengths for part in self._files(split)])

    @functools.cached_property
    def checked(self) -> dict[str, checks.Split]:
        """Each evaluated split, compared with training."""
        (train,) = self.parts["train"]
        trained = train.pair_hashes
        if self.trained_before is not None:
            trained = np.hstack([trained, self.trained_before])
        known = checks.Known(train.source.hashes, trained, self.parts["id"][0].pair_hashes)
        return {
            name: checks.compare(self.splits[name], self._files(name), known)
            for name in self.evaluated
        }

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
        if len(self.test_names) == 1:
            return {}
        return {f"[{name}]": self.test_file == at for at, name in enumerate(self.test_names)}

    def _files(self, split: str) -> Sequence[Pairs]:
        return [self.sample] if split == SAMPLE else self.parts[split]

    @functools.cached_property
    def summary(self) -> "Summary":
        digests = {name: _digest({"": group}, []) for name, group in self.parts.items()}
        if self.survey:
            digests["train"] = self.survey.digest
        tests = self.parts["ood"][0]
        first = tests.at(np.arange(min(len(tests), _FIRST_TARGETS)))
        return Summary(
            digest=self.digest,
            splits=digests,
            evaluated=tuple(self.evaluated),
            words=self.vocabulary.ordinary_words,
            train=Lengths.of(self.splits["train"]),
            held_out=Lengths.of(self.held_out),
            first_targets=first.texts(first.target),
            shared_with_test=self.shared_with_test,
            stream_slots=self.survey.slots if self.survey else (),
            misfits={output: self._misfit(output) for output in ("label", "tags")},
        )

    def _misfit(self, output: str) -> str | None:
        """Says which example, if any, has a target that is no label, or no tags."""
        for name, files in self.parts.items():
            for pairs in files:
                row = outputs.first_misfit(output, pairs.source.lengths, pairs.target.lengths)
                if row is not None:
                    source = pairs.text(pairs.source, row)
                    return outputs.refusal(output, name, source, pairs.target.lengths[row])
        return None


@dataclasses.dataclass(frozen=True, eq=False)
class Summary:
    """What planning needs of a Corpus. It is small enough to keep for every run.

    Attributes:
        splits: The digest of each.
        first_targets: Of the test.
        misfits: For labels and for tags, why the examples cannot be taken as such.
    """

    digest: str
    splits: dict[str, str]
    evaluated: tuple[str, ...]
    words: tuple[str, ...]
    train: Lengths
    held_out: Lengths
    first_targets: list[str]
    shared_with_test: tuple[str, ...]
    stream_slots: SlotLengths
    misfits: Mapping[str, str | None]

    @property
    def longest(self) -> int:
        """The most tokens in any source or target."""
        return max(*self.train.longest, *self.held_out.longest)

    @property
    def output_ratio(self) -> int:
        """The most target tokens for each of the source's, rounded up."""
        source, target = np.vstack([self.train.pairs, self.held_out.pairs]).T
        return int(np.ceil(target / source).max())


@functools.lru_cache(32)
def inheriting(corpus: Corpus, words: tuple[str, ...]) -> Corpus:
    """The corpus of a run that knows these words too, from its initial weights."""
    if not words:
        return corpus
    vocabulary, splits = _encode({**corpus.parts, SAMPLE: [corpus.sample]}, words)
    return dataclasses.replace(corpus, vocabulary=vocabulary, splits=splits)


@functools.lru_cache(32)
def trained_after(corpus: Corpus, source: Any) -> Corpus:
    """The corpus of a run whose checks count what its `source` was trained on."""
    return dataclasses.replace(corpus, trained_before=source.trained)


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
    ours = np.concatenate([pairs.pair_hashes for pairs in first])
    theirs = np.concatenate([pairs.pair_hashes for pairs in second])
    return max(np.isin(ours, theirs).mean(), np.isin(theirs, ours).mean()) > _ODD_DUPLICATES


def hold_out(pairs: Pairs, name: str, remedy: str) -> tuple[Pairs, Pairs]:
    chosen = held_out(pairs)
    if not chosen.any():
        raise UsageError(
            f"No example of {name} can be held out without losing a word or much of the data. "
            f"{_likely_cause(pairs)}{remedy}"
        )
    return pairs.take(~chosen), pairs.take(chosen)


def _likely_cause(pairs: Pairs) -> str:
    """Why nothing can be held out, if each input is one word."""
    if pairs.source.lengths.max() > 1:
        return ""
    distinct = len(np.unique(pairs.source.hashes))
    if 2 * distinct > len(pairs):
        return "Each input is one word: if its symbols have no spaces, give --characters. "
    return (
        f"Its inputs are only {distinct} single words: if those are the labels, swap the sides, "
        "as --source_column=1 --target_column=0 does. "
    )


def _encode(
    parts: Mapping[str, Sequence[Pairs]], inherited: Collection[str]
) -> tuple[Vocabulary, dict[str, Examples]]:
    """Encodes the splits as padded tokens. The evaluated ones run as one, so share their widths."""
    (train,) = parts["train"]
    writable = train.used(train.target).union(inherited)
    vocabulary = Vocabulary(sorted(train.used(train.source) | writable))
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
            ids[[word not in writable for word in pairs.words]] = UNKNOWN
            targets.append(pairs.target.padded(ids, target_width))
        splits[name] = Examples(np.concatenate(sources), np.concatenate(targets))
    return vocabulary, splits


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
    digest = hashlib.sha256(json.dumps(test_names if len(test_names) > 1 else []).encode())
    for name, group in parts.items():
        for pairs in group:
            categories = [] if pairs.categories is None else pairs.categories.tolist()
            digest.update(json.dumps([name, len(pairs), categories]).encode())
            digest.update(pairs.source.hashes.tobytes() + pairs.target.hashes.tobytes())
            if not pairs.is_first.all():
                digest.update(pairs.first_rows.astype("<i8").tobytes())
            if with_attributes:
                for attribute, values in pairs.attributes.items():
                    digest.update(json.dumps([attribute, values.tolist()]).encode())
    return "d" + digest.hexdigest()[:15]
