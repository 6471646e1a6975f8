"""Lets a user's ordinary module, which maps token ids to logits, stand as one of our models."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import MODEL_STATE, PyTree
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.models.activations import INTERMEDIATES, is_capturing, is_watched, replacements_under
from sgjax.models.base import EncoderDecoder
from sgjax.models.dropout import DropoutRng
from sgjax.models.frameworks import Inputs, Variables, adapter_of, named_arguments
from sgjax.models.language.base import LanguageModel
from sgjax.models.products import with_our_matmuls

MODULE = "module"  # The entry of a run's parameters that holds the module's own.
NEXT_STATE = "next_state"  # A collection. If it is mutable, it gets the state after the call.


class UsersModule(NamedTuple):
    """A class, its constructor's arguments, and the numbers that it must return for each token.

    It gets ids [R, C] for each side, or vectors [R, C, F] where a source has those. A class that
    sets `packed = True` gets Tokens instead, with several examples in a row.
    """

    kind: type
    fields: tuple[tuple[str, object], ...]
    outputs: int

    @property
    def packs(self) -> bool:
        return bool(getattr(self.kind, "packed", False))

    def call(
        self, owner: nn.Module, sides: Mapping[str, Tokens], rng: DropoutRng | None
    ) -> jax.Array:
        """Keeps its arrays among the `owner`'s. `sides` are by the argument of their positions."""
        adapter = adapter_of(self.kind)(self.kind, dict(self.fields))
        inputs = self._inputs(sides)
        if not owner.has_variable("params", MODULE):
            params, state = adapter.init(owner.make_rng("params"), inputs)
            owner.put_variable("params", MODULE, params)
            if jax.tree.leaves(state):
                owner.put_variable("params", MODEL_STATE, jax.tree.map(jnp.asarray, state))
        state = owner.get_variable("params", MODEL_STATE, {})
        variables = Variables(owner.get_variable("params", MODULE), state)
        inputs = inputs._replace(replacements=replacements_under(owner, MODULE))
        key = None if rng is None else jax.random.key(rng.seed, impl="threefry2x32")
        capture = is_capturing(owner)
        apply = functools.partial(adapter.apply, variables, inputs, key, capture)
        outputs, updated, activations = apply() if is_watched(owner) else with_our_matmuls(apply)
        if capture:
            owner.put_variable(INTERMEDIATES, MODULE, activations)
        if owner.is_mutable_collection(NEXT_STATE) and not owner.is_initializing():
            owner.put_variable(NEXT_STATE, MODEL_STATE, _like(state, updated))
        *_, last = sides.values()
        wanted = (*last.ids.shape, self.outputs)
        if getattr(outputs, "shape", None) != wanted:
            got = getattr(outputs, "shape", type(outputs).__name__)
            axes = f"[batch, {'target' if len(sides) > 1 else 'tokens'}, vocabulary]"
            if self.outputs != owner.vocabulary:
                raise ValueError(f"it returns {got}, not [batch, tokens, values] = {wanted}")
            raise ValueError(f"it returns {got}, not logits {axes} = {wanted}")
        return outputs.astype(jnp.float32)

    def _inputs(self, sides: Mapping[str, Tokens]) -> Inputs:
        asked = named_arguments(self.kind)
        positions = {name: side.position_ids for name, side in sides.items() if name in asked}
        if self.packs:
            return Inputs(tuple(sides.values()), positions, {})
        arrays = (
            _filled(side, token) if side.vectors is None else jnp.asarray(side.vectors)
            for side, token in zip(sides.values(), (EOS, BOS), strict=False)
        )
        return Inputs(tuple(arrays), positions, {})


class UsersEncoderDecoder(EncoderDecoder):
    users: UsersModule

    @property
    def packs(self) -> bool:
        return self.users.packs

    def encode(self, source: Tokens, rng: DropoutRng | None = None) -> PyTree:
        return None

    @nn.compact
    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
    ) -> jax.Array:
        if cache_length:
            return self.step_without_cache(source, target, cache_length)
        return self.users.call(self, {"source_positions": source, "target_positions": target}, rng)


class UsersLanguageModel(LanguageModel):
    users: UsersModule

    @property
    def packs(self) -> bool:
        return self.users.packs

    @property
    def has_cache(self) -> bool:
        return False

    @property
    def has_own_output_layer(self) -> bool:
        return True

    @nn.compact
    def states(
        self,
        tokens: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
        prompt: Tokens | None = None,
    ) -> jax.Array:
        return self.users.call(self, {"positions": tokens}, rng)

    def unembed(self, states: jax.Array) -> jax.Array:
        return states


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
