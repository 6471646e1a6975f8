"""Training and evaluating an encoder-decoder on packed batches. A family adds its examples."""

import abc
import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sgjax.arrays import MODEL_STATE, PyTree
from sgjax.config import user_code
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.config.settings import static_part, traced_values
from sgjax.data.examples import Examples, Tokens, concatenate
from sgjax.data.packing import Batch, Packing, SlotLengths, packed, padded
from sgjax.data.strata import LengthBound, Strata, stratify
from sgjax.data.vocabulary import EOS, PAD, UNKNOWN, Vocabulary
from sgjax.engine import optimizers, runtime
from sgjax.engine.cohort import traced_arrays
from sgjax.engine.optim import NetworkTask
from sgjax.engine.task import STREAM_STEPS, Metrics, batch_size_warnings, data_key, named_key
from sgjax.errors import UsageError
from sgjax.models import hub, t5_checkpoint
from sgjax.models.base import EncoderDecoder
from sgjax.models.decoding import decode, decode_strata
from sgjax.models.dropout import DropoutRng
from sgjax.models.plain import MODULE, NEXT_STATE
from sgjax.prng import cheap_key, stream_id
from sgjax.seq2seq import augmentation, outputs, predict, scoring, user_models
from sgjax.seq2seq.architectures import build_model
from sgjax.seq2seq.augmentation import Augmentation
from sgjax.seq2seq.leaks import LEAKS, find_leaks
from sgjax.seq2seq.settings import Seq2SeqSettings

_MOST_EVALUATION_SLOTS = 64
NOT_RECREATED = "ood_accuracy_not_recreated"

S = TypeVar("S", bound=Seq2SeqSettings)
T = TypeVar("T")


class Seq2SeqData(NamedTuple):
    train: Strata
    held_out: Strata  # All evaluated splits as one, so that the model is compiled for them once.
    facts: Mapping[str, jax.Array]
    augmentation: Augmentation | None = None
    running_weights: jax.Array | None = None
    # For a split whose examples may have several answers, [row]: the first row of its example.
    first_rows: Mapping[str, jax.Array] | None = None
    stream: Examples | None = None  # See `Task.host_batches`.


@built_in
class Seq2SeqTask(NetworkTask[S]):
    """Reports `<split>_accuracy` and `<split>_loss` for each split but "train"."""

    @property
    @abc.abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abc.abstractmethod
    def length_bounds(self) -> Mapping[str, LengthBound]:
        """Bounds each split's lengths from static settings: "train", "id", "ood" and any others."""

    @abc.abstractmethod
    def draw(self, key: jax.Array) -> tuple[Mapping[str, Examples], Mapping[str, jax.Array]]:
        """Draws the examples of each split, and scalar facts about them for results.csv."""

    def cycles(self) -> list[list[int]]:
        """Lists equally long token cycles that can rotate together without changing the task."""
        return []

    def copied_translations(self) -> Sequence[tuple[int, int]]:
        """Pairs source tokens with what a copying decoder writes for each, if not the same."""
        return []

    @functools.cached_property
    def longest(self) -> int:
        """The most tokens in any source or target."""
        return max(max(bound.slot_lengths(1)[0]) for bound in self.length_bounds().values())

    @property
    def model(self) -> EncoderDecoder:
        sizes = (len(self.vocabulary), self.longest)
        return build_model(self.settings, *sizes, self.cycles(), self.copied_translations())

    @classmethod
    def check(cls, settings: S) -> list[str]:
        task = cls(settings)
        if user_models.is_named(settings.model):
            with user_code.wrap_user_errors("model", settings.model, "fails on a small batch"):
                leaks = find_leaks(task.model, task.longest)
            if leaks:
                reasons = " It also ".join(LEAKS[leak] for leak in leaks)
                raise UsageError(f"--model={settings.model} {reasons}")
        task.check_outputs()
        real = len(task.training_packing.slot_lengths)
        return batch_size_warnings(settings.batch_size, real)

    def check_outputs(self) -> None:
        if self.settings.output != "sequence":
            outputs.check(self.settings.output, self.draw_alone()[0], self.vocabulary)

    @classmethod
    def describe(cls, settings: S) -> Mapping[str, object]:
        task = cls(settings)
        words = task.vocabulary.words[UNKNOWN + 1 :]
        longest_source = max(bound.slot_lengths(1)[0][0] for bound in task.length_bounds().values())
        about = {"words": words, "longest": task.longest, "cycles": task.cycles()}
        if translations := task.copied_translations():
            about["translations"] = translations
        if user_models.is_named(settings.model):
            about["network"] = predict.network_of(settings, about)
        return {**about, "longest_source": longest_source}

    @classmethod
    def vocabulary_of_run(cls, settings: S) -> Vocabulary:
        """Differs from `vocabulary` where each run of a cohort has words of its own."""
        return cls(settings).vocabulary

    @classmethod
    def load_shared(cls, settings: S) -> PyTree:
        if not settings.pretrained:
            return {}
        words = cls(settings).vocabulary.words[UNKNOWN + 1 :]
        return {"pretrained": t5_checkpoint.for_words(hub.folder(settings.model), words)}

    def draw_alone(self) -> tuple[Mapping[str, Examples], Mapping[str, jax.Array]]:
        """Returns in NumPy what `draw` gives this run inside a wave."""
        traced = jax.tree.map(lambda values: values[0], traced_arrays([self.settings]))
        text = {n: v for n, v in traced_values(self.settings).items() if n not in traced}
        static = dataclasses.replace(static_part(self.settings), **text)
        with jax.default_device(runtime.host_cpu() if self.draws_on_host else None):
            draw = _compiled_draw(type(self), static, user_code.command())
            return jax.device_get(draw(traced, data_key(self.settings)))

    def prepare(self) -> PyTree:
        if self.settings.augment == "none":
            return None
        splits, _ = self.draw_alone()
        augment, size = self.settings.augment, len(self.vocabulary)
        return augmentation.prepare(augment, splits["train"], splits["ood"], size)

    def data(self, key: jax.Array) -> Seq2SeqData:
        return self._arranged(*self.draw(key), self.prepared)

    def _arranged(
        self,
        splits: Mapping[str, Examples],
        facts: Mapping[str, jax.Array],
        augmentation: Augmentation | None,
    ) -> Seq2SeqData:
        train = stratify(splits["train"], self.settings.batch_size)
        held_out = concatenate([splits[name] for name in self._held_out_bounds])
        data = Seq2SeqData(train, stratify(held_out, self._evaluation_slots), facts, augmentation)
        if augmentation is None or augmentation.weights is None:
            return data
        return data._replace(running_weights=train.running_weights(augmentation.weights))

    def init(self, key: jax.Array) -> PyTree:
        if self.settings.pretrained:
            return self.shared["pretrained"]
        token = Tokens(*jnp.ones((3, 1, 1), jnp.int32))
        noise = DropoutRng.draw(
            self.settings.dropout, key
        )  # The CNN scales its weights by the rate.
        return self.model.init(cheap_key(key), token, token, noise)["params"]

    def chosen_optimizer(
        self, rate: optax.Schedule, decay: Any, **of_adamw: Any
    ) -> optax.GradientTransformation:
        """A user's optimiser finds the layers of a user's model under the names that it gave."""
        chosen = super().chosen_optimizer(rate, decay, **of_adamw)
        are_users = {"model", "optimizer"} <= self.settings.users_code().keys()
        return optimizers.inside(MODULE, chosen) if are_users else chosen

    def loss(self, params: PyTree, data: Seq2SeqData, step: jax.Array, key: jax.Array) -> jax.Array:
        examples, weights = self.training_batch(data, step, key)
        batch, counted = self._fed(params, examples)
        noise = DropoutRng.draw(self.settings.dropout, key)
        inputs = {"params": params}, batch.source, batch.target, noise
        packing = self.training_packing
        labels, slots = outputs.predicted(self.settings.output, batch.labels), packing.target.slot
        if self.settings.loss_on == "all":
            sides: Any = self.model.apply(*inputs, method="both_sides")
            logits: Any = jnp.hstack(sides)
            labels = jnp.hstack([outputs.next_in_source(batch.source), labels])
            slots = np.hstack([packing.source.slot, slots])
            counted = counted if counted is None else jnp.hstack([batch.source.ids != PAD, counted])
        else:
            logits = self.model.apply(*inputs)
        token_weights = None if weights is None else weights[slots]
        smoothing = self.settings.label_smoothing
        return scoring.mean_token_loss(logits, labels, smoothing, token_weights, counted)

    def next_model_state(
        self, params: PyTree, data: Seq2SeqData, step: jax.Array, key: jax.Array
    ) -> PyTree:
        """Repeats the pass of `loss`, of which the compiler keeps only what the state needs."""
        batch, _ = self._fed(params, self.training_batch(data, step, key)[0])
        inputs = batch.source, batch.target, DropoutRng.draw(self.settings.dropout, key)
        _, updated = self.model.apply({"params": params}, *inputs, mutable=[NEXT_STATE])
        return updated[NEXT_STATE][MODEL_STATE]

    def _fed(self, params: PyTree, examples: Examples) -> tuple[Batch, jax.Array | None]:
        """What the model reads in training, and which labels [R, T] count if not all do."""
        batch = self.training_packing.pack(examples)
        if self.settings.teacher_forcing:
            return batch, None
        inputs, counted = self._free_running(params, examples)
        return batch._replace(target=inputs), counted

    def _free_running(self, params: PyTree, examples: Examples) -> tuple[Tokens, jax.Array]:
        """Returns the model's outputs as its inputs, and which labels [R, T] precede their end.

        No gradient passes through a choice of token, so a second pass over them has it all.
        """
        sources, real = examples.source.astype(jnp.int32), examples.target != PAD
        written = decode(self.model, jax.lax.stop_gradient(params), sources, real.shape[1])
        ended = (written == EOS) | (written == PAD)
        fed = jnp.where(real, jnp.where(ended, EOS, written), PAD)
        before_the_end = real & (ended.cumsum(1) - ended == 0)
        inputs = self.training_packing.pack(examples._replace(target=fed)).target
        return inputs, self.training_packing.target.lay_out(1 * before_the_end).ids > 0

    def training_batch(
        self, data: Seq2SeqData, step: jax.Array, key: jax.Array
    ) -> tuple[Examples, jax.Array | None]:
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

    def evaluate(self, params: PyTree, data: Seq2SeqData) -> Metrics | tuple[Metrics, PyTree]:
        return split_metrics(self.scores(params, data), data)

    def scores(self, params: PyTree, data: Seq2SeqData) -> dict[str, scoring.Scores]:
        """Returns the scores of each evaluated split, in the order of its examples."""
        packing = self._evaluation_packing

        def score(examples: Examples) -> scoring.Scores:
            batch = packing.pack(examples)
            logits: Any = self.model.apply({"params": params}, batch.source, batch.target)
            return scoring.score(
                logits, outputs.predicted(self.settings.output, batch.labels), packing
            )

        by_batch = jax.lax.map(score, data.held_out.all_batches())
        return self._by_split(jax.tree.map(data.held_out.in_original_order, by_batch))

    def greedy_outputs(self, params: PyTree, data: Seq2SeqData) -> dict[str, jax.Array]:
        """Returns [example, token] for each evaluated split, in the order of its examples."""
        slot_lengths, strata = self._evaluation_packing.slot_lengths, data.held_out
        written = decode_strata(
            self.model, params, strata.examples.source, slot_lengths, self.longest
        )
        return self._by_split(jax.lax.collapse(written, 0, 2)[jnp.argsort(strata.origin.ravel())])

    def _by_split(self, tree: T) -> dict[str, T]:
        """Cuts arrays [held-out example, ...]."""
        by_split, first = {}, 0
        for name, bound in self._held_out_bounds.items():
            by_split[name] = jax.tree.map(
                operator.itemgetter(slice(first, first + bound.size)), tree
            )
            first += bound.size
        return by_split

    def inspect(self, params: PyTree, data: Seq2SeqData, details: PyTree) -> dict[str, PyTree]:
        overflow = self._evaluation_packing.overflow(data.held_out.examples)
        if data.stream is None:
            overflow += self.training_packing.overflow(data.train.examples)
        return {"facts": data.facts, "overflow": overflow, "augmentation": data.augmentation}

    def dataset(self, data: Seq2SeqData) -> dict[str, Examples]:
        """Returns each split in its own order, without blanks."""

        def in_order(strata: Strata) -> Examples:
            rows = strata.origin.ravel().argsort()
            return Examples(*(side.reshape(len(rows), -1)[rows] for side in strata.examples))

        splits = {"train": in_order(data.train), **self._by_split(in_order(data.held_out))}
        return {name: split.take(split.target[:, 0] != PAD) for name, split in splits.items()}

    @classmethod
    def summarize(
        cls, settings: S, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        if findings["overflow"]:
            raise RuntimeError(
                f"{findings['overflow']} examples are longer than length_bounds() allowed for, "
                f"so the run with seed {settings.seed} is not recorded."
            )
        last = curve[-1]
        best_on_test = min(curve, key=lambda row: row["ood_loss"])  # A blank first row wins.
        metrics = {
            **{name: round(float(value), 6) for name, value in findings["facts"].items()},
            **{name: value for name, value in last.items() if "_accuracy" in name},
            "ood_accuracy_test_selected": best_on_test["ood_accuracy"],
            **{name: value for name, value in last.items() if name.endswith("_loss")},
        }
        if findings.get("augmentation") is None:
            return metrics, {}
        learned, lexicon = augmentation.summarize(
            findings["augmentation"], cls.vocabulary_of_run(settings)
        )
        return {**metrics, **learned}, {"lexicon": lexicon}

    @functools.cached_property
    def training_packing(self) -> Packing:
        return self._packing(self.length_bounds()["train"].slot_lengths(self.settings.batch_size))

    @functools.cached_property
    def _evaluation_packing(self) -> Packing:
        together = functools.reduce(operator.add, self._held_out_bounds.values())
        return self._packing(together.slot_lengths(self._evaluation_slots))

    @property
    def _evaluation_slots(self) -> int:
        return min(_MOST_EVALUATION_SLOTS, 2 * self.settings.batch_size)

    def _packing(self, slot_lengths: SlotLengths) -> Packing:
        return packed(slot_lengths) if self.model.packs else padded(slot_lengths)

    @functools.cached_property
    def _held_out_bounds(self) -> dict[str, LengthBound]:
        return {name: bound for name, bound in self.length_bounds().items() if name != "train"}


def split_metrics(
    by_split: Mapping[str, scoring.Scores], data: Seq2SeqData
) -> dict[str, jax.Array]:
    metrics = {}
    for name, scores in by_split.items():
        real = scores.tokens > 0  # Blanks may fill a split up to its bound.
        if data.first_rows:  # An example counts once, and any of its answers is right.
            first = data.first_rows[name]
            real &= first == jnp.arange(len(first))
            scores = scores._replace(correct=jnp.zeros_like(real).at[first].max(scores.correct))
        metrics[f"{name}_accuracy"] = (scores.correct & real).sum() / real.sum()
        metrics[f"{name}_loss"] = scores.loss.sum() / scores.tokens.sum()
        if name == "ood" and data.augmentation and data.augmentation.recreated is not None:
            new = ~data.augmentation.recreated & real
            metrics[NOT_RECREATED] = (scores.correct & new).sum() / new.sum()
    return metrics


@functools.lru_cache(16)
def _compiled_draw(
    task: type[Seq2SeqTask], static: Seq2SeqSettings, command: user_code.Command
) -> jax.stages.Wrapped:
    """Compiles `draw` once for each command, since a user's code may change between two."""
    return jax.jit(lambda traced, key: task(dataclasses.replace(static, **traced)).draw(key))
