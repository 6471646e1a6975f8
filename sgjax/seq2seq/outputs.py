"""`--output` and `--loss_on`: which tokens a model predicts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import EOS, PAD
from sgjax.errors import shown

OUTPUTS = ("sequence", "label", "tags", "values")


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
