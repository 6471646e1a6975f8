"""Lets a next-token model stand as an encoder-decoder: the source is its prompt."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens, lengths
from sgjax.kernels.gather import columns_at
from sgjax.models.base import CACHE, EncoderDecoder
from sgjax.models.dropout import DropoutRng, for_tokens
from sgjax.models.language.base import LanguageModel


def joined(source: jax.Array, target: jax.Array) -> jax.Array:
    """Puts each row's target [R, T] right after its source [R, S], and pads to [R, S + T]."""
    columns, ends = jnp.arange(source.shape[1] + target.shape[1]), lengths(source)[:, None]
    places = jnp.where(columns < ends, columns, columns - ends + source.shape[1])
    return jnp.take_along_axis(jnp.hstack([source, target]), places, 1, mode="fill", fill_value=0)


def parted(logits: jax.Array, source: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Cuts the logits of `joined` rows into the source's [R, S, V] and the target's [R, T, V]."""
    columns = source.shape[1]
    places = lengths(source)[:, None] + jnp.arange(logits.shape[1] - columns)
    return logits[:, :columns], columns_at(logits, places)


class Prompted(EncoderDecoder):
    """For a recurrent `decoder`, in whose cache every array begins with the axis of rows."""

    decoder: LanguageModel

    @property
    def packs(self) -> bool:
        return False

    @property
    def prefills(self) -> bool:
        return True

    def encode(self, source: Tokens, noise: DropoutRng | None = None) -> PyTree:
        return None

    def tag(self, source: Tokens, noise: DropoutRng | None = None) -> jax.Array:
        return self.decoder(source, for_tokens(noise, source))

    def both_sides(
        self, source: Tokens, target: Tokens, noise: DropoutRng | None = None
    ) -> tuple[jax.Array, jax.Array]:
        tokens = Tokens.one_per_row(joined(source.ids, target.ids))
        noise = for_tokens(noise, tokens._replace(segments=source.segments[:, :1]))
        return parted(self.decoder(tokens, noise), source.ids)

    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        noise: DropoutRng | None = None,
        horizon: int = 0,
    ) -> jax.Array:
        if not horizon:
            return self.both_sides(source, target, noise)[1]
        is_first = not self.has_variable(CACHE, "kept")
        cache = self._prefilled(source) if is_first else self.get_variable(CACHE, "kept")
        logits, cache = self._step(cache, target)
        self.put_variable(CACHE, "kept", cache)
        return logits

    @nn.nowrap
    def _step(self, cache: PyTree, tokens: Tokens) -> tuple[jax.Array, PyTree]:
        variables = {"params": self.get_variable("params", "decoder"), CACHE: cache}
        logits, changed = self.decoder.clone().apply(variables, tokens, None, 1, mutable=[CACHE])
        return logits, changed[CACHE]

    @nn.nowrap
    def _prefilled(self, source: Tokens) -> PyTree:
        """Reads the source column by column, since padding must leave a row's state alone."""

        def read(cache: PyTree, column: Tokens) -> tuple[PyTree, None]:
            pick = jax.vmap(jnp.where)
            real, changed = column.segments[:, 0] > 0, self._step(cache, column)[1]
            return jax.tree.map(lambda new, old: pick(real, new, old), changed, cache), None

        first = self._step({}, jax.tree.map(lambda side: side[:, :1], source))[1]
        return jax.lax.scan(read, first, jax.tree.map(lambda side: side.T[1:, :, None], source))[0]
