"""One decoder trained from scratch on all the tasks at once, with loss on answers alone."""

import math
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from sgjax.arrays import PyTree
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.data.vocabulary import Vocabulary
from sgjax.families.complexity import digits, examples, scoring
from sgjax.families.complexity.corpus import Instances
from sgjax.families.complexity.settings import ComplexitySettings
from sgjax.seq2seq import metrics, weights
from sgjax.seq2seq.corpus import Corpus, Summary
from sgjax.seq2seq.corpus_task import CorpusTask
from sgjax.seq2seq.generation import Outputs


@built_in
class ComplexityTask(CorpusTask[ComplexitySettings]):
    averages_examples = True  # Or else the tasks with long answers would weigh more.

    @classmethod
    def corpus(cls, settings: ComplexitySettings) -> Corpus:
        return examples.corpus(Instances.of(settings))

    @classmethod
    def summary(cls, settings: ComplexitySettings) -> Summary:
        return examples.summary(Instances.of(settings))

    @classmethod
    def vocabulary(cls, settings: ComplexitySettings) -> Vocabulary:
        return digits.VOCABULARY

    @classmethod
    def budget(cls, settings: ComplexitySettings) -> int | None:
        """By default there is room for the longest answer of any task."""
        if settings.max_new_tokens:
            return super().budget(settings)
        instances = Instances.of(settings)
        return max(instances.max_tokens(p, instances.test_places)[1] for p in instances.problems)

    @classmethod
    def data_warnings(cls, settings: ComplexitySettings) -> list[str]:
        return []  # Tests are kept out of training, and unfamiliar digits are the design.

    @classmethod
    def verify(
        cls, settings: ComplexitySettings, corpus: Corpus, split: str, written: Outputs
    ) -> dict[str, np.ndarray]:
        marks = _marks(settings, split, written)
        scores = {
            metrics.ACCURACY: np.array([mark["correct"] for mark in marks], float),
            "parse_rate": np.array([mark["parsed"] for mark in marks], float),
        }
        if settings.output_metric != metrics.EXACT:
            scores |= super().verify(settings, corpus, split, written)
        return scores

    @classmethod
    def summarize(
        cls, settings: ComplexitySettings, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        scores = cls.scores_of_run(settings, findings)
        assert scores.generated is not None
        common, common_tables = scores.summarize(curve)
        instances = Instances.of(settings)
        marks = []
        for split in scoring.SPLITS:
            own = scores.generated.scores[split]
            for at, (problem, _) in enumerate(instances.tested(split)):
                mark = {"correct": own["accuracy"][at], "parsed": bool(own["parse_rate"][at])}
                marks.append({"task": problem.name, "split": split, **mark})
        chances = {
            (problem.name, split): chance
            for problem in instances.problems
            for split, chance in instances.test(problem).chance.items()
        }
        row, tables = scoring.summary(marks, chances)
        shapes = jax.tree.leaves(weights.shapes(settings, cls.own_facts(settings)))
        row["parameters"] = float(sum(math.prod(leaf.shape) for leaf in shapes))
        kept = {n: v for n, v in common.items() if n.endswith(("_loss", "_cut", "_in_train"))}
        return row | kept, common_tables | tables


def _marks(settings: ComplexitySettings, split: str, written: Outputs) -> list[dict[str, object]]:
    tested = zip(Instances.of(settings).tested(split), written.tokens.tolist(), strict=True)
    return [
        scoring.marked(problem, split, instance, digits.read(problem, tokens))
        for (problem, instance), tokens in tested
    ]
