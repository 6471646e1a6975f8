"""One run of the entropy study."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from sgjax.arrays import PyTree, take
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.data.examples import Examples
from sgjax.data.strata import LengthBound
from sgjax.data.vocabulary import Vocabulary
from sgjax.families.entropy import mistakes
from sgjax.families.entropy.settings import EntropySettings
from sgjax.models.decoding import decode
from sgjax.seq2seq.task import Seq2SeqData, Seq2SeqTask


@built_in
class EntropyTask(Seq2SeqTask[EntropySettings]):
    keeps_errors = False  # `inspect` has its own.

    @property
    def vocabulary(self) -> Vocabulary:
        return self.settings.design.language.vocabulary

    def cycles(self) -> list[list[int]]:
        verbs = self.settings.design.language.verbs
        return [self.vocabulary.encode(map(case, verbs)) for case in (str.lower, str.upper)]

    def length_bounds(self) -> dict[str, LengthBound]:
        return self.settings.design.length_bounds(self.settings.train_size)

    def draw(self, key: jax.Array) -> tuple[dict[str, Examples], Mapping[str, jax.Array]]:
        design = self.settings.design
        drawn = design.draw(key, self.settings.entropy, self.settings.train_size)
        free = design.free_ranks(drawn["train"])
        facts = {"entropy_actual": design.entropy_of(free), "rare_examples": (free > 0).sum()}
        if self.prepared is not None and self.prepared.weights is not None:
            facts["entropy_sampled"] = design.entropy_of(free, self.prepared.weights)
        return {name: design.language.render(commands) for name, commands in drawn.items()}, facts

    def evaluate(self, params: PyTree, data: Seq2SeqData) -> PyTree:
        return self.evaluate_with_details(params, data)

    def inspect(self, params: PyTree, data: Seq2SeqData, details: PyTree) -> dict[str, PyTree]:
        design = self.settings.design
        rows = mistakes.sample(design.test_size)
        sample = take(design.test_commands(), rows)
        source, target = design.language.render(sample)
        output = decode(self.model, params, Examples(source, target), target.shape[1])
        first = np.arange(target.shape[1]) < design.language.actions_in(sample.first)[:, None]
        barred = first if design.barred_slot == "first" else ~first
        decoded = {"source": source, "target": target, "output": output, "barred": barred}
        return {**super().inspect(params, data, details), "decoded": decoded}

    @classmethod
    def summarize(
        cls, settings: EntropySettings, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        metrics, tables = super().summarize(settings, curve, findings)
        share, examples = mistakes.classify(findings["decoded"], settings.design.language)
        return {**metrics, "barred_verb_error_share": share}, {**tables, "errors": examples}
