"""Does a model that learns to reverse short lists also reverse longer ones?

python examples/reversal.py --longest_trained=3,5,7 --model=transformer,lstm
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from sgjax import extend

TEST_LENGTH = 8
SIZES = {"train": 4000, "id": 300, "ood": 300}
VOCABULARY = extend.Vocabulary("0123456789")


@dataclasses.dataclass(frozen=True)
class ReversalSettings(extend.Seq2SeqSettings):
    longest_trained: int = extend.setting(
        5, "Most digits in a training list.", traced=True, minimum=1, maximum=TEST_LENGTH
    )


def lists(key, lengths):
    """Random digits, as many as `lengths` [example] says, and the same digits backwards."""
    column = np.arange(TEST_LENGTH + 1)
    lengths = lengths[:, None]
    digits = jax.random.choice(
        key, np.array(VOCABULARY.encode("0123456789")), (len(lengths), len(column))
    )
    backwards = jnp.take_along_axis(digits, jnp.maximum(lengths - 1 - column, 0), axis=1)
    ending = jnp.where(column == lengths, extend.EOS, extend.PAD)
    return extend.Examples(*(jnp.where(column < lengths, x, ending) for x in (digits, backwards)))


class ReversalTask(extend.Seq2SeqTask):
    vocabulary = VOCABULARY

    def length_bounds(self):
        most = TEST_LENGTH + 1  # With the end token.
        return {name: extend.LengthBound.at_most(size, most, most) for name, size in SIZES.items()}

    def draw(self, key):
        splits = {}
        for name, own in zip(SIZES, jax.random.split(key, (len(SIZES), 2)), strict=True):
            lengths = jax.random.randint(own[0], SIZES[name], 1, self.settings.longest_trained + 1)
            if name == "ood":
                lengths = jnp.full(SIZES[name], TEST_LENGTH)
            splits[name] = lists(own[1], lengths)
        return splits, {}


def preset(name, settings):
    study = {"longest_trained": [4, 7, 8], "seed": [0, 1, 2]}
    shorter = {"steps": 1000} if name == "quick" else {}
    return {**extend.recipe(name, settings.model), **study, **shorter}


REVERSAL = extend.Family(
    name="reversal",
    title="Reversing longer lists",
    settings=ReversalSettings,
    preset=preset,
    execute=extend.Trainer(ReversalTask),
    headline=["id_accuracy", "ood_accuracy"],
    present=extend.accuracy_against("longest_trained"),
)

if __name__ == "__main__":
    extend.launch(REVERSAL, __doc__)
