"""A small two-stream Transformer after LXMERT (Tan and Bansal, 2019), and a blind baseline."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import PAD
from sgjax.kernels.dense import gelu
from sgjax.models.attention import View
from sgjax.models.dropout import DropoutRng
from sgjax.models.layers import LayerNorm
from sgjax.models.style import CogsStyle
from sgjax.models.transformer import Block, Stack
from sgjax.models.visual.sight import Objects, Outputs, Sight, dense
from sgjax.precision import to_float32

_STYLE = CogsStyle()
_BLIND_WIDTH = 64


class CrossModal(nn.Module):
    """One layer for each stream alone, then `layers` in which each also reads the other.

    Attributes:
        labels: Those that pretraining predicts for each object. With 0 it has no such heads.
    """

    vocabulary: int
    answers: int
    labels: int
    width: int
    layers: int
    heads: int

    @nn.compact
    def __call__(
        self, text: jax.Array, seen: Objects | jax.Array, rng: DropoutRng | None = None
    ) -> Outputs:
        """Answers `text` [R, T]. The answer is read from its first token."""
        objects = Sight(self.width, name="sight")(seen)
        words = Tokens.one_per_row(text)
        things = Tokens.one_per_row(objects.present.astype(jnp.int32))
        language = Stack(
            self.vocabulary, self.width, 1, self.heads, _STYLE, 0, False, name="language"
        )
        x = language(words, None, rng).states
        y = objects.features.reshape(-1, self.width)
        y = Block(self.heads, _STYLE, name="objects")(y, View(things, things), None, rng)
        for layer in range(self.layers):
            if layer:  # The last layer's objects would reach no answer, so theirs runs one behind.
                read = (LayerNorm(name=f"word_norm_{layer}")(x), View(things, words))
                y = Block(self.heads, _STYLE, name=f"objects_{layer}")(
                    y, View(things, things), read, rng
                )
            normed = LayerNorm(name=f"object_norm_{layer}")(y)
            block = Block(self.heads, _STYLE, name=f"words_{layer}")
            x = block(x, View(words, words), (normed, View(words, things)), rng)
        x = LayerNorm(name="norm")(x).reshape(*text.shape, -1)
        pooled = LayerNorm(name="head_norm")(gelu(dense(2 * self.width, "head")(x[:, 0])))
        answers = to_float32(dense(self.answers, "answers")(pooled))
        if not self.labels:
            return Outputs(answers)
        labels = dense(self.labels, "labels")(normed).reshape(*things.ids.shape, -1)
        return Outputs(answers, to_float32(dense(self.vocabulary, "words")(x)), to_float32(labels))


class QuestionOnly(nn.Module):
    """Guesses the answer from how often each word occurs."""

    vocabulary: int
    answers: int

    @nn.compact
    def __call__(self, text: jax.Array) -> jax.Array:
        x = (jax.nn.one_hot(text, self.vocabulary) * (text != PAD)[..., None]).sum(1)
        for layer in range(2):
            x = nn.relu(dense(_BLIND_WIDTH, f"layer_{layer}")(x))
        return to_float32(dense(self.answers, "answers")(x))
