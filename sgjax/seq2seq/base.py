"""Training and scoring an encoder-decoder on packed batches, wherever its examples come from."""

import abc
import functools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax

from sgjax.arrays import MODEL_STATE, Array, PyTree
from sgjax.config import user_code
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.data.examples import Examples, Tokens
from sgjax.data.packing import Batch, Packing
from sgjax.data.strata import Strata
from sgjax.data.vocabulary import EOS, PAD, Vocabulary
from sgjax.engine import optimizers
from sgjax.engine.optim import NetworkTask
from sgjax.engine.task import STREAM_STEPS, named_key
from sgjax.errors import UsageError
from sgjax.models.base import EncoderDecoder
from sgjax.models.decoding import among, decode
from sgjax.models.dropout import DropoutRng
from sgjax.models.losses import barring
from sgjax.models.plain import MODULE, NEXT_STATE
from sgjax.prng import cheap_key, stream_id
from sgjax.seq2seq import augmentation, outputs, predict, scoring, user_models
from sgjax.seq2seq.architectures import DataFacts, draws_output_positions
from sgjax.seq2seq.augmentation import Augmentation
from sgjax.seq2seq.leaks import LEAKS, find_leaks
from sgjax.seq2seq.settings import Seq2SeqSettings

_MOST_EVALUATION_SLOTS = 64

S = TypeVar("S", bound=Seq2SeqSettings)

_logger = logging.getLogger(__name__)


class Packings(NamedTuple):
    training: Packing
    evaluation: Packing


class Seq2SeqData(NamedTuple):
    """One run's examples.

    Attributes:
        held_out: All evaluated splits as one, so that the model is compiled for them once.
        facts: Arrays of the family's own.
        stream: See `Task.host_batches`.
        packings: The run's own, if they do not follow from its static settings.
        words: How many tokens of the model's vocabulary are the run's, if the rest are padding.
    """

    train: Strata
    held_out: Strata
    facts: Mapping[str, Array]
    augmentation: Augmentation | None = None
    running_weights: Array | None = None
    stream: Examples | None = None
    packings: Packings | None = None
    words: Array | None = None


@built_in
class SequenceTask(NetworkTask[S]):
    # Masks by the index in the batch are cheaper to draw, and serve where its layout is fixed.
    dropout_by_token = False

    @property
    @abc.abstractmethod
    def model(self) -> EncoderDecoder: ...

    @abc.abstractmethod
    def packings(self, data: Seq2SeqData) -> Packings: ...

    def init(self, key: jax.Array) -> PyTree:
        return initial_weights(self.model, self.settings.dropout, key)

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
        examples, weights = self.training_batch(data, step, key)
        batch, counted = self._fed(params, data, examples)
        inputs = {"params": params}, batch.source, batch.target, self._noise(key)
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
        token_weights = None if weights is None else jnp.asarray(weights)[slots]
        smoothing = self.settings.label_smoothing
        return scoring.mean_token_loss(
            barring(logits, allowed), labels, smoothing, token_weights, counted, allowed
        )

    def next_model_state(
        self, params: PyTree, data: Seq2SeqData, step: jax.Array, key: jax.Array
    ) -> PyTree:
        """Repeats the pass of `loss`, of which the compiler keeps only what the state needs."""
        batch, _ = self._fed(params, data, self.training_batch(data, step, key)[0])
        inputs = batch.source, batch.target, self._noise(key)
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

    def held_out_scores(self, params: PyTree, data: Seq2SeqData) -> scoring.Scores:
        """Scores every evaluated example, as [batch, slot]."""
        packing = self.packings(data).evaluation

        def score(examples: Examples) -> scoring.Scores:
            batch = packing.pack(examples)
            logits: Any = self.model.apply({"params": params}, batch.source, batch.target)
            labels = outputs.predicted(self.settings.output, batch.labels)
            return scoring.score(barring(logits, self.own_tokens(data)), labels, packing)

        return data.held_out.map_batches(score)

    def _noise(self, key: jax.Array) -> DropoutRng:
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
        sources = jnp.asarray(examples.source, jnp.int32)
        real = examples.target != PAD
        choose = among(self.own_tokens(data), sources)
        written = decode(self.model, jax.lax.stop_gradient(params), sources, real.shape[1], choose)
        ended = (written == EOS) | (written == PAD)
        fed = jnp.where(real, jnp.where(ended, EOS, written), PAD)
        before_the_end = real & (ended.cumsum(1) - ended == 0)
        packing = self.packings(data).training
        inputs = packing.pack(examples._replace(target=fed)).target
        return inputs, packing.target.lay_out(before_the_end.astype(jnp.int32)).ids > 0


def initial_weights(model: EncoderDecoder, dropout: jax.Array | float, key: jax.Array) -> PyTree:
    token = Tokens(*jnp.ones((3, 1, 1), jnp.int32))
    noise = DropoutRng.draw(dropout, key)  # The CNN scales its weights by the rate.
    return model.init(cheap_key(key), token, token, noise)["params"]


def evaluation_slots(settings: Seq2SeqSettings) -> int:
    return min(_MOST_EVALUATION_SLOTS, 2 * settings.batch_size)


def check_users_model(
    settings: Seq2SeqSettings, model: EncoderDecoder, lengths: Iterable[tuple[int, int]]
) -> None:
    """Refuses a model that leaks at any of these `lengths`: the tokens of a source and a target."""
    if not user_models.is_named(settings.model):
        return
    for source, target in sorted(set(lengths)):
        where = f"on inputs of {source - 1} words and outputs of {target - 1}"
        with user_code.wrap_user_errors("model", settings.model, f"fails {where}"):
            leaks = _leaks(model, source, target, user_code.command())
        if leaks:
            reasons = " It also ".join(LEAKS[leak] for leak in leaks)
            raise UsageError(f"--model={settings.model}, {where}, {reasons}")


@functools.lru_cache(256)  # Many conditions have the same lengths.
def _leaks(
    model: EncoderDecoder, source: int, target: int, command: user_code.Command
) -> list[str]:
    return find_leaks(model, source, target)


def description(
    settings: Seq2SeqSettings, vocabulary: Vocabulary, facts: DataFacts, longest_source: int
) -> dict[str, object]:
    """All that is needed to build a run's model again, without its data."""
    about = {
        "words": vocabulary.ordinary_words,
        "longest": facts.longest,
        "cycles": facts.cycles,
        "longest_source": longest_source,
    }
    if facts.translations:
        about["translations"] = facts.translations
    if draws_output_positions(settings):
        about["output_ratio"] = facts.output_ratio
    if user_models.is_named(settings.model):
        about["network"] = predict.network_of(settings, about)
    return about


def last_scores(settings: Seq2SeqSettings, curve: Sequence[Row]) -> dict[str, Any]:
    """The accuracies and then the losses of a run's last evaluation."""
    last = curve[-1]
    accuracies = {name: value for name, value in last.items() if "_accuracy" in name}
    losses = {name: value for name, value in last.items() if name.endswith("_loss")}
    unscored = [
        name.removesuffix("_loss")
        for name, loss in losses.items()
        if name != "train_loss" and not math.isfinite(loss)
    ]
    if unscored:
        _logger.warning(
            "With seed %d, --model=%s gives logits that are not finite on %s, so that is not "
            "scored. Check that the model takes such lengths, or lower --learning_rate.",
            settings.seed,
            settings.model,
            " and ".join(unscored),
        )
    return accuracies | losses


def with_lexicon(
    metrics: Row, learned: Augmentation | None, vocabulary: Vocabulary
) -> tuple[dict[str, Any], dict[str, Sequence[Row]]]:
    """Adds what `--augment` has learned to a run's metrics, and gives its table."""
    if learned is None:
        return dict(metrics), {}
    more, lexicon = augmentation.summarize(learned, vocabulary)
    return {**metrics, **more}, {"lexicon": lexicon}
