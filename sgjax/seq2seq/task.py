"""An encoder-decoder on examples that a family draws in JAX, within bounds that it states."""

import abc
import dataclasses
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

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
from sgjax.engine.compile import compiler_options
from sgjax.engine.task import FOR_HOST, batch_size_warnings, data_key
from sgjax.errors import UsageError
from sgjax.models import hub, t5_checkpoint
from sgjax.seq2seq import augmentation, base, generation, leaks, user_models
from sgjax.seq2seq.architectures import check_lengths
from sgjax.seq2seq.base import Evaluated, Packings, Rows, Seq2SeqData, SequenceTask
from sgjax.seq2seq.corpus import Corpus
from sgjax.seq2seq.facts import DataFacts
from sgjax.seq2seq.results import Decoded
from sgjax.seq2seq.settings import GENERATED, Seq2SeqSettings

S = TypeVar("S", bound=Seq2SeqSettings)
T = TypeVar("T")


@built_in
class Seq2SeqTask(SequenceTask[S]):
    """Its examples are drawn inside the program, so a setting that shapes them can be traced."""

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
    def data_facts(self) -> DataFacts:
        source, target = self.longest_sides
        ratio = math.ceil(target / source)  # The bounds tell of no other examples.
        name = self.settings.model
        asks = user_models.is_named(name) and user_models.asks_for_words(name)
        facts = DataFacts(len(self.vocabulary), max(source, target), output_ratio=ratio)
        return facts._replace(
            cycles=tuple(map(tuple, self.cycles())),
            token_words=self.vocabulary.words if asks else (),
        )

    @property
    def evaluated_splits(self) -> Sequence[tuple[str, bool]]:
        return [(name, True) for name in self._held_out_bounds]

    @property
    def decoding_sizes(self) -> Sequence[tuple[int, int]]:
        slots = tuple(map(tuple, np.asarray(self._evaluation_packing.slot_lengths).tolist()))
        longest = self.data_facts.longest
        return generation.decoding_sizes(slots, self.longest_sides[0], longest, self._budget)

    def packings(self, data: Seq2SeqData) -> Packings:
        return Packings(self.training_packing, self._evaluation_packing)

    @classmethod
    def corpus(cls, settings: S) -> Corpus:
        return _corpus(cls, settings, user_code.command())

    @classmethod
    def budget(cls, settings: S) -> int | None:
        return cls(settings)._budget

    @classmethod
    def check(cls, settings: S) -> list[str]:
        task = cls(settings)
        if settings.output == "values":
            raise UsageError(
                "--output=values needs real numbers as targets. Give those to "
                "launch.dataset_sweep, from a generator or a file."
            )
        lengths = [task._longest_trained, task.longest_sides]
        check_lengths(settings, lengths)
        if settings.decodes and task._budget:
            lengths.append((task.longest_sides[0], task._budget))
        leaks.check(settings, task.data_facts, lengths)
        if settings.output != "sequence" and (
            misfit := cls.corpus(settings).misfits[settings.output]
        ):
            raise UsageError(misfit)
        return batch_size_warnings(settings.batch_size, len(task.training_packing.slot_lengths))

    @classmethod
    def describe(cls, settings: S) -> Mapping[str, object]:
        task = cls(settings)
        own = task.vocabulary, task.data_facts, task.longest_sides[0], task._budget
        return base.description(settings, *own)

    @classmethod
    def load_shared(cls, settings: S) -> PyTree:
        if not settings.pretrained:
            return {}
        words = cls(settings).vocabulary.ordinary_words
        return {"pretrained": t5_checkpoint.for_words(hub.folder(settings.model), words)}

    def draw_alone(self) -> tuple[Mapping[str, Examples], Mapping[str, jax.Array]]:
        """Returns in NumPy what `draw` gives this run inside a wave."""
        runtime.use_cores()  # This may start JAX.
        traced = jax.tree.map(lambda values: values[0], traced_arrays([self.settings]))
        text = {n: v for n, v in traced_values(self.settings).items() if n not in traced}
        static = dataclasses.replace(static_part(self.settings), **text)
        with jax.default_device(runtime.host_cpu() if self.draws_on_host else None):
            draw = _compiled_draw(type(self), static, user_code.command())
            return jax.device_get(draw(traced, data_key(self.settings), self.shared, self.prepared))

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
        held_out = stratify(evaluated, base.evaluation_slots(self.settings, self.longest_sides))
        data = Seq2SeqData(train, held_out, facts, rows=self._rows(evaluated, held_out))
        if self.settings.decodes:
            is_blank = held_out.examples.target[..., 0] == PAD
            data = data._replace(decoded=jnp.where(is_blank, -1, held_out.origin))
        if learned is not None and learned.recreated is not None:
            by_split = {name: jnp.zeros(b.size, bool) for name, b in self._held_out_bounds.items()}
            by_row = jnp.hstack(list((by_split | {"ood": learned.recreated}).values()))
            learned = learned._replace(recreated=by_row)
        data = data._replace(augmentation=learned)
        if learned is None or learned.weights is None:
            return data
        return data._replace(running_weights=train.running_weights(learned.weights))

    def init(self, key: jax.Array) -> PyTree:
        return self.shared["pretrained"] if self.settings.pretrained else super().init(key)

    def _rows(self, evaluated: Examples, held_out: Strata) -> Rows:
        sizes = [bound.size for bound in self._held_out_bounds.values()]
        split = np.repeat(np.arange(len(sizes)), sizes)
        places = held_out.origin.ravel().argsort()[: evaluated.size]
        slot, member = jnp.divmod(places, held_out.origin.shape[1])
        # Blanks may fill a split up to its bound.
        is_blank = evaluated.target[:, 0] == PAD
        return Rows(jnp.where(is_blank, -1, split), jnp.arange(evaluated.size), slot, member)

    def evaluate(self, params: PyTree, data: Seq2SeqData) -> Any:
        """Returns only the row, to which a subclass can add."""
        return self.evaluate_with_details(params, data)[0]

    def evaluate_with_details(self, params: PyTree, data: Seq2SeqData) -> tuple[Any, Evaluated]:
        """A subclass whose `evaluate` returns this spares `inspect` a pass."""
        row, details = super().evaluate(params, data)
        if FOR_HOST in row:
            assert data.rows is not None
            row[FOR_HOST] = row[FOR_HOST], data.rows.split >= 0
        return row, details

    def inspect(self, params: PyTree, data: Seq2SeqData, details: PyTree) -> dict[str, PyTree]:
        if not isinstance(details, Evaluated):
            details = Evaluated(self.row_scores(params, data), None)
        overflow = self._evaluation_packing.overflow(data.held_out.examples)
        overflow += self.training_packing.overflow(data.train.examples)
        own = {"facts": data.facts, "overflow": overflow, "augmentation": data.augmentation}
        return super().inspect(params, data, details) | own

    @classmethod
    def score_on_host(cls, settings: S, row: Row, arrays: tuple[Decoded, np.ndarray]) -> Row:
        decoded, is_example = arrays
        return super().score_on_host(settings, row, decoded.without_blanks(is_example))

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
        scores = cls.scores_of_run(settings, findings)
        learned = findings.get("augmentation")
        if learned is not None and learned.recreated is not None:
            by_row = learned.recreated[findings["scored"].is_example]
            learned = learned._replace(recreated=by_row[scores.corpus.rows["ood"]])
        row, tables = scores.summarize(curve, learned)
        best_on_test = min(curve, key=lambda row: row["ood_loss"])  # A blank first row wins.
        selected = f"ood_accuracy{GENERATED}" if settings.decodes else "ood_accuracy"
        metrics = {
            **{name: round(float(value), 6) for name, value in findings["facts"].items()},
            **{name: value for name, value in row.items() if name.endswith("_accuracy")},
            "ood_accuracy_test_selected": best_on_test.get(selected, math.nan),
        }
        return metrics | row, tables

    @functools.cached_property
    def training_packing(self) -> Packing:
        return self._packing(self.length_bounds()["train"].slot_lengths(self.settings.batch_size))

    @functools.cached_property
    def _evaluation_packing(self) -> Packing:
        together = functools.reduce(operator.add, self._held_out_bounds.values())
        return self._packing(
            together.slot_lengths(base.evaluation_slots(self.settings, self.longest_sides))
        )

    @property
    def _longest_trained(self) -> tuple[int, int]:
        return self.length_bounds()["train"].slot_lengths(1)[0]

    @property
    def _budget(self) -> int | None:
        longest = max(self.longest_sides)
        return generation.budget(self.settings, self._longest_trained, self.longest_sides, longest)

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

    def draw(traced: Mapping[str, Any], key: jax.Array, *given: PyTree) -> PyTree:
        return task(dataclasses.replace(static, **traced), *given).draw(key)

    platform = runtime.host_cpu().platform if task.draws_on_host else jax.default_backend()
    return jax.jit(draw, compiler_options=compiler_options(platform, True, False, "once"))


@functools.lru_cache(64)  # As many as a wave has, if each evaluation is scored on the host.
def _corpus(
    task: type[Seq2SeqTask], settings: Seq2SeqSettings, command: user_code.Command
) -> Corpus:
    own = task(settings)
    # Ours are costly, and `draw` needs neither. A family's own may hold what it draws from.
    if task.load_shared.__func__ is not Seq2SeqTask.load_shared.__func__:  # type: ignore[attr-defined]
        own.shared = task.load_shared(settings)
    if task.prepare is not Seq2SeqTask.prepare:
        own.prepared = own.prepare()
    splits, _ = own.draw_alone()
    return Corpus.of_tokens(own.vocabulary, {name: splits[name] for name in own.length_bounds()})
