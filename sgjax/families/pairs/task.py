"""One run on a user's files, or on the examples that their generator makes for it."""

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
from sgjax.data import lexicon
from sgjax.data.examples import Examples
from sgjax.data.vocabulary import EOS, Vocabulary
from sgjax.engine.task import STREAM_STEPS, Metrics, batch_size_warnings
from sgjax.families.pairs import checks, metrics, results, warm_start, weights
from sgjax.families.pairs.corpus import SAMPLE, Corpus
from sgjax.families.pairs.lengths import origins, padded_strata
from sgjax.families.pairs.settings import PairsSettings
from sgjax.families.pairs.shapes import Needs, Shape, Sizes, sizes_of, training_slots
from sgjax.models.base import EncoderDecoder
from sgjax.models.decoding import among, decode, decode_strata
from sgjax.seq2seq import augmentation, base, scoring, user_models
from sgjax.seq2seq.architectures import (
    DataFacts,
    build_model,
    draws_output_positions,
    has_fixed_length,
)
from sgjax.seq2seq.base import Packings, Seq2SeqData, SequenceTask

_decode_strata = jax.jit(decode_strata, static_argnums=(0, 3))


class _Prepared(NamedTuple):
    """In `data.facts`, each array has a value for each held-out row, and then padding.

    Attributes:
        weights: The initial ones. For a user's model, only those of --init_from, with NaN for the
            values that it lacks.
    """

    data: Seq2SeqData
    weights: PyTree


@built_in
class PairsTask(SequenceTask[PairsSettings]):
    """A run's examples are laid out on the host, and padded to the shape of its cohort."""

    dropout_by_token = True

    @classmethod
    def sizes_to_pad(cls, settings: PairsSettings) -> Sizes:
        facts = _own_facts(settings)
        users_model = user_models.is_named(settings.model)
        sees_shapes = users_model or "optimizer" in settings.users_code()
        needs = Needs(
            batch_size=settings.batch_size,
            evaluation_slots=base.evaluation_slots(settings),
            layers=settings.layers,
            width=settings.width,
            packs=build_model(settings, facts).packs,
            decodes=settings.metric != metrics.EXACT,
            varies=settings.generator is not None,
            starts_from_weights=users_model and bool(settings.init_from),
            users_model=users_model,
            exact_words=sees_shapes,
            exact_longest=sees_shapes and has_fixed_length(settings),
            output_ratio=facts.output_ratio,
            translations=tuple(map(tuple, facts.translations)),  # type: ignore[arg-type]
        )
        return sizes_of(settings.summary, facts.vocabulary, needs)

    @functools.cached_property
    def shape(self) -> Shape:
        return self.padded_shape or self.sizes_to_pad(self.settings).shape

    @property
    def model(self) -> EncoderDecoder:
        words, longest, kind = self.shape.words, self.shape.longest, self.shape.kind
        facts = DataFacts(words, longest, (), kind.translations, kind.output_ratio)
        return build_model(self.settings, facts)

    def packings(self, data: Seq2SeqData) -> Packings:
        assert data.packings is not None
        return data.packings

    @classmethod
    def check(cls, settings: PairsSettings) -> list[str]:
        summary = settings.summary
        model = build_model(settings, _own_facts(settings))
        base.check_users_model(settings, model, [summary.train.longest, summary.held_out.longest])
        slots = len(training_slots(summary, settings.batch_size))
        facts = pd.DataFrame([settings.checked_examples.facts])
        return [
            *batch_size_warnings(settings.batch_size, slots),
            *checks.warnings(facts, not settings.characters),
            *(warm_start.source_of(settings).warnings if settings.init_from else ()),
        ]

    @classmethod
    def describe(cls, settings: PairsSettings) -> Mapping[str, object]:
        summary = settings.summary
        longest_source = max(summary.train.longest[0], summary.held_out.longest[0])
        own = settings.vocabulary.ordinary_words, _own_facts(settings), longest_source
        return _description(static_part(settings), *own, user_code.command())

    def prepare(self) -> _Prepared:
        initial = weights.initial(self.settings, _own_facts(self.settings), self.model)
        return _Prepared(self.laid_out(), initial)

    def laid_out(self) -> Seq2SeqData:
        """The run's examples, in NumPy arrays of its shape."""
        settings, shape = self.settings, self.shape
        corpus, summary = settings.examples, settings.summary
        train = corpus.splits["train"]
        if corpus.stream:  # Only `stream` is read.
            train = train.take(np.arange(1))
        slots = base.evaluation_slots(settings)
        origin = origins(corpus.held_out, slots)
        packings = Packings(
            shape.training.holding(training_slots(summary, settings.batch_size), shape.train.slots),
            shape.evaluation.holding(summary.held_out.by_slot(slots), shape.held_out.slots),
        )
        data = Seq2SeqData(
            train=padded_strata(train, origins(train, settings.batch_size), shape.train),
            held_out=padded_strata(corpus.held_out, origin, shape.held_out),
            facts=self._row_facts(corpus, origin),
            packings=packings,
            words=np.array(len(corpus.vocabulary), np.int32),
        )
        return self._augmented(data, corpus)

    def _row_facts(self, corpus: Corpus, origin: np.ndarray) -> dict[str, np.ndarray]:
        """Arrays [row]: its split or -1, its example's first row, and its place in the strata."""
        slots, members, *_ = self.shape.held_out
        splits = [corpus.checked[name] for name in corpus.evaluated]
        sizes = [len(split.example) for split in splits]
        starts = np.cumsum(sizes) - sizes
        first_rows = np.hstack([s.example + at for s, at in zip(splits, starts, strict=True)])
        slot, member = np.divmod(origin.ravel().argsort(), origin.shape[1])
        rows = (slots * members,)
        facts = {
            "split": resized(np.repeat(np.arange(len(splits)), sizes), rows, fill=-1),
            "first_row": np.hstack([first_rows, np.arange(len(first_rows), rows[0])]),
            "slot": resized(slot, rows),
            "member": resized(member, rows),
        }
        return {name: values.astype(np.int32) for name, values in facts.items()}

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
            recreated = np.zeros(len(data.facts["split"]), bool)
            recreated[data.facts["split"] == corpus.evaluated.index("ood")] = learned.recreated
        return data._replace(augmentation=learned._replace(weights=None, recreated=recreated))

    def host_batches(self) -> Callable[[Sequence[int]], PyTree] | None:
        if not self.shape.kind.streamed:
            return None
        corpus = self.settings.examples
        assert corpus.stream is not None
        widths = self.shape.train.source, self.shape.train.target
        slots = corpus.summary.stream_slots
        return functools.partial(corpus.stream.encoded, corpus.vocabulary, slots, widths)

    def data(self, key: jax.Array) -> Seq2SeqData:
        if not self.shape.kind.streamed:
            return self.prepared.data
        # It stands in until the first batches come, as for timing.
        slots, _, *widths = self.shape.train
        sides = (jnp.full((STREAM_STEPS, slots, width), EOS, jnp.uint16) for width in widths)
        return self.prepared.data._replace(stream=Examples(*sides))

    def init(self, key: jax.Array) -> PyTree:
        if not user_models.is_named(self.settings.model):
            return self.prepared.weights
        # Drawn in the program, whose trace is how an edit to the model's initialisers shows.
        fresh = super().init(key)
        if not self.shape.kind.starts_from_weights:
            return fresh
        return weights.completed(self.prepared.weights, fresh, jnp)

    def without_padding(self, params: PyTree) -> PyTree:
        own = build_model(self.settings, _own_facts(self.settings))
        return weights.in_shapes_of(own, params)

    def with_padding(self, params: PyTree) -> PyTree:
        return weights.in_shapes_of(self.model, params)

    def dataset(self, data: Seq2SeqData) -> dict[str, Examples]:
        return self.settings.examples.named_splits

    def evaluate(self, params: PyTree, data: Seq2SeqData) -> tuple[Metrics, jax.Array]:
        """Also returns whether each held-out row's example is right."""
        facts = data.facts
        by_batch = self.held_out_scores(params, data)
        scores = jax.tree.map(lambda values: values[facts["member"], facts["slot"]], by_batch)
        # An example counts once, and any of its answers is right.
        is_first = facts["first_row"] == jnp.arange(len(facts["first_row"]))
        correct = jnp.zeros_like(is_first).at[facts["first_row"]].max(scores.correct)
        recreated = data.augmentation.recreated if data.augmentation else None
        row: dict[str, jax.Array] = {}
        for number, name in enumerate(self.shape.kind.splits):
            is_own = facts["split"] == number
            loss = jnp.where(is_own, scores.loss, 0)
            own = scoring.Scores(correct, loss, jnp.where(is_own, scores.tokens, 0))
            row |= scoring.split_metrics(name, own, is_own & is_first, recreated)
        del row[f"{SAMPLE}_loss"]
        row["train_accuracy"] = row.pop(f"{SAMPLE}_accuracy")
        return row, correct

    def inspect(self, params: PyTree, data: Seq2SeqData, details: jax.Array) -> dict[str, PyTree]:
        if self.shape.decoded:
            return {"outputs": self.every_output(params, data)}
        facts, sources = data.facts, data.held_out.examples.source
        allowed = self.own_tokens(data)
        is_first = facts["first_row"] == jnp.arange(len(details))
        is_test = facts["split"] == self.shape.kind.splits.index("ood")
        rows = results.evenly_among(is_test & is_first & ~details, jnp)
        wrong = sources[facts["slot"][rows], facts["member"][rows]]
        written = decode(self.model, params, wrong, self.shape.longest, among(allowed, wrong))
        return {"correct": details, "rows": rows, "outputs": written}

    def every_output(self, params: PyTree, data: Seq2SeqData) -> jax.Array:
        """Decodes every held-out row, into [row, token]."""
        sources = data.held_out.examples.source
        sizes = self.shape.decoded[: len(sources)]
        written = _decode_strata(self.model, params, sources, sizes, self.own_tokens(data))
        return written[data.facts["slot"], data.facts["member"]]

    @classmethod
    def summarize(
        cls, settings: PairsSettings, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        corpus = settings.examples
        learned = None
        if settings.augment != "none":
            learned = _augmentation(settings.augment, corpus, len(corpus.vocabulary))
        return results.summarize(settings, curve, findings, learned)


def _own_facts(settings: PairsSettings) -> DataFacts:
    """What the run's model is told without any padding."""
    summary = settings.summary
    return DataFacts(
        vocabulary=len(settings.vocabulary),
        longest=summary.longest,
        translations=_translations(settings.examples) if settings.copy_lexicon else (),
        output_ratio=summary.output_ratio if draws_output_positions(settings) else 1,
    )


@functools.lru_cache(64)  # A user's model is traced for it.
def _description(
    static: PairsSettings,
    words: tuple[str, ...],
    facts: DataFacts,
    longest_source: int,
    command: user_code.Command,
) -> Mapping[str, object]:
    return base.description(static, Vocabulary(words), facts, longest_source)


@functools.lru_cache(8)  # With files, every seed would learn the same.
def _augmentation(augment: str, corpus: Corpus, words: int) -> augmentation.Augmentation:
    return augmentation.prepare(augment, corpus.splits["train"], corpus.splits["ood"], words)


@functools.lru_cache(4)
def _translations(corpus: Corpus) -> tuple[tuple[int, int], ...]:
    return tuple(lexicon.translations(corpus.splits["train"], len(corpus.vocabulary)))
