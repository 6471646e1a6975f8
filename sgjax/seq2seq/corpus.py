"""The examples of one data condition, encoded with the training vocabulary."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sgjax.data import parsing
from sgjax.data.examples import SIDE_OF, Examples
from sgjax.data.packing import SlotLengths
from sgjax.data.pairs import Pairs, check_alike
from sgjax.data.vocabulary import PAD, Vocabulary
from sgjax.errors import UsageError
from sgjax.seq2seq import checks, outputs
from sgjax.seq2seq.lengths import Lengths, origins
from sgjax.seq2seq.streams import Stream, Survey

MOST_PADDED_TOKENS = 2**28
SAMPLE = "(train)"  # The evaluated split that gives train_accuracy. No user's can have this name.
_ODD_DUPLICATES = 0.01
_FIRST_TARGETS = 32
_SAMPLED_INPUTS, _MOST_SAMPLED_ROWS = 256, 512

Parts = Mapping[str, Sequence[Pairs]]


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    """The splits "train", "id", "ood" (all test files in turn) and perhaps "ood_dev" or others.

    Attributes:
        parts: The pairs of each split.
        test_names: A short name for each test file.
        given_vocabulary: A study's own. By default the words of training make one.
        inherited_words: Those that the initial weights know.
        sample: Of training, if the runs are to have a train_accuracy.
        decoded: The evaluated splits whose outputs a metric scores, if not all.
        order: The training rows as the strata take them, if not by their lengths.
        stream: If there is one, it trains the run, and "train" only stands for it.
        trained_before: The `pair_hashes` of what the run's initial weights were trained on.
    """

    parts: Parts
    test_names: Sequence[str] = ("ood",)
    given_vocabulary: Vocabulary | None = None
    inherited_words: tuple[str, ...] = ()
    sample: Pairs | None = None
    decoded: tuple[str, ...] | None = None
    order: np.ndarray | None = None
    stream: Stream | None = None
    survey: Survey | None = None
    trained_before: np.ndarray | None = None

    @classmethod
    def of(cls, parts: Parts, names: Sequence[str] = ("ood",)) -> "Corpus":
        """Of a user's examples. It refuses those that do not fit together."""
        # In training, each answer is an example of its own.
        train = dataclasses.replace(*parts["train"], examples=None)
        _check_alike(parts)
        evaluated = {
            name: [_with_something_to_score(name, pairs) for pairs in group]
            for name, group in parts.items()
            if name != "train"
        }
        sample = None
        if not train.is_text and "values" not in train.arrays:
            sample = _sample_of(_with_something_to_score("train", train))
        corpus = cls({"train": [train], **evaluated}, names, sample=sample)
        corpus._check_size()
        return corpus

    @classmethod
    def of_tokens(cls, vocabulary: Vocabulary, splits: Mapping[str, Examples]) -> "Corpus":
        """Of a family's own arrays, without their blanks."""
        parts = {}
        for name, examples in splits.items():
            real = examples.take(np.asarray(examples.target[:, 0] != PAD))
            parts[name] = [Pairs.of_tokens(vocabulary.words, real)]
        order = np.argsort(-parts["train"][0].target.lengths, stable=True)  # As in `stratify`.
        return cls(parts, given_vocabulary=vocabulary, order=order)

    @property
    def train(self) -> Pairs:
        return self.parts["train"][0]

    @property
    def is_text(self) -> bool:
        """Whether it trains a language model. An evaluated source is then the start of a text."""
        return self.train.is_text

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        if self.given_vocabulary is not None:
            return self.given_vocabulary
        return Vocabulary(sorted(self.train.used(self.train.source) | self._written_words))

    @functools.cached_property
    def _written_words(self) -> set[str]:
        return self.train.used(self.train.target).union(self.inherited_words)

    @property
    def evaluated(self) -> list[str]:
        names = [name for name in self.parts if name != "train"]
        return names if self.sample is None else [*names, SAMPLE]

    def files(self, split: str) -> Sequence[Pairs]:
        return [self.sample] if split == SAMPLE and self.sample is not None else self.parts[split]

    @functools.cached_property
    def splits(self) -> dict[str, Examples]:
        """As padded tokens, with the SAMPLE. The evaluated ones run as one, so are equally wide."""
        splits = {"train": self._encoded(self.parts["train"], _widths(self.parts["train"]))}
        widths = _widths(self._evaluated_files)
        return splits | {name: self._encoded(self.files(name), widths) for name in self.evaluated}

    @property
    def named_splits(self) -> dict[str, Examples]:
        return {name: split for name, split in self.splits.items() if name != SAMPLE}

    @functools.cached_property
    def held_out(self) -> Examples:
        """The rows of all evaluated splits, in turn."""
        return _concatenated([self.splits[name] for name in self.evaluated])

    @property
    def longest(self) -> int:
        """The most tokens in any source or target."""
        return max(side.shape[1] for side in (*self.splits["train"], *self.held_out))

    def by_split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Cuts an array with a value for each row of `held_out`."""
        ends = np.cumsum([self.splits[name].size for name in self.evaluated])
        return dict(zip(self.evaluated, np.split(values, ends), strict=False))

    @functools.cached_property
    def rows(self) -> dict[str, np.ndarray]:
        """Each evaluated split's rows of `held_out`."""
        return self.by_split(np.arange(self.held_out.size))

    @property
    def decoded_rows(self) -> np.ndarray:
        return np.hstack([self.rows[name] for name in self.decoded or self.evaluated])

    def training_origins(self, batch_size: int) -> np.ndarray:
        return origins(self.splits["train"], batch_size, self.order)

    def has_accuracy(self, split: str) -> bool:
        """No one writes a whole text, or a real number, exactly right."""
        are_texts = all(pairs.is_text for pairs in self.files(split))
        return not are_texts and "values" not in self.train.arrays

    @property
    def test_file(self) -> np.ndarray:
        """[test example]: its index into `test_names`."""
        tests = self.parts["ood"]
        return np.repeat(np.arange(len(tests)), list(map(len, tests)))

    @property
    def test_parts(self) -> dict[str, np.ndarray]:
        """Masks of each test file's rows, by its columns' suffix. Empty for a single file."""
        if len(self.test_names) == 1:
            return {}
        return {f"[{name}]": self.test_file == at for at, name in enumerate(self.test_names)}

    @property
    def trained(self) -> np.ndarray:
        """The `pair_hashes` of all that the weights learn from, but for a long stream's end."""
        own = self.survey.pair_hashes if self.survey else self.train.pair_hashes
        return (
            np.unique(own) if self.trained_before is None else np.union1d(own, self.trained_before)
        )

    def texts(self, split: str, side: str) -> list[str]:
        """The "source", "target" or "counted_target" of each row."""
        return [text for part in self.files(split) for text in part.texts(getattr(part, side))]

    def wholes(self, split: str) -> list[Mapping[str, Any]]:
        """Each row's example as it was given or, if that was not kept, as its two texts."""
        if all(part.wholes is not None for part in self.files(split)):
            return [whole for part in self.files(split) for whole in part.wholes]  # type: ignore[union-attr]
        sides = zip(self.texts(split, "source"), self.texts(split, "target"), strict=True)
        return [{"source": source, "target": target} for source, target in sides]

    def counted_lengths(self, split: str) -> np.ndarray:
        """[row]: the words of its target that count."""
        return np.hstack([part.counted_target.lengths for part in self.files(split)])

    @functools.cached_property
    def checked(self) -> dict[str, checks.Split]:
        """Each evaluated split, compared with training."""
        trained = self.train.pair_hashes
        if self.trained_before is not None:
            trained = np.hstack([trained, self.trained_before])
        id_pairs = self.parts["id"][0].pair_hashes if "id" in self.parts else trained[:0]
        known = checks.Known(
            self.train.source.hashes, trained, id_pairs, self._written_words, self.vocabulary
        )
        return {
            name: checks.compare(self.splits[name], self.files(name), known)
            for name in self.evaluated
        }

    @functools.cached_property
    def facts(self) -> dict[str, float]:
        """The columns of results.csv that need no model."""
        row: dict[str, float] = {}
        for name in (name for name in self.checked if name != SAMPLE):
            row |= self.checked[name].facts(name, self.has_accuracy(name))
        for suffix, part in self.test_parts.items():
            row |= self.checked["ood"].facts("ood", self.has_accuracy("ood"), part, suffix)
        return row

    @functools.cached_property
    def digest(self) -> str:
        own = _digest(self.parts, self.test_names, with_attributes=True)
        return own + self.survey.digest if self.survey else own

    @functools.cached_property
    def misfits(self) -> dict[str, str | None]:
        """For labels and for tags, why the examples cannot be taken as such."""
        return {output: self._misfit(output) for output in ("label", "tags")}

    @functools.cached_property
    def summary(self) -> "Summary":
        digests = {name: _digest({"": group}, []) for name, group in self.parts.items()}
        if self.survey:
            digests["train"] = self.survey.digest
        tests = self.parts["ood"]
        first = Corpus({"ood": [tests[0].at(np.arange(min(len(tests[0]), _FIRST_TARGETS)))]})
        train = self.splits["train"]
        ids = [
            int(array.max())
            for examples in (train, self.held_out)
            for name, array in examples.arrays.items()
            if name.endswith("_positions")
        ]
        return Summary(
            digest=self.digest,
            splits=digests,
            evaluated=tuple((name, self.has_accuracy(name)) for name in self.evaluated),
            words=self.vocabulary.ordinary_words,
            train=Lengths.of(train),
            held_out=Lengths.of(self.held_out),
            decoded=Lengths.of(self.held_out.take(self.decoded_rows)),
            arrays=tuple((name, array.shape[2:]) for name, array in train.arrays.items()),
            position_ids=max(ids, default=-1) + 1,
            is_text=self.is_text,
            first_targets=first.texts("ood", "counted_target"),
            first_examples=first.wholes("ood"),
            shared_with_test=tuple(
                name
                for name in ("id", "ood_dev")
                if name in self.parts and _overlap(self.parts[name], tests)
            ),
            stream_slots=self.survey.slots if self.survey else (),
            misfits=self.misfits,
            ignores_most=checks.mostly_ignored(self.train),
            values_come_next=checks.values_come_next(train),
        )

    def _misfit(self, output: str) -> str | None:
        for name, files in self.parts.items():
            for pairs in files:
                row = outputs.first_misfit(output, pairs.source.lengths, pairs.target.lengths)
                if row is not None:
                    source = pairs.text(pairs.source, row)
                    return outputs.refusal(output, name, source, pairs.target.lengths[row])
        return None

    @property
    def _evaluated_files(self) -> list[Pairs]:
        return [pairs for name in self.evaluated for pairs in self.files(name)]

    def _check_size(self) -> None:
        for files in (self.parts["train"], self._evaluated_files):
            size, (source, target) = sum(map(len, files)), _widths(files)
            vectors = self.train.arrays.get("vectors")
            features = 1 if vectors is None else vectors.shape[1]
            if size * (source * features + target) > MOST_PADDED_TOKENS:
                raise UsageError(
                    f"{size:,} examples, padded to the longest input ({source - 1} words) and "
                    f"output ({target - 1}), pass the limit of {MOST_PADDED_TOKENS:,} tokens or "
                    "features. Leave out the longest, or use a sample."
                )

    def _encoded(self, files: Sequence[Pairs], widths: tuple[int, int]) -> Examples:
        dtype = np.min_scalar_type(len(self.vocabulary))
        has_masks = any("loss_mask" in p.arrays for group in self.parts.values() for p in group)
        parts = []
        for pairs in files:
            examples = pairs.padded(np.array(self.vocabulary.encode(pairs.words), dtype), *widths)
            if has_masks and examples.loss_mask is None:
                examples = examples._replace(loss_mask=examples.target != PAD)
            parts.append(examples.after_start() if self.is_text else examples)
        return _concatenated(parts)


@dataclasses.dataclass(frozen=True, eq=False)
class Summary:
    """What planning needs of a Corpus. It is small enough to keep for every run.

    Attributes:
        splits: The digest of each.
        evaluated: The name of each such split, and whether it has an accuracy.
        decoded: Of the held-out rows whose outputs a metric scores.
        arrays: The name of each optional one, and its shape at one token.
        position_ids: Above any that the examples give, or 0 if they give none.
        first_targets, first_examples: Of the test.
        misfits: For labels and for tags, why the examples cannot be taken as such.
        ignores_most: Whether -100 is the commonest word of the targets.
        values_come_next: Whether each value to predict is a feature of the next vector.
    """

    digest: str
    splits: dict[str, str]
    evaluated: tuple[tuple[str, bool], ...]
    words: tuple[str, ...]
    train: Lengths
    held_out: Lengths
    decoded: Lengths
    arrays: tuple[tuple[str, tuple[int, ...]], ...]
    position_ids: int
    is_text: bool
    first_targets: list[str]
    first_examples: list[Mapping[str, Any]]
    shared_with_test: tuple[str, ...]
    stream_slots: SlotLengths
    misfits: Mapping[str, str | None]
    ignores_most: bool
    values_come_next: bool

    @property
    def longest(self) -> int:
        """The most tokens in any source or target."""
        return max(*self.train.longest, *self.held_out.longest)

    @property
    def output_ratio(self) -> int:
        """The most target tokens for each of the source's, rounded up."""
        source, target = np.vstack([self.train.pairs, self.held_out.pairs]).T
        return int(np.ceil(target / source).max())


def by_input(pairs: Pairs) -> Pairs:
    """Groups rows with the same input into one example with several accepted answers."""
    return dataclasses.replace(pairs, examples=pairs.source.hashes)


def _widths(files: Collection[Pairs]) -> tuple[int, int]:
    source = max(int(pairs.source.lengths.max(initial=0)) for pairs in files)
    target = max(int(pairs.target.lengths.max(initial=0)) for pairs in files)
    return source + 1, target + 1


def _concatenated(parts: Sequence[Examples]) -> Examples:
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *parts)


def _check_alike(parts: Parts) -> None:
    every = [pairs for group in parts.values() for pairs in group]
    for name in SIDE_OF.keys() - {"loss_mask"}:
        if any(name in pairs.arrays for pairs in every):
            check_alike(name, [pairs.arrays.get(name) for pairs in every], "Across the splits")
    (train,) = parts["train"]
    for name, group in parts.items():
        if not train.is_text and any(pairs.has_texts for pairs in group):
            raise UsageError(
                f'{name} has an example that is a "text", and train has pairs. Make every training '
                'example a text, or give this one a "source" and a "target".'
            )
    if train.is_text and any("vectors" in pairs.arrays for pairs in every):
        raise UsageError("A text cannot start with vectors. Give each source as words.")


def _with_something_to_score(split: str, pairs: Pairs) -> Pairs:
    """Leaves out the examples in which no place counts, since those could not be wrong."""
    counts = pairs.counted_target.lengths > 0
    if "values" not in pairs.arrays:
        counts |= pairs.target.lengths == 0
    if not counts.any():
        raise UsageError(f"No place of any target in {split} counts. Check its masks.")
    return pairs if counts.all() else pairs.take(counts)


def _sample_of(train: Pairs) -> Pairs:
    """Samples distinct training inputs, whatever their order, each with all of its outputs."""
    source, target = train.source.hashes, train.target.hashes
    rows = np.flatnonzero(source <= np.unique(source)[:_SAMPLED_INPUTS][-1])
    distinct = np.unique(np.stack([source[rows], target[rows]], 1), axis=0, return_index=True)[1]
    return by_input(train.at(rows[distinct[:_MOST_SAMPLED_ROWS]]))


def _overlap(first: Sequence[Pairs], second: Sequence[Pairs]) -> bool:
    """Whether more than the odd duplicate of either side is in the other."""
    ours = np.concatenate([pairs.pair_hashes for pairs in first])
    theirs = np.concatenate([pairs.pair_hashes for pairs in second])
    return max(np.isin(ours, theirs).mean(), np.isin(theirs, ours).mean()) > _ODD_DUPLICATES


def _digest(parts: Parts, test_names: Sequence[str], with_attributes: bool = False) -> str:
    """Hashes the examples, so that reformatting or moving a file changes no run's id."""
    digest = hashlib.sha256(json.dumps(test_names if len(test_names) > 1 else []).encode())
    for name, group in parts.items():
        for pairs in group:
            categories = [] if pairs.categories is None else pairs.categories.tolist()
            digest.update(json.dumps([name, len(pairs), categories]).encode())
            digest.update(pairs.source.hashes.tobytes() + pairs.target.hashes.tobytes())
            for array in pairs.arrays.values():
                digest.update(array.tobytes())
            if not pairs.is_first.all():
                digest.update(pairs.first_rows.astype("<i8").tobytes())
            if with_attributes:
                for attribute, values in pairs.attributes.items():
                    digest.update(json.dumps([attribute, values.tolist()]).encode())
                for whole in () if pairs.wholes is None else pairs.wholes:
                    digest.update(parsing.as_json(whole).encode())
    return "d" + digest.hexdigest()[:15]
