"""Classification and per-token prediction, as an encoder-decoder that never reads the target."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import EOS
from sgjax.kernels.gather import columns_at
from sgjax.models.attention import visibility
from sgjax.models.base import EncoderDecoder
from sgjax.models.dropout import DropoutRng
from sgjax.models.losses import BARRED


class Tagger(EncoderDecoder):
    """Writes the tag of each word of the source or, for one label, that of its end token."""

    model: EncoderDecoder
    one_label: bool

    def setup(self) -> None:
        nn.share_scope(self, self.model)  # The parameters keep their names.

    @property
    def packs(self) -> bool:
        return self.model.packs

    def encode(self, source: Tokens, noise: DropoutRng | None = None) -> PyTree:
        return self.model.tag(source, noise)

    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        noise: DropoutRng | None = None,
        horizon: int = 0,
    ) -> jax.Array:
        own = visibility(target, source)  # [R, T, S]
        words = own.sum(-1) - 1
        read, count = (words, 1) if self.one_label else (target.positions, words)
        column = (own & (source.positions[:, None] == read[..., None])).argmax(-1)
        logits = columns_at(memory, column)
        is_end = jnp.arange(self.vocabulary) == EOS
        # The output's length is given, so the end token is never predicted, and always written.
        ended = (target.positions >= count)[..., None]
        return jnp.where(ended == is_end, jnp.where(ended, 0, logits), BARRED)
