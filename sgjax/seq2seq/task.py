"""An encoder-decoder on examples that a family draws in JAX, within bounds that it states."""

import abc
import dataclasses
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import TypeVar

import jax

from sgjax.arrays import PyTree
from sgjax.config import user_code
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.config.settings import static_part, traced_values
from sgjax.data.examples import Examples, concatenate
from sgjax.data.packing import Packing, SlotLengths, packed, padded
from sgjax.data.strata import LengthBound, Strata, stratify
from sgjax.data.vocabulary import PAD, Vocabulary
from sgjax.engine import runtime
from sgjax.engine.cohort import traced_arrays
from sgjax.engine.task import Metrics, batch_size_warnings, data_key
from sgjax.models import hub, t5_checkpoint
from sgjax.models.base import EncoderDecoder
from sgjax.seq2seq import augmentation, base, outputs, scoring
from sgjax.seq2seq.architectures import DataFacts, build_model
from sgjax.seq2seq.base import Packings, S, Seq2SeqData, SequenceTask
from sgjax.seq2seq.settings import Seq2SeqSettings

T = TypeVar("T")


@built_in
class Seq2SeqTask(SequenceTask[S]):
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

    @functools.cached_property
    def longest_sides(self) -> tuple[int, int]:
        """The most tokens in any source, and in any target."""
        every = functools.reduce(operator.add, self.length_bounds().values())
        return every.slot_lengths(1)[0]

    @property
    def model(self) -> EncoderDecoder:
        return build_model(self.settings, self._data_facts)

    def packings(self, data: Seq2SeqData) -> Packings:
        return Packings(self.training_packing, self._evaluation_packing)

    @classmethod
    def check(cls, settings: S) -> list[str]:
        task = cls(settings)
        trained = task.length_bounds()["train"].slot_lengths(1)[0]
        base.check_users_model(settings, task.model, [trained, task.longest_sides])
        task.check_outputs()
        return batch_size_warnings(settings.batch_size, len(task.training_packing.slot_lengths))

    def check_outputs(self) -> None:
        if self.settings.output != "sequence":
            outputs.check(self.settings.output, self.draw_alone()[0], self.vocabulary)

    @classmethod
    def describe(cls, settings: S) -> Mapping[str, object]:
        task = cls(settings)
        return base.description(settings, task.vocabulary, task._data_facts, task.longest_sides[0])

    @classmethod
    def load_shared(cls, settings: S) -> PyTree:
        if not settings.pretrained:
            return {}
        words = cls(settings).vocabulary.ordinary_words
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
        words = len(self.vocabulary)
        return augmentation.prepare(self.settings.augment, splits["train"], splits["ood"], words)

    def data(self, key: jax.Array) -> Seq2SeqData:
        splits, facts = self.draw(key)
        learned = self.prepared if self.settings.augment != "none" else None
        train = stratify(splits["train"], self.settings.batch_size)
        evaluated = concatenate([splits[name] for name in self._held_out_bounds])
        held_out = stratify(evaluated, base.evaluation_slots(self.settings))
        data = Seq2SeqData(train, held_out, facts, learned)
        if learned is None or learned.weights is None:
            return data
        return data._replace(running_weights=train.running_weights(learned.weights))

    def init(self, key: jax.Array) -> PyTree:
        return self.shared["pretrained"] if self.settings.pretrained else super().init(key)

    def evaluate(self, params: PyTree, data: Seq2SeqData) -> Metrics | tuple[Metrics, PyTree]:
        recreated = data.augmentation.recreated if data.augmentation else None
        metrics: dict[str, jax.Array] = {}
        for name, scores in self.scores(params, data).items():
            # Blanks may fill a split up to its bound.
            metrics |= scoring.split_metrics(name, scores, scores.tokens > 0, recreated)
        return metrics

    def scores(self, params: PyTree, data: Seq2SeqData) -> dict[str, scoring.Scores]:
        """Returns the scores of each evaluated split, in the order of its examples."""
        by_batch = self.held_out_scores(params, data)
        return self._by_split(jax.tree.map(data.held_out.in_original_order, by_batch))

    def inspect(self, params: PyTree, data: Seq2SeqData, details: PyTree) -> dict[str, PyTree]:
        overflow = self._evaluation_packing.overflow(data.held_out.examples)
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
        last = base.last_scores(settings, curve)
        best_on_test = min(curve, key=lambda row: row["ood_loss"])  # A blank first row wins.
        metrics = {
            **{name: round(float(value), 6) for name, value in findings["facts"].items()},
            **{name: value for name, value in last.items() if "_accuracy" in name},
            "ood_accuracy_test_selected": best_on_test["ood_accuracy"],
            **last,
        }
        return base.with_lexicon(metrics, findings.get("augmentation"), cls(settings).vocabulary)

    @functools.cached_property
    def training_packing(self) -> Packing:
        return self._packing(self.length_bounds()["train"].slot_lengths(self.settings.batch_size))

    @functools.cached_property
    def _evaluation_packing(self) -> Packing:
        together = functools.reduce(operator.add, self._held_out_bounds.values())
        return self._packing(together.slot_lengths(base.evaluation_slots(self.settings)))

    @property
    def _data_facts(self) -> DataFacts:
        source, target = self.longest_sides
        ratio = math.ceil(target / source)  # The bounds tell of no other examples.
        return DataFacts(len(self.vocabulary), max(source, target), self.cycles(), (), ratio)

    def _packing(self, slot_lengths: SlotLengths) -> Packing:
        return packed(slot_lengths) if self.model.packs else padded(slot_lengths)

    @functools.cached_property
    def _held_out_bounds(self) -> dict[str, LengthBound]:
        return {name: bound for name, bound in self.length_bounds().items() if name != "train"}

    def _by_split(self, tree: T) -> dict[str, T]:
        """Cuts arrays [held-out example, ...]."""
        by_split = {}
        first = 0
        for name, bound in self._held_out_bounds.items():
            own = operator.itemgetter(slice(first, first + bound.size))
            by_split[name] = jax.tree.map(own, tree)
            first += bound.size
        return by_split


@functools.lru_cache(16)
def _compiled_draw(
    task: type[Seq2SeqTask], static: Seq2SeqSettings, command: user_code.Command
) -> jax.stages.Wrapped:
    """Compiles `draw` once for each command, since a user's code may change between two."""
    return jax.jit(lambda traced, key: task(dataclasses.replace(static, **traced)).draw(key))
