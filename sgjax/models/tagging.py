"""Labels, tags and values, as an encoder-decoder that never reads the target."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.blocks import by_blocks
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import EOS
from sgjax.kernels.losses import BARRED
from sgjax.models.activations import is_watched
from sgjax.models.attention import visibility
from sgjax.models.base import EncoderDecoder
from sgjax.models.dropout import DropoutRng
from sgjax.models.layers import Dense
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

    def __call__(self, source: Tokens, target: Tokens, rng: DropoutRng | None = None) -> jax.Array:
        if not self.one_label or is_watched(self):
            return self.decode(self.encode(source, rng), source, target, rng)
        states = self.model.source_states_at(source, self._columns(source, target), rng)
        return self._ending(self.unembed(states), source, target)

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
        outputs = self.unembed_at(memory, self._columns(source, target))
        return self._ending(outputs, source, target)

    @nn.nowrap
    def _columns(self, source: Tokens, target: Tokens) -> jax.Array:
        """[R, T]: the column of the source that each of the target reads."""
        columns = jnp.arange(source.ids.shape[1])
        if self.one_label:
            return target.max_over(source, columns)

        def of_block(target: Tokens) -> jax.Array:
            same_place = source.positions[:, None] == target.positions[..., None]
            return jnp.where(visibility(target, source) & same_place, columns, 0).max(-1)

        return by_blocks(of_block, target, len(columns))

    @nn.nowrap
    def _ending(self, outputs: jax.Array, source: Tokens, target: Tokens) -> jax.Array:
        """The output's length is given, so the end token is never predicted, and always written."""
        if self.values:
            return outputs
        count = 1 if self.one_label else target.sum_over(source) - 1
        is_end = jnp.arange(self.vocabulary) == EOS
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
