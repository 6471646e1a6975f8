"""`--output` and `--loss_on`: which tokens a model predicts."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data.examples import Examples, Tokens
from sgjax.data.vocabulary import EOS, PAD, Vocabulary
from sgjax.errors import UsageError, shown

OUTPUTS = ("sequence", "label", "tags")


def check(output: str, splits: Mapping[str, Examples], vocabulary: Vocabulary) -> None:
    """Refuses examples whose target is not one label, or one tag for each word."""
    for name, (source, target) in splits.items() if output != "sequence" else ():
        read, written = ((np.asarray(side) != PAD).sum(1) - 1 for side in (source, target))
        wanted = np.maximum(read, 1) if output == "tags" else 1
        for row in np.flatnonzero((written >= 0) & (written != wanted))[:1]:  # A blank has -1.
            rule = "one word" if output == "label" else "a word for each of its input's"
            raise UsageError(
                f"--output={output} needs each output to be {rule}. In {name}, "
                f"{shown(repr(vocabulary.decode(source[row])))} has {written[row]}. Change the "
                "examples, or give --output=sequence."
            )


def predicted(output: str, labels: jax.Array) -> jax.Array:
    """The labels that count. Only a sequence has to predict its end."""
    return labels if output == "sequence" else jnp.where(labels == EOS, PAD, labels)


def next_in_source(source: Tokens) -> jax.Array:
    """Returns the token [R, S] after each one of the source, and PAD after its end."""
    return jnp.where((source.ids == EOS) | (source.ids == PAD), PAD, jnp.roll(source.ids, -1, 1))
