"""Lets an ordinary module, which maps token ids to logits, stand as an encoder-decoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.models.activations import INTERMEDIATES
from sgjax.models.base import EncoderDecoder, History
from sgjax.models.dropout import Noise
from sgjax.models.frameworks import adapter_of


class Plain(EncoderDecoder):
    """Calls `kind(**fields)(source, target)` on ids [R, S] and [R, T], for logits [R, T, V].

    A class that sets `packed = True` gets Tokens instead, with several examples in a row.
    """

    kind: type
    fields: tuple[tuple[str, object], ...]

    @property
    def packs(self) -> bool:
        return bool(getattr(self.kind, "packed", False))

    def encode(self, source: Tokens, noise: Noise | None = None) -> PyTree:
        return None

    @nn.compact
    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        noise: Noise | None = None,
        horizon: int = 0,
    ) -> jax.Array:
        if not horizon:
            return self._full_pass(source, target, noise)
        # The module has no cache, so each step reads the whole output so far.
        logits = self._full_pass(source, History(horizon)(target), None)
        return jnp.take_along_axis(logits, target.positions[..., None], axis=1)

    def _full_pass(self, source: Tokens, target: Tokens, noise: Noise | None) -> jax.Array:
        adapter = adapter_of(self.kind)(self.kind, dict(self.fields))
        inputs = (source, target) if self.packs else (_filled(source, EOS), _filled(target, BOS))
        if self.has_variable("params", "module"):
            params: PyTree = self.get_variable("params", "module")
        else:
            params = self.param("module", lambda key: adapter.init(key, inputs))
        key = None if noise is None else jax.random.key(noise.seed, impl="threefry2x32")
        capture = self.is_mutable_collection(INTERMEDIATES) and not self.is_initializing()
        logits, activations = adapter.apply(params, inputs, key, capture)
        if capture:
            self.put_variable(INTERMEDIATES, "module", activations)
        wanted = (*target.ids.shape, self.vocabulary)
        if getattr(logits, "shape", None) != wanted:
            got = getattr(logits, "shape", type(logits).__name__)
            raise ValueError(f"it returns {got}, not logits [batch, target, vocabulary] = {wanted}")
        return logits.astype(jnp.float32)


def _filled(tokens: Tokens, token: int) -> jax.Array:
    """Puts a token in each blank row, since attention over nothing would give NaN."""
    return tokens.ids.at[:, 0].set(jnp.where(tokens.ids[:, 0] == PAD, token, tokens.ids[:, 0]))
