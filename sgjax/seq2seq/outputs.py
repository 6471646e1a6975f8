"""`--output` and `--loss_on`: which tokens a model predicts."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array
from sgjax.data.examples import Examples, Tokens, lengths
from sgjax.data.vocabulary import EOS, PAD, Vocabulary
from sgjax.errors import UsageError, shown

OUTPUTS = ("sequence", "label", "tags")


def check(output: str, splits: Mapping[str, Examples], vocabulary: Vocabulary) -> None:
    """Refuses examples whose target is not one label, or one tag for each word."""
    for name, examples in splits.items():
        source, target = examples.take(np.asarray(examples.target[:, 0] != PAD))  # Without blanks.
        written = lengths(target) - 1
        row = first_misfit(output, lengths(source) - 1, written)
        if row is not None:
            raise UsageError(refusal(output, name, vocabulary.decode(source[row]), written[row]))


def first_misfit(output: str, read: Array, written: Array) -> int | None:
    """Finds an example that has other than one label, or a tag for each word, by its lengths."""
    wanted = read if output == "tags" else 1
    rows = np.flatnonzero(written != wanted)
    return int(rows[0]) if len(rows) else None


def refusal(output: str, split: str, source: str, written: Any) -> str:
    rule = "one word" if output == "label" else "a word for each of its input's"
    return (
        f"--output={output} needs each output to be {rule}. In {split}, {shown(repr(source))} has "
        f"{written}. Change the examples, or give --output=sequence."
    )


def predicted(output: str, labels: jax.Array) -> jax.Array:
    """The labels that count. Only a sequence has to predict its end."""
    return labels if output == "sequence" else jnp.where(labels == EOS, PAD, labels)


def next_in_source(source: Tokens) -> jax.Array:
    """Returns the token [R, S] after each one of the source, and PAD after its end."""
    return jnp.where((source.ids == EOS) | (source.ids == PAD), PAD, jnp.roll(source.ids, -1, 1))
