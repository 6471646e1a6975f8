"""One run of the entropy study."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sgjax.data.examples import Examples
from sgjax.data.strata import LengthBound
from sgjax.engine.experiment import Row
from sgjax.families.entropy import grammar, mistakes, splits
from sgjax.families.entropy.scalings import ID_SIZE
from sgjax.families.entropy.settings import EntropySettings
from sgjax.models.decoding import greedy
from sgjax.seq2seq.task import Seq2SeqData, Seq2SeqTask


class EntropyTask(Seq2SeqTask[EntropySettings]):
    vocabulary = grammar.VOCABULARY

    def cycles(self) -> list[list[int]]:
        return [self.vocabulary.encode(map(case, grammar.VERBS)) for case in (str.lower, str.upper)]

    def length_bounds(self) -> dict[str, LengthBound]:
        # Lengths depend on the manners alone, so one bound holds for every level and verb.
        once = grammar.length_bound()
        times = splits.TEST_SIZE // once.size
        return {
            "train": grammar.length_bound(self.settings.train_size),
            "id": grammar.length_bound(ID_SIZE),
            "ood": dataclasses.replace(once, size=splits.TEST_SIZE, longer=times * once.longer),
        }

    def draw(self, key: jax.Array) -> tuple[dict[str, Examples], Mapping[str, jax.Array]]:
        s = self.settings
        drawn = splits.draw(key, s.entropy, s.scaling, s.train_size, s.held_out_verb)
        entropy = splits.entropy_of(splits.free_verbs(drawn["train"], s.scaling))
        examples = {name: grammar.render(commands) for name, commands in drawn.items()}
        return examples, {"entropy_actual": entropy}

    def inspect(self, params: Any, data: Seq2SeqData) -> dict[str, Any]:
        scaling = self.settings.scaling
        test = splits.test_commands(scaling, self.settings.held_out_verb)
        sample = jax.tree.map(lambda column: column[mistakes.SAMPLE], test)
        source, target = grammar.render(sample)
        output, _ = greedy(self.model, params, source, target.shape[1])
        first = np.arange(target.shape[1]) < grammar.first_clause_actions(sample)[:, None]
        barred = first if scaling == "vertical" else ~first
        decoded = {"source": source, "target": target, "output": output, "barred": barred}
        return {**super().inspect(params, data), "decoded": decoded}

    @classmethod
    def conclude(
        cls, settings: EntropySettings, curve: Sequence[Row], findings: Any
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        metrics, _ = super().conclude(settings, curve, findings)
        share, examples = mistakes.classify(findings["decoded"])
        return {**metrics, "barred_verb_error_share": share}, {"errors": examples}
