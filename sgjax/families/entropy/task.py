"""One run of the entropy study."""

import dataclasses
from collections.abc import Mapping

import jax

from sgjax.data.examples import Examples
from sgjax.data.strata import LengthBound
from sgjax.families.entropy import grammar, splits
from sgjax.families.entropy.scalings import ID_SIZE
from sgjax.families.entropy.settings import EntropySettings
from sgjax.seq2seq.task import Seq2SeqTask


class EntropyTask(Seq2SeqTask[EntropySettings]):
    vocabulary = grammar.VOCABULARY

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
