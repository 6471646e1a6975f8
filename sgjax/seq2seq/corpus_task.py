"""One run on examples that the host lays out, padded to the shape of its cohort."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from sgjax.arrays import PyTree, resized
from sgjax.config import user_code
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.config.settings import static_part
from sgjax.data.examples import Examples
from sgjax.data.vocabulary import EOS, Vocabulary
from sgjax.engine.task import STREAM_STEPS, batch_size_warnings
from sgjax.seq2seq import augmentation, base, checks, generation, leaks, user_models, weights
from sgjax.seq2seq.architectures import (
    architecture_of,
    build_model,
    check_lengths,
    draws_output_positions,
    has_fixed_length,
)
from sgjax.seq2seq.base import Packings, Rows, S, Seq2SeqData, SequenceTask
from sgjax.seq2seq.corpus import Corpus
from sgjax.seq2seq.facts import DataFacts
from sgjax.seq2seq.lengths import origins, padded_strata
from sgjax.seq2seq.settings import SequenceSettings
from sgjax.seq2seq.shapes import Needs, Shape, Sizes, sizes_of, training_slots


class _Prepared(NamedTuple):
    """`weights` are the initial ones. For a user's model they are only the `given_weights`."""

    data: Seq2SeqData
    weights: PyTree


@built_in
class CorpusTask(SequenceTask[S]):
    """A subclass gives each run's `corpus`, and may `verify` its outputs."""

    dropout_by_token = True

    @classmethod
    @abc.abstractmethod
    def vocabulary(cls, settings: S) -> Vocabulary:
        """That of the corpus. Planning asks for it, so it should need no examples."""

    @classmethod
    def varies(cls, settings: S) -> bool:
        """Whether other seeds have examples of other sizes."""
        return True

    @classmethod
    def given_weights(cls, settings: S) -> PyTree:
        """Any to start from, in the run's own sizes, with NaN for the values that start afresh."""
        return None

    @classmethod
    def has_given_weights(cls, settings: S) -> bool:
        return False

    @classmethod
    def own_facts(cls, settings: S) -> DataFacts:
        """What the run's model is told without any padding."""
        summary, vocabulary = cls.summary(settings), cls.vocabulary(settings)
        arrays = dict(summary.arrays)
        name = settings.architecture
        asks = user_models.is_named(name) and user_models.asks_for_words(name)
        return DataFacts(
            vocabulary=len(vocabulary),
            longest=max(summary.longest, summary.position_ids),
            output_ratio=summary.output_ratio if draws_output_positions(settings) else 1,
            features=arrays.get("vectors", (0,))[0],
            values=arrays.get("values", (0,))[0],
            has_position_ids=summary.position_ids > 0,
            is_text=summary.is_text,
            closed=vocabulary.closed,
            token_words=vocabulary.words if asks else (),
        )

    @classmethod
    def budget(cls, settings: S) -> int | None:
        summary, longest = cls.summary(settings), cls.own_facts(settings).longest
        return generation.budget(settings, summary.train.longest, summary.decoded.longest, longest)

    @classmethod
    def sizes_to_pad(cls, settings: S) -> Sizes:
        return cls.sizes(settings, settings.decodes)

    @classmethod
    def sizes(cls, settings: S, decodes: bool) -> Sizes:
        facts = cls.own_facts(settings)
        users_model = user_models.is_named(settings.architecture)
        sees_shapes = users_model or "optimizer" in settings.users_code()
        reads_all = architecture_of(settings.architecture).fixed_length
        needs = Needs(
            batch_size=settings.batch_size,
            evaluation_slots=base.evaluation_slots(
                settings, cls.summary(settings).held_out.longest
            ),
            layers=settings.layers,
            width=settings.width,
            packs=build_model(settings, facts).packs,
            decodes=decodes,
            max_new_tokens=cls.budget(settings),
            varies=cls.varies(settings),
            starts_from_weights=users_model and cls.has_given_weights(settings),
            users_model=users_model,
            exact_words=sees_shapes,
            exact_longest=reads_all or (sees_shapes and has_fixed_length(settings)),
        )
        return sizes_of(cls.summary(settings), facts, needs)

    @functools.cached_property
    def shape(self) -> Shape:
        return self.padded_shape or self.sizes_to_pad(self.settings).shape

    @property
    def data_facts(self) -> DataFacts:
        return self.shape.facts

    @property
    def evaluated_splits(self) -> Sequence[tuple[str, bool]]:
        return self.shape.kind.splits

    @property
    def decoding_sizes(self) -> Sequence[tuple[int, int]]:
        return self.shape.decoded.sizes

    def packings(self, data: Seq2SeqData) -> Packings:
        assert data.packings is not None
        if self.settings.output == "label":
            return Packings(*(packing.of_labels() for packing in data.packings))
        return data.packings

    @classmethod
    def check(cls, settings: S) -> list[str]:
        summary, facts = cls.summary(settings), cls.own_facts(settings)
        lengths = [summary.train.longest, summary.held_out.longest]
        check_lengths(settings, lengths)
        if settings.decodes and (most := cls.budget(settings)):
            lengths.append((summary.decoded.longest[0], most))
        leaks.check(settings, facts, lengths, causal=summary.values_come_next)
        slots = len(training_slots(summary, settings.batch_size))
        return [*batch_size_warnings(settings.batch_size, slots), *cls.data_warnings(settings)]

    @classmethod
    def data_warnings(cls, settings: S) -> list[str]:
        facts = pd.DataFrame([cls.corpus(settings).facts])
        return list(checks.warnings(facts, not settings.reading.characters))

    @classmethod
    def describe(cls, settings: S) -> Mapping[str, object]:
        summary = cls.summary(settings)
        longest_source = max(summary.train.longest[0], summary.held_out.longest[0])
        words = cls.vocabulary(settings).ordinary_words
        own = words, cls.own_facts(settings), longest_source, cls.budget(settings)
        return _description(static_part(settings), *own, user_code.command())

    def prepare(self) -> _Prepared:
        settings = self.settings
        given = self.given_weights(settings)
        if user_models.is_named(settings.architecture):
            return _Prepared(self.laid_out(), given)
        words = self.vocabulary(settings).ordinary_words
        fresh = weights.on_host(settings, self.own_facts(settings), words)
        initial = fresh if given is None else weights.completed(given, fresh)
        return _Prepared(self.laid_out(), self.with_padding(initial))

    def laid_out(self) -> Seq2SeqData:
        """The run's examples, in NumPy arrays of its shape."""
        settings, shape = self.settings, self.shape
        corpus, summary = self.corpus(settings), self.summary(settings)
        if corpus.stream:  # Only `stream` is read.
            train, train_origin = corpus.splits["train"].take(np.arange(1)), np.zeros((1, 1), int)
        else:
            train, train_origin = (
                corpus.splits["train"],
                corpus.training_origins(settings.batch_size),
            )
        slots = shape.kind.evaluation_slots
        origin = origins(corpus.held_out, slots)
        packings = Packings(
            shape.training.holding(training_slots(summary, settings.batch_size), shape.train.slots),
            shape.evaluation.holding(summary.held_out.by_slot(slots), shape.held_out.slots),
        )
        data = Seq2SeqData(
            train=padded_strata(train, train_origin, shape.train, self._token_type),
            held_out=padded_strata(corpus.held_out, origin, shape.held_out, self._token_type),
            facts={},
            packings=packings,
            words=np.array(len(corpus.vocabulary), np.int32),
            rows=self._rows(corpus, origin),
            decoded=self._decoded_rows(corpus) if shape.decoded.sizes else None,
        )
        return self._augmented(data, corpus)

    @property
    def _token_type(self) -> np.dtype:
        return np.min_scalar_type(self.shape.words)

    def _rows(self, corpus: Corpus, origin: np.ndarray) -> Rows:
        slots, members, *_ = self.shape.held_out
        count = slots * members
        sizes = list(map(len, corpus.rows.values()))
        first_rows = np.hstack([own[corpus.checked[s].example] for s, own in corpus.rows.items()])
        slot, member = np.divmod(origin.ravel().argsort(), origin.shape[1])
        rows = Rows(
            split=resized(np.repeat(np.arange(len(sizes)), sizes), (count,), fill=-1),
            first_row=np.hstack([first_rows, np.arange(len(first_rows), count)]),
            slot=resized(slot, (count,)),
            member=resized(member, (count,)),
        )
        return jax.tree.map(lambda values: values.astype(np.int32), rows)

    def _decoded_rows(self, corpus: Corpus) -> np.ndarray:
        rows, (members, sizes) = corpus.decoded_rows, self.shape.decoded
        origin = origins(corpus.held_out.take(rows), len(sizes))
        with_blanks = resized(rows.astype(np.int32), (origin.size,), fill=-1)
        return resized(with_blanks[origin], (len(sizes), members), fill=-1)

    def _augmented(self, data: Seq2SeqData, corpus: Corpus) -> Seq2SeqData:
        if self.settings.augment == "none":
            return data
        learned = _augmentation(self.settings.augment, corpus, self.shape.words)
        if learned.weights is not None:
            by_row = resized(learned.weights, (data.train.origin.size + 1,))
            running = by_row[data.train.origin].cumsum(1)
            data = data._replace(running_weights=running)
        recreated = None
        if learned.recreated is not None:
            recreated = np.zeros(data.held_out.origin.size, bool)
            recreated[corpus.rows["ood"]] = learned.recreated
        return data._replace(augmentation=learned._replace(weights=None, recreated=recreated))

    def host_batches(self) -> Callable[[Sequence[int]], PyTree] | None:
        if not self.shape.kind.streamed:
            return None
        corpus = self.corpus(self.settings)
        assert corpus.stream is not None
        blank = corpus.splits["train"].take(np.arange(1))
        blank = blank.widened(self.shape.train.source, self.shape.train.target)
        blank = blank._replace(source=blank.source.astype(self._token_type))
        slots = corpus.summary.stream_slots
        return functools.partial(corpus.stream.encoded, corpus.vocabulary, slots, blank)

    def data(self, key: jax.Array) -> Seq2SeqData:
        data = self.prepared.data
        if not self.shape.kind.streamed:
            return data

        def stand_in(array: jax.Array) -> jax.Array:
            """Until the first batches come, as for timing."""
            return jnp.zeros((STREAM_STEPS, len(array), *array.shape[2:]), array.dtype)

        stream = jax.tree.map(stand_in, data.train.examples)
        ended = {"source": stream.source + EOS, "target": stream.target + EOS}
        return data._replace(stream=stream._replace(**ended))

    def init(self, key: jax.Array) -> PyTree:
        if not user_models.is_named(self.settings.architecture):
            return self.prepared.weights
        # Drawn in the program, whose trace is how an edit to the model's initialisers shows.
        fresh = super().init(key)
        if not self.shape.kind.starts_from_weights:
            return fresh
        return weights.completed(self.prepared.weights, fresh)

    def without_padding(self, params: PyTree) -> PyTree:
        return weights.in_shapes_of(self.settings, self.own_facts(self.settings), params)

    def with_padding(self, params: PyTree) -> PyTree:
        return weights.in_shapes_of(self.settings, self.data_facts, params)

    def dataset(self, data: Seq2SeqData) -> dict[str, Examples]:
        return self.corpus(self.settings).named_splits

    @classmethod
    def learned(cls, settings: S) -> augmentation.Augmentation | None:
        if settings.augment == "none":
            return None
        corpus = cls.corpus(settings)
        return _augmentation(settings.augment, corpus, len(corpus.vocabulary))

    @classmethod
    def summarize(
        cls, settings: S, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        return cls.scores_of_run(settings, findings).summarize(curve, cls.learned(settings))


@functools.lru_cache(64)  # A user's model is traced for it.
def _description(
    static: SequenceSettings,
    words: tuple[str, ...],
    facts: DataFacts,
    longest_source: int,
    budget: int | None,
    command: user_code.Command,
) -> Mapping[str, object]:
    return base.description(static, Vocabulary(words, facts.closed), facts, longest_source, budget)


@functools.lru_cache(8)  # With files, every seed would learn the same.
def _augmentation(augment: str, corpus: Corpus, words: int) -> augmentation.Augmentation:
    return augmentation.prepare(augment, corpus.splits["train"], corpus.splits["ood"], words)
