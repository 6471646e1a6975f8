"""Training and scoring a model of sequences on packed batches, wherever its examples come from."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sgjax.arrays import MODEL_STATE, Array, PyTree
from sgjax.config.built_in import built_in
from sgjax.config.inputs import Input
from sgjax.config.runs import Row
from sgjax.data.examples import Examples, Tokens, lengths
from sgjax.data.packing import Batch, Packing
from sgjax.data.strata import Strata
from sgjax.data.vocabulary import EOS, PAD, Vocabulary
from sgjax.engine import optimizers
from sgjax.engine.optim import NetworkTask
from sgjax.engine.task import FOR_HOST, STREAM_STEPS, named_key
from sgjax.kernels.losses import barring
from sgjax.models import decoding
from sgjax.models.base import EncoderDecoder
from sgjax.models.dropout import DropoutRng
from sgjax.models.plain import MODULE, NEXT_STATE
from sgjax.prng import hash_bits, stream_id
from sgjax.seq2seq import metrics, outputs, predict, results, scoring, user_models, weights
from sgjax.seq2seq.architectures import build_model
from sgjax.seq2seq.augmentation import Augmentation
from sgjax.seq2seq.corpus import SAMPLE, Corpus, Summary
from sgjax.seq2seq.facts import DataFacts
from sgjax.seq2seq.generation import Outputs
from sgjax.seq2seq.metric_input import Metric
from sgjax.seq2seq.results import Decoded, Findings
from sgjax.seq2seq.settings import GENERATED, SequenceSettings

_MOST_EVALUATION_SLOTS, _MOST_EVALUATED_TOKENS = 64, 2**16

S = TypeVar("S", bound=SequenceSettings)


class Packings(NamedTuple):
    training: Packing
    evaluation: Packing


class Rows(NamedTuple):
    """Arrays [row] about the held-out examples, in the order of their splits.

    Attributes:
        split: Its number, or -1 for a blank and for padding.
        first_row: Of its example, which has a row for each accepted answer.
        slot, member: Its place in the strata.
    """

    split: Array
    first_row: Array
    slot: Array
    member: Array


class Seq2SeqData(NamedTuple):
    """One run's examples.

    Attributes:
        held_out: All evaluated splits as one, so that the model is compiled for them once.
        facts: Arrays of the family's own.
        stream: See `Task.host_batches`.
        packings: The run's own, if they do not follow from its static settings.
        words: How many tokens of the model's vocabulary are the run's, if the rest are padding.
        decoded: [stratum, member], the rows whose outputs a metric scores, and -1 for a blank.
    """

    train: Strata
    held_out: Strata
    facts: Mapping[str, Array]
    augmentation: Augmentation | None = None
    running_weights: Array | None = None
    stream: Examples | None = None
    packings: Packings | None = None
    words: Array | None = None
    rows: Rows | None = None
    decoded: Array | None = None


class Evaluated(NamedTuple):
    """What one evaluation leaves for `inspect`. `scores` are [row]."""

    scores: scoring.Scores
    decoded: Decoded | None


@built_in
class SequenceTask(NetworkTask[S]):
    """Reports `<split>_accuracy` and `<split>_loss` for each split but "train".

    Attributes:
        dropout_by_token: Masks by the index in the batch are cheaper to draw, and serve where its
            layout is fixed.
        averages_examples: Whether the loss gives each example one weight, and not each token.
        keeps_errors: Whether a few wrong outputs are decoded for errors.csv.
    """

    dropout_by_token = False
    averages_examples = False
    keeps_errors = True

    @property
    @abc.abstractmethod
    def data_facts(self) -> DataFacts: ...

    @property
    @abc.abstractmethod
    def evaluated_splits(self) -> Sequence[tuple[str, bool]]:
        """The name of each, and whether it has an accuracy."""

    @property
    @abc.abstractmethod
    def decoding_sizes(self) -> Sequence[tuple[int, int]]:
        """For each stratum of `Seq2SeqData.decoded`, its source columns and most new tokens."""

    @abc.abstractmethod
    def packings(self, data: Seq2SeqData) -> Packings: ...

    @classmethod
    @abc.abstractmethod
    def corpus(cls, settings: S) -> Corpus:
        """The run's examples, on the host."""

    @classmethod
    def summary(cls, settings: S) -> Summary:
        return cls.corpus(settings).summary

    @classmethod
    @abc.abstractmethod
    def budget(cls, settings: S) -> int | None:
        """See `generation.budget`."""

    @classmethod
    def inputs(cls) -> Sequence[Input]:
        return [Metric(cls)]

    @property
    def model(self) -> EncoderDecoder:
        return build_model(self.settings, self.data_facts)

    # Training

    def init(self, key: jax.Array) -> PyTree:
        return weights.initial(self.model, self.data_facts, self.settings.dropout, key)

    def chosen_optimizer(
        self, rate: optax.Schedule, decay: Any, **of_adamw: Any
    ) -> optax.GradientTransformation:
        """A user's optimiser finds the layers of a user's model under the names that it gave."""
        chosen = super().chosen_optimizer(rate, decay, **of_adamw)
        are_users = {"model", "optimizer"} <= self.settings.users_code().keys()
        return optimizers.inside(MODULE, chosen) if are_users else chosen

    def own_tokens(self, data: Seq2SeqData) -> jax.Array | None:
        """A mask [V] of the tokens that are not padding, or None if none is."""
        return None if data.words is None else jnp.arange(self.model.vocabulary) < data.words

    def loss(self, params: PyTree, data: Seq2SeqData, step: jax.Array, key: jax.Array) -> jax.Array:
        examples, by_example = self.training_batch(data, step, key)
        if self.averages_examples:
            own = 1 / jnp.maximum(lengths(examples.target), 1)
            by_example = own if by_example is None else own * by_example
        batch, counted = self._fed(params, data, examples)
        inputs = {"params": params}, batch.source, batch.target, self._dropout_rng(key)
        if batch.values is not None:
            predicted: Any = self.model.apply(*inputs)
            errors, counts = scoring.squared_errors(predicted, batch.values)
            return errors.sum() / jnp.maximum(counts.sum(), 1)
        packing = self.packings(data).training
        labels = outputs.predicted(self.settings.output, batch.labels)
        slots = packing.target.slot
        if self.settings.loss_on == "all":
            sides: Any = self.model.apply(*inputs, method="both_sides")
            logits: Any = jnp.hstack(sides)
            labels = jnp.hstack([outputs.next_in_source(batch.source), labels])
            slots = jnp.hstack([packing.source.slot, slots])
            if counted is not None:
                counted = jnp.hstack([batch.source.ids != PAD, counted])
        else:
            logits = self.model.apply(*inputs)
        allowed = self.own_tokens(data)
        if self.settings.output != "sequence":  # No label or tag is the end token.
            not_the_end = jnp.arange(self.model.vocabulary) != EOS
            allowed = not_the_end if allowed is None else allowed & not_the_end
        token_weights = None if by_example is None else jnp.asarray(by_example)[slots]
        smoothing = self.settings.label_smoothing
        return scoring.mean_token_loss(logits, labels, smoothing, token_weights, counted, allowed)

    def next_model_state(
        self, params: PyTree, data: Seq2SeqData, step: jax.Array, key: jax.Array
    ) -> PyTree:
        """Repeats the pass of `loss`, of which the compiler keeps only what the state needs."""
        batch, _ = self._fed(params, data, self.training_batch(data, step, key)[0])
        inputs = batch.source, batch.target, self._dropout_rng(key)
        _, updated = self.model.apply({"params": params}, *inputs, mutable=[NEXT_STATE])
        return updated[NEXT_STATE][MODEL_STATE]

    def training_batch(
        self, data: Seq2SeqData, step: jax.Array, key: jax.Array
    ) -> tuple[Examples, Array | None]:
        """Returns a step's examples, and their weights [example] if those differ."""
        if data.stream is not None:
            return data.stream.take(step % STREAM_STEPS), None
        order = named_key(self.settings.seed, "order")
        if (running := data.running_weights) is not None:
            return data.train.weighted_batch(order, step, running), running[:, -1]
        examples = data.train.training_batch(order, step)
        if data.augmentation is not None:
            key = jax.random.fold_in(key, stream_id("swaps"))
            examples = data.augmentation.swaps.apply(examples, key)
        return examples, None

    def _dropout_rng(self, key: jax.Array) -> DropoutRng:
        return DropoutRng.draw(self.settings.dropout, key, self.dropout_by_token)

    def _fed(
        self, params: PyTree, data: Seq2SeqData, examples: Examples
    ) -> tuple[Batch, jax.Array | None]:
        """What the model reads in training, and which labels [R, T] count if not all do."""
        batch = self.packings(data).training.pack(examples)
        if self.settings.teacher_forcing:
            return batch, None
        inputs, counted = self._free_running(params, data, examples)
        return batch._replace(target=inputs), counted

    def _free_running(
        self, params: PyTree, data: Seq2SeqData, examples: Examples
    ) -> tuple[Tokens, jax.Array]:
        """Returns the model's outputs as its inputs, and which labels [R, T] precede their end.

        No gradient passes through a choice of token, so a second pass over them has it all.
        """
        real = examples.target != PAD
        frozen, allowed = jax.lax.stop_gradient(params), self.own_tokens(data)
        written = decoding.decode(self.model, frozen, examples, real.shape[1], allowed=allowed)
        ended = (written == EOS) | (written == PAD)
        fed = jnp.where(real, jnp.where(ended, EOS, written), PAD)
        before_the_end = real & (ended.cumsum(1) - ended == 0)
        packing = self.packings(data).training
        inputs = packing.pack(examples._replace(target=fed)).target
        return inputs, packing.target.entries(before_the_end)

    # Scoring on the device

    def evaluate(self, params: PyTree, data: Seq2SeqData) -> Any:
        """Returns the curve's row and an `Evaluated`."""
        scores = self.row_scores(params, data)
        row: dict[str, Any] = self._split_metrics(scores, data)
        decoded = None
        if self.settings.decode_at == "evaluations":
            row[FOR_HOST] = decoded = self.every_output(params, data)
        return row, Evaluated(scores, decoded)

    def inspect(self, params: PyTree, data: Seq2SeqData, details: Any) -> dict[str, PyTree]:
        rows = _rows_of(data)
        scores, decoded = details
        if self.settings.decodes:
            decoded = decoded or self.every_output(params, data)
        elif self.keeps_errors and dict(self.evaluated_splits)["ood"]:
            test = [name for name, _ in self.evaluated_splits].index("ood")
            is_first = rows.first_row == jnp.arange(len(rows.split))
            wrong = results.evenly_among(
                jnp.asarray(rows.split == test) & is_first & ~scores.correct
            )
            examples = data.held_out.examples.take((rows.slot[wrong], rows.member[wrong]))
            most, allowed = self.data_facts.longest, self.own_tokens(data)
            written = decoding.decode(self.model, params, examples, most, allowed=allowed)
            decoded = Decoded(wrong, written)
        return {"scored": Findings(rows.split >= 0, scores, decoded)}

    def row_scores(self, params: PyTree, data: Seq2SeqData) -> scoring.Scores:
        """Scores each held-out row by teacher forcing. It is right if any of its example's is."""
        packing = self.packings(data).evaluation
        rows = _rows_of(data)

        def score(examples: Examples) -> scoring.Scores:
            batch = packing.pack(examples)
            logits: Any = self.model.apply({"params": params}, batch.source, batch.target)
            if batch.values is not None:
                return scoring.score_values(logits, batch.values, packing)
            labels = outputs.predicted(self.settings.output, batch.labels)
            logits = barring(logits, self.own_tokens(data))
            return scoring.score(logits, labels, packing, self.data_facts.closed)

        by_batch = data.held_out.map_batches(score)
        correct, loss, tokens = (values[rows.member, rows.slot] for values in by_batch)
        any_correct = jnp.zeros_like(correct).at[rows.first_row].max(correct)[rows.first_row]
        if self.averages_examples:
            loss, tokens = loss / jnp.maximum(tokens, 1), jnp.minimum(tokens, 1)
        return scoring.Scores(any_correct, loss, tokens)

    def _split_metrics(self, scores: scoring.Scores, data: Seq2SeqData) -> dict[str, jax.Array]:
        """Logits that are not finite choose no token, so a split that has any gets no accuracy."""
        rows = _rows_of(data)
        is_first = rows.first_row == jnp.arange(len(rows.split))  # An example counts once.
        recreated = data.augmentation.recreated if data.augmentation else None
        row = {}
        for number, (name, has_accuracy) in enumerate(self.evaluated_splits):
            is_own = jnp.asarray(rows.split == number)
            loss = scores.loss.sum(where=is_own) / scores.tokens.sum(where=is_own)
            accuracies = {}
            if has_accuracy:
                accuracies[f"{results.shown_name(name)}_accuracy"] = is_own & is_first
                if name == "ood" and recreated is not None:
                    accuracies[scoring.NOT_RECREATED] = is_own & is_first & ~recreated
            for column, among in accuracies.items():
                accuracy = (scores.correct & among).sum() / among.sum()
                row[column] = jnp.where(jnp.isfinite(loss), accuracy, jnp.nan)
            if name != SAMPLE:
                row[f"{name}_loss"] = loss
                if self.data_facts.is_text:
                    row[f"{name}_perplexity"] = jnp.exp(loss)
        return row

    def every_output(self, params: PyTree, data: Seq2SeqData) -> Decoded:
        """Decodes the rows whose outputs a metric scores."""
        rows, settings = jax.tree.map(jnp.asarray, _rows_of(data)), self.settings
        chosen = jnp.asarray(data.decoded)
        held_out = jax.tree.map(jnp.asarray, data.held_out.examples)
        examples = held_out.take((rows.slot[chosen], rows.member[chosen]))
        examples = examples._replace(source=jnp.where(chosen[..., None] < 0, PAD, examples.source))
        # The rows of one example get one output.
        seed = jax.random.bits(named_key(settings.seed, "decoding"), dtype=jnp.uint32)
        seeds = hash_bits(seed, rows.first_row[chosen])
        allowed = self.own_tokens(data)

        def decode(batch: Examples, seeds: jax.Array, most: int) -> jax.Array:
            choose: Any = decoding.greedy
            if settings.decoding == "sample":
                choose = decoding.sampling(seeds, settings.temperature)
            return decoding.decode(self.model, params, batch, most, choose, allowed)

        written = decoding.decode_strata(decode, examples, seeds, self.decoding_sizes)
        return Decoded(chosen.ravel(), jax.lax.collapse(written, 0, 2))

    # Scoring on the host

    @classmethod
    def verify(
        cls, settings: S, corpus: Corpus, split: str, written: Outputs
    ) -> dict[str, np.ndarray]:
        """Scores a split's outputs, as arrays [row] by name. A row with NaN does not count.

        "accuracy" is the main score, and each other one becomes a column `<split>_<name>`.
        """
        examples = corpus.wholes(split) if settings.metric_reads_example else None
        targets = corpus.texts(split, "counted_target")
        found = metrics.scores(settings.output_metric, written.texts, targets, examples)
        return {metrics.ACCURACY: found}

    @classmethod
    def generated(cls, settings: S, decoded: Decoded) -> results.Generated:
        """The outputs of all decoded splits, and their scores. `decoded` names rows of `corpus`."""
        return results.Generated(
            settings, cls.corpus(settings), decoded, cls.budget(settings), cls.verify
        )

    @classmethod
    def score_on_host(cls, settings: S, row: Row, arrays: PyTree) -> Row:
        columns = cls.generated(settings, arrays).columns(row)
        marked = {
            name + GENERATED if name.endswith("_accuracy") else name: value
            for name, value in columns.items()
        }
        return {**row, **marked}

    @classmethod
    def scores_of_run(cls, settings: S, findings: PyTree) -> results.RunScores:
        found: Findings = findings["scored"].without_blanks()
        generated = None
        if settings.decodes:
            assert found.decoded is not None
            generated = cls.generated(settings, found.decoded)
        return results.RunScores(settings, cls.corpus(settings), found, generated)


def _rows_of(data: Seq2SeqData) -> Rows:
    assert data.rows is not None
    return data.rows


def evaluation_slots(settings: SequenceSettings, longest: tuple[int, int]) -> int:
    """How many examples are scored at once, given the `longest` source and target."""
    # A power of two, so that runs of about one length can share a program. It halves at 1,536,
    # 3,072 and so on, since the seeds of a task of 512 + 512 would lie on both sides of 1,024.
    fitting = _MOST_EVALUATED_TOKENS >> (2 * sum(longest) // 3).bit_length()
    return max(1, min(_MOST_EVALUATION_SLOTS, 2 * settings.batch_size, fitting))


def description(
    settings: SequenceSettings,
    vocabulary: Vocabulary,
    facts: DataFacts,
    longest_source: int,
    budget: int | None,
) -> dict[str, object]:
    """All that is needed to build a run's model again, without its data."""
    about = facts.description(vocabulary)
    about |= {"architecture": settings.architecture, "longest_source": longest_source}
    if budget is not None:
        about["max_new_tokens"] = budget
    if user_models.is_named(settings.architecture):
        about["network"] = predict.network_of(settings, about)
    return about
