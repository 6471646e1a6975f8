"""Labels, tags and values, as an encoder-decoder that never reads the target."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import EOS
from sgjax.models.attention import visibility
from sgjax.models.base import EncoderDecoder
from sgjax.models.dropout import DropoutRng
from sgjax.models.layers import Dense
from sgjax.models.losses import BARRED
from sgjax.precision import to_float32


class Tagger(EncoderDecoder):
    """Writes the tag of each word of the source or, for one label, that of its end token.

    Attributes:
        values: Above 0, it gives so many numbers at each word in place of logits.
    """

    model: EncoderDecoder
    one_label: bool
    values: int = 0

    def setup(self) -> None:
        nn.share_scope(self, self.model)  # The parameters keep their names.
        self.to_values = Dense(self.values, nn.initializers.zeros, name="values")

    @property
    def packs(self) -> bool:
        return self.model.packs

    def encode(self, source: Tokens, rng: DropoutRng | None = None) -> PyTree:
        return self.model.source_states(source, rng)

    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
    ) -> jax.Array:
        own = visibility(target, source)  # [R, T, S]
        words = own.sum(-1) - 1
        read, count = (words, 1) if self.one_label else (target.positions, words)
        column = (own & (source.positions[:, None] == read[..., None])).argmax(-1)
        outputs = self.unembed_at(memory, column)
        if self.values:
            return outputs
        is_end = jnp.arange(self.vocabulary) == EOS
        # The output's length is given, so the end token is never predicted, and always written.
        ended = (target.positions >= count)[..., None]
        return jnp.where(ended == is_end, jnp.where(ended, 0, outputs), BARRED)

    def unembed(self, states: jax.Array) -> jax.Array:
        if self.values and not self.model.has_own_output_layer:
            return to_float32(self.to_values(states))
        return self.model.unembed(states)

    def final_norm(self, states: jax.Array, of_source: bool = False) -> jax.Array:
        return self.model.final_norm(states, of_source=True)

    @nn.nowrap
    def adjust_initial(self, params: PyTree) -> PyTree:
        return self.model.adjust_initial(params)
