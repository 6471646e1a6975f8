"""Lets an ordinary module, which maps token ids to logits, stand as an encoder-decoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import MODEL_STATE, PyTree
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.models.activations import INTERMEDIATES
from sgjax.models.base import ColumnCache, EncoderDecoder
from sgjax.models.dropout import DropoutRng
from sgjax.models.frameworks import Inputs, Variables, adapter_of, is_decoder_only
from sgjax.models.prompted import joined, parted

MODULE = "module"  # The entry of a run's parameters that holds the module's own.
NEXT_STATE = "next_state"  # A collection. If it is mutable, it gets the state after the call.


class Plain(EncoderDecoder):
    """Calls `kind(**fields)(source, target)` on ids [R, S] and [R, T], for logits [R, T, V].

    A decoder-only class gets both as one row [R, S + T], and gives logits for all of it.
    A class that sets `packed = True` gets Tokens instead, with several examples in a row.
    """

    kind: type
    fields: tuple[tuple[str, object], ...]

    @property
    def packs(self) -> bool:
        return bool(getattr(self.kind, "packed", False))

    def encode(self, source: Tokens, noise: DropoutRng | None = None) -> PyTree:
        return None

    @nn.compact
    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        noise: DropoutRng | None = None,
        horizon: int = 0,
    ) -> jax.Array:
        if not horizon:
            return self._full_pass(source, target, noise)
        # The module has no cache, so each step reads the whole output so far.
        logits = self._full_pass(source, ColumnCache(horizon)(target), None)
        return jnp.take_along_axis(logits, target.positions[..., None], axis=1)

    def tag(self, source: Tokens, noise: DropoutRng | None = None) -> jax.Array:
        return self._logits((source if self.packs else _filled(source, EOS),), noise)

    def both_sides(
        self, source: Tokens, target: Tokens, noise: DropoutRng | None = None
    ) -> tuple[jax.Array, jax.Array]:
        if not self.packs:
            ids = _filled(source, EOS)
            return parted(self._logits((joined(ids, target.ids),), noise), ids)
        logits = self._logits((source.followed_by(target.after(source)),), noise)
        return logits[:, : source.ids.shape[1]], logits[:, source.ids.shape[1] :]

    def _full_pass(self, source: Tokens, target: Tokens, noise: DropoutRng | None) -> jax.Array:
        if is_decoder_only(self.kind):
            return self.both_sides(source, target, noise)[1]
        inputs = (source, target) if self.packs else (_filled(source, EOS), _filled(target, BOS))
        return self._logits(inputs, noise)

    @nn.compact
    def _logits(self, inputs: Inputs, noise: DropoutRng | None) -> jax.Array:
        adapter = adapter_of(self.kind)(self.kind, dict(self.fields))
        if not self.has_variable("params", MODULE):
            params, state = adapter.init(self.make_rng("params"), inputs)
            self.put_variable("params", MODULE, params)
            if jax.tree.leaves(state):
                self.put_variable("params", MODEL_STATE, jax.tree.map(jnp.asarray, state))
        state = self.get_variable("params", MODEL_STATE, {})
        variables = Variables(self.get_variable("params", MODULE), state)
        key = None if noise is None else jax.random.key(noise.seed, impl="threefry2x32")
        capture = self.is_mutable_collection(INTERMEDIATES) and not self.is_initializing()
        logits, updated, activations = adapter.apply(variables, inputs, key, capture)
        if capture:
            self.put_variable(INTERMEDIATES, MODULE, activations)
        if self.is_mutable_collection(NEXT_STATE) and not self.is_initializing():
            self.put_variable(NEXT_STATE, MODEL_STATE, _like(state, updated))
        wanted = (*jax.tree.leaves(inputs[-1])[0].shape, self.vocabulary)
        if getattr(logits, "shape", None) != wanted:
            got = getattr(logits, "shape", type(logits).__name__)
            axes = f"[batch, {'target' if len(inputs) > 1 else 'tokens'}, vocabulary]"
            raise ValueError(f"it returns {got}, not logits {axes} = {wanted}")
        return logits.astype(jnp.float32)


def _like(state: PyTree, updated: PyTree) -> PyTree:
    """The updated state in the types that it had, since a scan over the steps carries it."""
    before, after = (
        {
            jax.tree_util.keystr(path, simple=True, separator="/"): (
                f"{'floats' if jnp.issubdtype(jnp.result_type(leaf), jnp.inexact) else 'integers'} "
                f"of shape {jnp.shape(leaf)}"
            )
            for path, leaf in jax.tree.leaves_with_path(tree)
        }
        for tree in (state, updated)
    )
    for name in sorted(before | after):
        if before.get(name) != after.get(name):
            raise ValueError(
                f"a step turns its state {name} from {before.get(name, 'nothing')} into "
                f"{after.get(name, 'nothing')}. Keep each array's shape and type."
            )
    return jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), state, updated)


def _filled(tokens: Tokens, token: int) -> jax.Array:
    """Puts a token in each blank row, since attention over nothing would give NaN."""
    return tokens.ids.at[:, 0].set(jnp.where(tokens.ids[:, 0] == PAD, token, tokens.ids[:, 0]))
