"""One run on a user's files, or on the examples that their generator makes for it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.data import lexicon
from sgjax.data.examples import Examples
from sgjax.data.strata import LengthBound
from sgjax.data.vocabulary import UNKNOWN, Vocabulary
from sgjax.families.pairs import metrics
from sgjax.families.pairs.corpus import Corpus
from sgjax.families.pairs.settings import PairsSettings
from sgjax.families.pairs.shapes import Shape
from sgjax.models.decoding import decode
from sgjax.seq2seq import augmentation
from sgjax.seq2seq.task import NOT_RECREATED, Seq2SeqData, Seq2SeqTask, split_metrics

_ERRORS_KEPT = 5
ONSET_LEVEL = 0.9
_COGS_CATEGORIES, _COGS_STRUCTURAL = 21, ("cp_recursion", "obj_pp_to_subj_pp", "pp_recursion")


@functools.lru_cache(1)  # With files, every seed would learn the same.
def _remedy(augment: str, corpus: Corpus, words: int) -> augmentation.Augmentation | None:
    if augment == "none":
        return None
    return augmentation.prepare(augment, corpus.splits["train"], corpus.splits["ood"], words)


@functools.lru_cache(4)
def _translations(corpus: Corpus) -> Sequence[tuple[int, int]]:
    return lexicon.translations(corpus.splits["train"], len(corpus.vocabulary))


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

    def prepare(self) -> Any:
        settings, corpus = self.settings, self.settings.examples
        remedy = _remedy(settings.augment, corpus, len(self.vocabulary))
        if not settings.generator:
            return None, remedy
        splits = Shape(*settings.shape).padded(corpus.splits)
        for field, split in {"weights": "train", "recreated": "ood"}.items():
            if remedy and (values := getattr(remedy, field)) is not None:
                padded: Any = np.pad(values, (0, splits[split].size - len(values)))
                remedy = remedy._replace(**{field: padded})
        return splits, remedy

    def draw(self, key: jax.Array) -> tuple[Mapping[str, Examples], Mapping[str, jax.Array]]:
        return self.prepared[0] or self.shared["splits"], {}

    def data(self, key: jax.Array) -> Seq2SeqData:
        return self._arranged(*self.draw(key), self.prepared[1])

    def evaluate(self, params: Any, data: Seq2SeqData) -> tuple[dict[str, jax.Array], jax.Array]:
        scores = self.scores(params, data)
        return split_metrics(scores, data), scores["ood"].correct

    def inspect(self, params: Any, data: Seq2SeqData, details: Any) -> dict[str, Any]:
        found, correct = super().inspect(params, data, details), details
        if self.settings.metric != metrics.EXACT:
            return {**found, "decoded": self.greedy_outputs(params, data)}
        rows, strata = _evenly_among(~correct, jnp), data.held_out
        places = self._by_split(jnp.argsort(strata.origin.ravel()))["ood"][rows]
        source, target = (jax.lax.collapse(side, 0, 2)[places] for side in strata.examples)
        outputs = decode(self.model, params, source, target.shape[1])
        return {**found, "correct": correct, "rows": rows, "outputs": outputs}

    @classmethod
    def summarize(
        cls, settings: PairsSettings, curve: Sequence[Row], findings: Any
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        usual, usual_tables = super().summarize(settings, curve, findings)
        row, tables, corpus = dict(usual), dict(usual_tables), settings.examples
        vocabulary, count = cls.vocabulary_of_run(settings), len(corpus.test_file)
        if settings.metric == metrics.EXACT:
            marks = findings["correct"][:count]
            shown = dict(zip(findings["rows"].tolist(), findings["outputs"], strict=True))
        else:
            marks, scored = _rescore(settings, vocabulary, findings, row)
            if metrics.is_users(settings.metric):
                tables[metrics.OUTPUTS] = scored
            shown = {int(at): findings["decoded"]["ood"][at] for at in _evenly_among(marks < 1, np)}
        if corpus.test_names[1:]:
            for index, name in enumerate(corpus.test_names):
                row[f"ood_accuracy[{name}]"] = float(marks[corpus.test_file == index].mean())
        if settings.category_column:
            tables["categories"], by_kind = _by_category(corpus, marks)
            row |= by_kind
        row |= {"ood_examples": count, "ood_unseen_word_examples": int(corpus.unanswerable.sum())}
        for split in ("id", "ood"):
            reached = (at["step"] for at in curve if at[f"{split}_accuracy"] >= ONSET_LEVEL)
            known = not np.isnan(curve[0][f"{split}_accuracy"])  # Training may have had another.
            row[f"{split}_onset"] = next(reached, np.nan) if known else np.nan
        wrong = (at for at in shown if at < count and marks[at] < 1)
        tables["errors"] = _errors(corpus, {at: vocabulary.decode(shown[at]) for at in wrong})
        if settings.generator:
            tables["words"] = [{"word": word} for word in corpus.vocabulary.words[UNKNOWN + 1 :]]
        return row, tables


def _filled(words: Sequence[str], size: int) -> Vocabulary:
    """With unused words up to `size`. They hold a space, so no real word is one of them."""
    unused = range(UNKNOWN + 1 + len(words), size)
    return Vocabulary([*words, *(f"<unused {token}>" for token in unused)])


def _evenly_among(marked: Any, library: Any) -> Any:
    """The places of a few of the marked examples, evenly spaced through the test files."""
    so_far = library.cumsum(marked)
    ranks = (2 * np.arange(_ERRORS_KEPT) + 1) * so_far[-1] // (2 * _ERRORS_KEPT)
    return library.minimum(library.searchsorted(so_far, ranks + 1), len(marked) - 1)


def _rescore(
    settings: PairsSettings, vocabulary: Vocabulary, findings: Any, row: dict[str, Any]
) -> tuple[np.ndarray, list[Row]]:
    """Puts the metric in the place of exact match in `row`.

    Returns the test's scores, and a row for each distinct output and target of any split.
    """
    found, scored = {}, dict[tuple[str, str], float]()
    for split, decoded in findings["decoded"].items():
        targets = settings.examples.texts(split, "target")
        outputs = [vocabulary.decode(tokens.tolist()) for tokens in decoded[: len(targets)]]
        found[split] = metrics.scores(settings.metric, outputs, targets)
        scored |= zip(zip(outputs, targets, strict=True), found[split].tolist(), strict=True)
        row[f"{split}_exact_match"] = row[f"{split}_accuracy"]
        row[f"{split}_accuracy"] = float(found[split].mean())
    del row["ood_accuracy_test_selected"]  # Only the last step's outputs are decoded.
    if NOT_RECREATED in row:
        new = ~findings["augmentation"].recreated[: len(found["ood"])]
        row[NOT_RECREATED] = float(found["ood"][new].mean()) if new.any() else np.nan
    return found["ood"], [{"output": o, "target": t, "score": s} for (o, t), s in scored.items()]


def _by_category(corpus: Corpus, marks: np.ndarray) -> tuple[list[Row], dict[str, float]]:
    """The table and, for COGS's generalization set, its two kinds."""
    categories = np.concatenate([test.categories for test in corpus.parts["ood"]])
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


def _errors(corpus: Corpus, outputs: Mapping[int, str]) -> list[Row]:
    errors: list[Row] = []
    for row, output in outputs.items():
        file = corpus.test_file[row]
        test, example = corpus.parts["ood"][file], row - np.searchsorted(corpus.test_file, file)
        texts = (test.text(side, example) for side in (test.source, test.target))
        errors.append(dict(zip(("input", "expected", "output"), (*texts, output), strict=True)))
    return errors
