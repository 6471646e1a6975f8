"""One run on a user's files, or on the examples that their generator makes for it."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from sgjax.arrays import PyTree
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.data import lexicon
from sgjax.data.vocabulary import Vocabulary
from sgjax.families.pairs import warm_start
from sgjax.families.pairs.settings import PairsSettings
from sgjax.seq2seq import weights
from sgjax.seq2seq.architectures import reads_position_ids
from sgjax.seq2seq.corpus import Corpus, Summary
from sgjax.seq2seq.corpus_task import CorpusTask
from sgjax.seq2seq.facts import DataFacts
from sgjax.seq2seq.marks import Marks

_COGS_CATEGORIES = 21
_COGS_STRUCTURAL = ("cp_recursion", "obj_pp_to_subj_pp", "pp_recursion")


@built_in
class PairsTask(CorpusTask[PairsSettings]):
    @classmethod
    def corpus(cls, settings: PairsSettings) -> Corpus:
        return settings.checked_examples

    @classmethod
    def summary(cls, settings: PairsSettings) -> Summary:
        return settings.summary

    @classmethod
    def vocabulary(cls, settings: PairsSettings) -> Vocabulary:
        return settings.vocabulary

    @classmethod
    def varies(cls, settings: PairsSettings) -> bool:
        return settings.generator is not None

    @classmethod
    def own_facts(cls, settings: PairsSettings) -> DataFacts:
        facts = super().own_facts(settings)
        if not settings.copy_lexicon:
            return facts
        return facts._replace(translations=_translations(settings.examples))

    @classmethod
    def has_given_weights(cls, settings: PairsSettings) -> bool:
        return bool(settings.init_from)

    @classmethod
    def given_weights(cls, settings: PairsSettings) -> PyTree:
        if not settings.init_from:
            return None
        own = cls.own_facts(settings)

        def shapes(more_words: int, more_positions: int) -> PyTree:
            words, longest = own.vocabulary + more_words, own.longest + more_positions
            names = own.token_words and own.token_words + ("",) * more_words
            larger = own._replace(vocabulary=words, longest=longest, token_words=names)
            return weights.shapes(settings, larger)

        source = warm_start.source_of(settings)
        return warm_start.initial_weights(source, settings.vocabulary, shapes)

    @classmethod
    def data_warnings(cls, settings: PairsSettings) -> list[str]:
        found = super().data_warnings(settings)
        if settings.init_from:
            found += warm_start.source_of(settings).warnings
        if settings.summary.position_ids and not reads_position_ids(settings):
            found.append(f"--model={settings.model} reads no position ids, as it is set up here.")
        if settings.summary.ignores_most and settings.output == "sequence":
            found.append(
                "-100 is the commonest word of the targets, and here it is a word like any other. "
                "If it marks the places that do not count, give --output=tags."
            )
        return found

    @classmethod
    def summarize(
        cls, settings: PairsSettings, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        scores = cls.scores_of_run(settings, findings)
        source = warm_start.source_of(settings) if settings.init_from else None
        seen_before = source.trained_values if source else ()
        row, tables = scores.summarize(curve, cls.learned(settings), seen_before)
        if source:
            tables[warm_start.TABLE] = [{"source": source.record["run_id"]}]
        if settings.category_column and (marks := scores.marks(curve[-1]).get("ood")):
            tables["categories"], by_kind = _by_category(scores.corpus, marks)
            row |= by_kind
        if settings.generator:
            tables["words"] = [{"word": word} for word in scores.corpus.vocabulary.ordinary_words]
        return row, tables


@functools.lru_cache(4)
def _translations(corpus: Corpus) -> tuple[tuple[int, int], ...]:
    return tuple(lexicon.translations(corpus.splits["train"], len(corpus.vocabulary)))


def _by_category(corpus: Corpus, marks: Marks) -> tuple[list[Row], dict[str, float]]:
    """Returns accuracy by category and, for COGS, its lexical and structural accuracies."""
    categories = np.concatenate([test.categories for test in corpus.parts["ood"]])
    table: list[Row] = []
    for name in sorted(set(categories[marks.weights > 0])):
        own = categories == name
        chance = {} if marks.constants is None else {"chance": marks.chance(own)}
        table.append(
            {"category": name, "examples": marks.count(own), "accuracy": marks.accuracy(own)}
            | chance
        )
    if len(table) != _COGS_CATEGORIES or not set(categories).issuperset(_COGS_STRUCTURAL):
        return table, {}
    structural = np.isin(categories, _COGS_STRUCTURAL)
    kinds = {"lexical": ~structural, "structural": structural}
    return table, {f"ood_accuracy[{kind}]": marks.accuracy(part) for kind, part in kinds.items()}
