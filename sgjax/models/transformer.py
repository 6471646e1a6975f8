"""Transformers: the encoder-decoder in each style, and a decoder alone."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import PAD
from sgjax.kernels.dense import feed_forward
from sgjax.models.activations import INTERMEDIATES
from sgjax.models.attention import Attention, View, visibility
from sgjax.models.base import CACHE, ColumnCache, EncoderDecoder
from sgjax.models.dropout import Dropout, DropoutRng, for_tokens
from sgjax.models.layers import Dense, Embedding, contract, sinusoids
from sgjax.models.positions import BucketBias, RelativeTable, alibi, randomized
from sgjax.models.style import Style
from sgjax.precision import to_compute_dtype, to_float32
from sgjax.prng import hash_bits, stream_id

_SOURCE_BUCKETS, _TARGET_BUCKETS = 64, 4  # Of relative positions, as in the entropy paper.
_LEAST_ODDS = 1e-30


class Memory(NamedTuple):
    """What a stack returns, and what a decoder reads of its encoder."""

    states: jax.Array  # [R × C, D]
    tokens: Tokens
    table: jax.Array | None  # Of relative positions.


class FeedForward(nn.Module):
    style: Style

    @nn.compact
    def __call__(
        self, x: jax.Array, noise: DropoutRng | None, segments: jax.Array | None = None
    ) -> jax.Array:
        """Transforms x [N, D]. Rows whose `segments` [N] are 0 are padding."""
        style, width = self.style, x.shape[-1]
        inner, gated = style.feed_forward_width(width), style.activation != "relu"
        names = ("value", "gate") if gated else ("value",)
        layers = [style.dense(name, inner, width) for name in names]
        if self.is_mutable_collection(INTERMEDIATES):  # The fused operation would not show them.
            for layer in layers:
                layer(x)
        value = layers[0].weights(width)
        gate = layers[1].weights(width) if gated else None
        mask = Dropout().mask(noise) if style.drops_hidden_units else None
        output = style.dense("output", width, width)
        weights = value, gate, output.weights(inner)
        return output.record(feed_forward(x, *weights, style.activation, mask, segments))


class Block(nn.Module):
    """One layer. Given an encoder's states, it attends to those too."""

    heads: int
    style: Style

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        view: View,
        across: tuple[jax.Array, View] | None,
        noise: DropoutRng | None,
    ) -> jax.Array:
        def add(x: jax.Array, name: str, branch: Callable[[jax.Array], jax.Array]) -> jax.Array:
            norm = self.style.norm(f"{name}_norm")
            if self.style.post_norm:
                return norm(Dropout().added(x, branch(x), noise))
            return Dropout().added(x, branch(norm(x)), noise)

        attention = Attention(self.heads, self.style, name="attention")
        x = add(x, "attention", lambda y: attention(y, y, view, noise))
        if across is not None:
            cross_attention = Attention(self.heads, self.style, name="cross_attention")
            x = add(x, "cross_attention", lambda y: cross_attention(y, *across, noise))
        transform = FeedForward(self.style, name="feed_forward")
        segments = view.queries.segments.ravel() if view.visible is None else None
        return add(x, "feed_forward", lambda y: transform(y, noise, segments))


class Stack(nn.Module):
    """An encoder or, if causal, a decoder."""

    vocabulary: int
    width: int
    layers: int
    heads: int
    style: Style
    longest: int
    causal: bool

    @nn.compact
    def __call__(
        self,
        tokens: Tokens,
        memory: Memory | None,
        noise: DropoutRng | None,
        horizon: int = 0,
        embedding: Callable[[jax.Array], jax.Array] | None = None,
        visible: jax.Array | None = None,
        prompt: Tokens | None = None,
    ) -> Memory:
        """`prompt` is the source, if this stack reads that and then the target."""
        style = self.style
        noise = for_tokens(noise, tokens)
        if embedding is None:
            embedding = Embedding(
                self.vocabulary, self.width, style.embedding_init(), name="embedding"
            )
        x = style.embedding_scale(self.width) * embedding(tokens.ids.ravel())
        keys = ColumnCache(horizon)(tokens) if horizon else tokens
        if style.hides_pad_keys:
            keys = keys._replace(segments=jnp.where(keys.ids == PAD, -1, keys.segments))
        view, table = View(tokens, keys, self.causal, cached=horizon > 0, visible=visible), None
        if style.positions == "sinusoid":
            x += style.position_scale(self.width) * sinusoids(tokens.positions.ravel(), self.width)
        elif style.positions == "sinusoid_of_example":  # A published fault: no position at all.
            x += sinusoids(tokens.segments.ravel() - 1, self.width)
        elif style.positions == "learned":
            init = nn.initializers.normal(1.0)
            x += Embedding(self.longest, self.width, init, name="positions")(
                tokens.positions.ravel()
            )
        elif style.positions == "relative":
            buckets = _SOURCE_BUCKETS if memory is None else _TARGET_BUCKETS
            table = RelativeTable(buckets, self.width, name="positions")()
            view = view._replace(tables=(table, table))
        elif style.positions == "buckets":
            bias = BucketBias(self.heads, self.causal, self.width**-0.5, name="positions")
            view = view._replace(bias=bias(view.offsets))
        elif style.positions == "alibi":
            view = view._replace(bias=alibi(view.offsets, self.heads))
        elif style.positions == "randomized":
            spread = self._random_positions(tokens, memory, prompt, noise, keys.ids.shape[1])
            x += sinusoids(spread.ravel(), self.width)
        across = None
        if memory is not None:
            tables = None if table is None or memory.table is None else (table, memory.table)
            across = (memory.states, View(tokens, memory.tokens, tables=tables))
        x = Dropout()(to_compute_dtype(x), noise if style.drops_embeddings else None)
        for layer in range(self.layers):
            if layer and style.shared_layers:
                x = self._shared_layer(layer, x, view, across, noise)
            else:
                x = Block(self.heads, style, name=f"layer_{layer}")(x, view, across, noise)
        x = x if style.post_norm else style.norm("norm")(x)
        return Memory(Dropout()(x, noise if style.drops_output else None), tokens, table)

    @nn.nowrap
    def _random_positions(
        self,
        tokens: Tokens,
        memory: Memory | None,
        prompt: Tokens | None,
        noise: DropoutRng | None,
        most: int,
    ) -> jax.Array:
        """Draws [R, C] anew at each step of training, and in evaluation for each input."""
        if prompt is not None:
            source, room = prompt, 1 + self.style.output_ratio
        elif memory is not None:
            source, room = memory.tokens, self.style.output_ratio
        else:
            source, room = tokens, 1
        own = visibility(tokens, source)  # [R, C, S]
        if noise is None:
            words = hash_bits(hash_bits(jnp.uint32(0), source.ids), source.positions)
            seed = jnp.where(own, words[:, None], 0).sum(-1)
        else:
            seed = noise.seed
        seed = hash_bits(seed, stream_id(str(self.name)))
        return randomized(tokens.positions, room * own.sum(-1), most, seed)

    @nn.nowrap
    def _shared_layer(
        self,
        layer: int,
        x: jax.Array,
        view: View,
        across: tuple[jax.Array, View] | None,
        noise: DropoutRng | None,
    ) -> jax.Array:
        """Applies layer 0's weights again, with this layer's own cache and dropout masks."""
        name = f"layer_{layer}"
        variables: dict[str, PyTree] = {"params": self.get_variable("params", "layer_0")}
        if self.has_variable(CACHE, name):
            variables[CACHE] = self.get_variable(CACHE, name)
        if noise is not None:
            noise = noise.replace(seed=hash_bits(noise.seed, stream_id(f"{self.name}/{name}")))
        block = Block(self.heads, self.style, parent=None)
        x, changed = block.apply(variables, x, view, across, noise, mutable=[CACHE])
        if view.cached:
            self.put_variable(CACHE, name, changed[CACHE])
        return x


class Pointer(nn.Module):
    """Adds to each word's odds those of pointing at it in the source (Gu et al., 2016).

    Given translations, pointing writes those (Akyürek and Andreas, 2021).
    """

    translations: tuple[tuple[int, int], ...] = ()

    @nn.compact
    def __call__(
        self, logits: jax.Array, x: jax.Array, target: Tokens, memory: Memory
    ) -> jax.Array:
        """Mixes copying into logits [R, T, V], given the decoder's states [R × T, D]."""
        rows, width = len(logits), x.shape[-1]
        query = Dense(width, nn.initializers.lecun_normal(), name="query")(x) * width**-0.5
        sides = (states.reshape(rows, -1, width) for states in (query, memory.states))
        scores = to_float32(contract("rtd,rsd->rts", *sides))
        scores = jnp.where(visibility(target, memory.tokens), scores, -jnp.inf)
        top = jax.lax.stop_gradient(jnp.maximum(logits.max(-1), scores.max(-1)))[..., None]
        written, changed = np.arange(logits.shape[-1]), dict(self.translations)
        written[list(changed)] = list(changed.values())
        words = jax.nn.one_hot(jnp.take(written, memory.tokens.ids), len(written))
        odds = jnp.exp(logits - top) + jnp.einsum("rts,rsv->rtv", jnp.exp(scores - top), words)
        return jnp.log(odds + _LEAST_ODDS) + top


class Transformer(EncoderDecoder):
    """`longest` is the number of positions to learn, in the style that learns them."""

    heads: int
    longest: int
    style: Style

    def setup(self) -> None:
        shape = (self.vocabulary, self.width, self.layers, self.heads, self.style, self.longest)
        self.encoder, self.decoder = Stack(*shape, causal=False), Stack(*shape, causal=True)
        init = self.style.embedding_init()
        tied = self.style.tied or self.style.ties_target
        self.embedding = Embedding(self.vocabulary, self.width, init) if tied else None
        self.logits = Dense(self.vocabulary, init)
        self.pointer = Pointer(self.style.translations)

    def encode(self, source: Tokens, noise: DropoutRng | None = None) -> PyTree:
        return self.encoder(
            source, None, noise, embedding=self.embedding if self.style.tied else None
        )

    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        noise: DropoutRng | None = None,
        horizon: int = 0,
    ) -> jax.Array:
        x = self.decoder(target, memory, noise, horizon, self.embedding).states
        logits = self._logits(x, target)
        return self.pointer(logits, x, target, memory) if self.style.copies else logits

    def tag(self, source: Tokens, noise: DropoutRng | None = None) -> jax.Array:
        return self._logits(self.encode(source, noise).states, source)

    @nn.nowrap
    def _logits(self, x: jax.Array, tokens: Tokens) -> jax.Array:
        if self.embedding is None:
            logits = self.logits(x)
        else:
            logits = self.embedding.logits(x * self.width**-0.5 if self.style.tied else x)
        return to_float32(logits).reshape(*tokens.ids.shape, -1)


class DecoderOnly(Transformer):
    """One causal stack that reads the source and then the target, as a language model does."""

    @property
    def prefills(self) -> bool:
        return True

    def encode(self, source: Tokens, noise: DropoutRng | None = None) -> PyTree:
        return None

    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        noise: DropoutRng | None = None,
        horizon: int = 0,
    ) -> jax.Array:
        return to_float32(self.logits(self._states(source, target, noise, horizon)[1]))

    def tag(self, source: Tokens, noise: DropoutRng | None = None) -> jax.Array:
        return self._logits(self.decoder(source, None, noise).states, source)

    def both_sides(
        self, source: Tokens, target: Tokens, noise: DropoutRng | None = None
    ) -> tuple[jax.Array, jax.Array]:
        first, second = (to_float32(self.logits(x)) for x in self._states(source, target, noise))
        return first, second

    @nn.nowrap
    def _states(
        self, source: Tokens, target: Tokens, noise: DropoutRng | None, horizon: int = 0
    ) -> list[jax.Array]:
        """Returns [R, S, D] and [R, T, D]. Once the cache holds the source, the first is empty."""
        tokens = target.after(source)
        if not self.has_variable(CACHE, "decoder"):
            tokens = source.followed_by(tokens)
        horizon = horizon and horizon + source.ids.shape[1]
        x = self.decoder(tokens, None, noise, horizon, prompt=source).states
        start = tokens.ids.shape[1] - target.ids.shape[1]
        return jnp.split(x.reshape(*tokens.ids.shape, -1), [start], 1)
