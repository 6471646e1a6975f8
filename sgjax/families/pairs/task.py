"""One run on a user's files, or on the examples that their generator makes for it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from sgjax.arrays import PyTree
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.data import lexicon
from sgjax.data.examples import Examples, Tokens
from sgjax.data.packing import Packing
from sgjax.data.strata import LengthBound
from sgjax.data.vocabulary import EOS, UNKNOWN, Vocabulary
from sgjax.engine.task import STREAM_STEPS, Metrics
from sgjax.families.pairs import checks, metrics, warm_start
from sgjax.families.pairs.attributes import by_attribute
from sgjax.families.pairs.corpus import SAMPLE, Corpus
from sgjax.families.pairs.settings import PairsSettings
from sgjax.families.pairs.shapes import Shape
from sgjax.models.decoding import decode
from sgjax.seq2seq import augmentation, outputs
from sgjax.seq2seq.architectures import build_model
from sgjax.seq2seq.task import NOT_RECREATED, Seq2SeqData, Seq2SeqTask, split_metrics

_ERRORS_KEPT = 5
ONSET_LEVEL = 0.9
_COGS_CATEGORIES, _COGS_STRUCTURAL = 21, ("cp_recursion", "obj_pp_to_subj_pp", "pp_recursion")


@functools.lru_cache(1)  # With files, every seed would learn the same.
def _augmentation(augment: str, corpus: Corpus, words: int) -> augmentation.Augmentation | None:
    if augment == "none":
        return None
    return augmentation.prepare(augment, corpus.splits["train"], corpus.splits["ood"], words)


@functools.lru_cache(4)
def _translations(corpus: Corpus) -> Sequence[tuple[int, int]]:
    return lexicon.translations(corpus.splits["train"], len(corpus.vocabulary))


class _Prepared(NamedTuple):
    splits: Mapping[str, Examples] | None  # Of a generator.
    augmented: augmentation.Augmentation | None
    first_rows: Mapping[str, np.ndarray]
    weights: PyTree  # Of --init_from.


@built_in
class PairsTask(Seq2SeqTask[PairsSettings]):
    """The examples of files are shared by a cohort. Generated ones are prepared for each run."""

    @classmethod
    def load_shared(cls, settings: PairsSettings) -> Any:
        read = {} if settings.generator else {"splits": dict(settings.examples.splits)}
        return {**super().load_shared(settings), **read}

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        if not self.settings.generator:
            return self.settings.examples.vocabulary
        return _filled([], Shape(*self.settings.shape).words)

    @classmethod
    def vocabulary_of_run(cls, settings: PairsSettings) -> Vocabulary:
        words = settings.examples.vocabulary.words[UNKNOWN + 1 :]
        return _filled(words, len(cls(settings).vocabulary))

    def copied_translations(self) -> Sequence[tuple[int, int]]:
        return _translations(self.settings.examples) if self.settings.copy_lexicon else []

    def length_bounds(self) -> Mapping[str, LengthBound]:
        settings = self.settings
        return Shape(*settings.shape).bounds if settings.generator else settings.examples.bounds

    @classmethod
    def check(cls, settings: PairsSettings) -> list[str]:
        facts = pd.DataFrame([settings.examples.facts])
        return [*super().check(settings), *checks.warnings(facts, not settings.characters)]

    def check_outputs(self) -> None:
        corpus = self.settings.examples
        outputs.check(self.settings.output, corpus.splits, corpus.vocabulary)

    def prepare(self) -> _Prepared:
        self.check_outputs()  # Each seed may have other examples.
        settings, corpus, bounds = self.settings, self.settings.examples, self.length_bounds()
        augmented = _augmentation(settings.augment, corpus, len(self.vocabulary))
        first_rows = {}
        for name in bounds.keys() - {"train"}:
            own = corpus.checked[name].example
            first_rows[name] = np.hstack([own, np.arange(len(own), bounds[name].size)], dtype="i4")
        weights = None
        if settings.init_from:
            words = self.vocabulary_of_run(settings)
            weights = warm_start.initial_weights(settings, words, self._parameter_shapes)
        if not settings.generator:
            return _Prepared(None, augmented, first_rows, weights)
        splits = Shape(*settings.shape).padded(corpus.splits)
        for field, split in {"weights": "train", "recreated": "ood"}.items():
            if augmented and (values := getattr(augmented, field)) is not None:
                padded: Any = np.pad(values, (0, splits[split].size - len(values)))
                augmented = augmented._replace(**{field: padded})
        return _Prepared(splits, augmented, first_rows, weights)

    def _parameter_shapes(self, more_words: int, more_positions: int) -> PyTree:
        sizes = len(self.vocabulary) + more_words, self.longest + more_positions
        model, token = build_model(self.settings, *sizes, []), Tokens(*np.ones((3, 1, 1), "i4"))
        return jax.eval_shape(lambda *t: model.init(jax.random.key(0), *t), token, token)["params"]

    def init(self, key: jax.Array) -> PyTree:
        fresh = super().init(key)
        if not self.settings.init_from:
            return fresh
        given = self.prepared.weights
        return jax.tree.map(lambda old, new: jnp.where(jnp.isnan(old), new, old), given, fresh)

    def host_batches(self) -> Callable[[Sequence[int]], PyTree] | None:
        slots = self.settings.stream_slots
        if not slots or not (stream := self.settings.examples.stream):
            return None
        return functools.partial(stream.encoded, self.settings.examples.vocabulary, slots)

    @functools.cached_property
    def training_packing(self) -> Packing:
        bound, size = self.length_bounds()["train"], self.settings.batch_size
        return self._packing(self.settings.stream_slots or bound.slot_lengths(size))

    def draw(self, key: jax.Array) -> tuple[Mapping[str, Examples], Mapping[str, jax.Array]]:
        return self.prepared.splits or self.shared["splits"], {}

    def data(self, key: jax.Array) -> Seq2SeqData:
        data = self._arranged(*self.draw(key), self.prepared.augmented)
        if slots := self.settings.stream_slots:  # Until its first batches come, as for timing.
            shapes = ((STREAM_STEPS, len(slots), width) for width in np.max(slots, 0))
            stream = Examples(*(jnp.full(shape, EOS, jnp.uint16) for shape in shapes))
            data = data._replace(stream=stream)
        return data._replace(first_rows=self.prepared.first_rows)

    def dataset(self, data: Seq2SeqData) -> dict[str, Examples]:
        return {name: split for name, split in super().dataset(data).items() if name != SAMPLE}

    def evaluate(self, params: PyTree, data: Seq2SeqData) -> tuple[Metrics, Metrics]:
        scores = self.scores(params, data)
        row = split_metrics(scores, data)
        if row.pop(f"{SAMPLE}_loss", None) is not None:
            row["train_accuracy"] = row.pop(f"{SAMPLE}_accuracy")
        return row, {name: split.correct for name, split in scores.items()}

    def inspect(self, params: PyTree, data: Seq2SeqData, details: Metrics) -> dict[str, PyTree]:
        found = super().inspect(params, data, details)
        if self.settings.metric != metrics.EXACT:
            return {**found, "decoded": self.greedy_outputs(params, data)}
        first = (data.first_rows or {})["ood"]
        right = jnp.zeros(len(first), bool).at[first].max(details["ood"])
        rows, strata = _evenly_among(~right & (first == jnp.arange(len(first))), jnp), data.held_out
        places = self._by_split(jnp.argsort(strata.origin.ravel()))["ood"][rows]
        source, target = (jax.lax.collapse(side, 0, 2)[places] for side in strata.examples)
        written = decode(self.model, params, source, target.shape[1])
        return {**found, "correct": details, "rows": rows, "outputs": written}

    @classmethod
    def summarize(
        cls, settings: PairsSettings, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        usual, usual_tables = super().summarize(settings, curve, findings)
        row, tables, corpus = dict(usual), dict(usual_tables), settings.examples
        del row["ood_accuracy_test_selected"]  # No published figure is to be compared with it.
        vocabulary, test = cls.vocabulary_of_run(settings), corpus.checked["ood"]
        if settings.metric == metrics.EXACT:
            marks = {
                name: split.best(findings["correct"][name][: len(split.example)])
                for name, split in corpus.checked.items()
            }
            shown = dict(zip(findings["rows"].tolist(), findings["outputs"], strict=True))
        else:
            marks, scored = _rescore(settings, vocabulary, findings, row)
            if metrics.is_users(settings.metric):
                tables[metrics.OUTPUTS] = scored
            places = _evenly_among((marks["ood"] < 1) & test.counted, np)
            shown = {int(at): findings["decoded"]["ood"][at] for at in places}
        for name, split in corpus.checked.items():
            if name != SAMPLE:
                row[f"{name}_accuracy_unseen"] = _mean(marks[name], split, ~split.in_training)
        for suffix, part in corpus.test_parts.items():
            row[f"ood_accuracy{suffix}"] = _mean(marks["ood"], test, part)
            row[f"ood_accuracy_unseen{suffix}"] = _mean(
                marks["ood"], test, part & ~test.in_training
            )
        if settings.category_column:
            tables["categories"], by_kind = _by_category(corpus, marks["ood"])
            row |= by_kind
        tables["by_attribute"] = by_attribute(corpus, marks)
        if settings.init_from:
            tables["init_from"] = [{"source": warm_start.source_of(settings)["run_id"]}]
        unwritable = int((test.counted & ~test.best(test.writable)).sum())
        row |= {"ood_examples": int(test.counted.sum()), "ood_unseen_word_examples": unwritable}
        for name in ("id", "ood"):
            reached = (at["step"] for at in curve if at[f"{name}_accuracy"] >= ONSET_LEVEL)
            known = not np.isnan(curve[0][f"{name}_accuracy"])  # Training may have had another.
            row[f"{name}_onset"] = next(reached, np.nan) if known else np.nan
        wrong = (at for at in shown if at < len(test.example) and marks["ood"][at] < 1)
        tables["errors"] = _errors(corpus, {at: vocabulary.decode(shown[at]) for at in wrong})
        if settings.generator:
            tables["words"] = [{"word": word} for word in corpus.vocabulary.words[UNKNOWN + 1 :]]
        return row | corpus.facts, tables


def _mean(marks: np.ndarray, split: checks.Split, part: np.ndarray | bool = True) -> float:
    """Averages the marks over the examples among the rows of `part`."""
    counted = marks[split.counted & part]
    return float(counted.mean()) if len(counted) else np.nan


def _filled(words: Sequence[str], size: int) -> Vocabulary:
    """Pads the vocabulary to `size` with words that hold a space, so that none is a real word."""
    unused = range(UNKNOWN + 1 + len(words), size)
    return Vocabulary([*words, *(f"<unused {token}>" for token in unused)])


def _evenly_among(marked: Any, library: Any) -> Any:
    """The places of a few of the marked examples, evenly spaced through the test files."""
    so_far = library.cumsum(marked)
    ranks = (2 * np.arange(_ERRORS_KEPT) + 1) * so_far[-1] // (2 * _ERRORS_KEPT)
    return library.minimum(library.searchsorted(so_far, ranks + 1), len(marked) - 1)


def _rescore(
    settings: PairsSettings, vocabulary: Vocabulary, findings: Any, row: dict[str, Any]
) -> tuple[dict[str, np.ndarray], list[Row]]:
    """Puts the metric in the place of exact match in `row`.

    Returns each split's scores, and a row for each distinct output and target of any split.
    """
    found, scored, checked = {}, dict[tuple[str, str], float](), settings.examples.checked
    for split, decoded in findings["decoded"].items():
        targets = settings.examples.texts(split, "target")
        written = [vocabulary.decode(tokens.tolist()) for tokens in decoded[: len(targets)]]
        marks = metrics.scores(settings.metric, written, targets)
        scored |= zip(zip(written, targets, strict=True), marks.tolist(), strict=True)
        found[split], name = checked[split].best(marks), "train" if split == SAMPLE else split
        row[f"{name}_exact_match"] = row[f"{name}_accuracy"]
        row[f"{name}_accuracy"] = _mean(found[split], checked[split])
    if NOT_RECREATED in row:
        new = ~findings["augmentation"].recreated[: len(found["ood"])]
        row[NOT_RECREATED] = _mean(found["ood"], checked["ood"], new)
    return found, [{"output": o, "target": t, "score": s} for (o, t), s in scored.items()]


def _by_category(corpus: Corpus, marks: np.ndarray) -> tuple[list[Row], dict[str, float]]:
    """Returns accuracy by category and, for COGS, its lexical and structural accuracies."""
    counted = corpus.checked["ood"].counted
    categories = np.concatenate([test.categories for test in corpus.parts["ood"]])[counted]
    marks = marks[counted]
    groups = pd.Series(marks).groupby(categories)
    table: list[Row] = [
        {"category": name, "examples": len(part), "accuracy": float(part.mean())}
        for name, part in groups
    ]
    if len(table) != _COGS_CATEGORIES or not groups.groups.keys() >= {*_COGS_STRUCTURAL}:
        return table, {}
    structural = np.isin(categories, _COGS_STRUCTURAL)
    kinds = {"lexical": marks[~structural], "structural": marks[structural]}
    return table, {f"ood_accuracy[{kind}]": float(part.mean()) for kind, part in kinds.items()}


def _errors(corpus: Corpus, written: Mapping[int, str]) -> list[Row]:
    errors: list[Row] = []
    for row, output in written.items():
        file = corpus.test_file[row]
        test, example = corpus.parts["ood"][file], row - np.searchsorted(corpus.test_file, file)
        texts = (test.text(side, example) for side in (test.source, test.target))
        errors.append(dict(zip(("input", "expected", "output"), (*texts, output), strict=True)))
    return errors
