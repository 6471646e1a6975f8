"""The layers of every Transformer, and the encoder-decoder in each style."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import PyTree
from sgjax.blocks import by_blocks, is_long
from sgjax.data.examples import Tokens
from sgjax.kernels import dispatch
from sgjax.kernels.dense import activated, feed_forward
from sgjax.kernels.dropout import dropout
from sgjax.kernels.gather import Columns, columns_at
from sgjax.models.activations import (
    INTERMEDIATES,
    intermediate,
    is_capturing,
    is_watched,
    replacements_under,
)
from sgjax.models.attention import ATTENDED, Attention, View, visibility
from sgjax.models.base import CACHE, ColumnCache, EncoderDecoder
from sgjax.models.dropout import Dropout, DropoutRng, for_tokens
from sgjax.models.layers import Dense, Embedding, contract, sinusoids, with_vectors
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
        self, x: jax.Array, rng: DropoutRng | None, segments: jax.Array | None = None
    ) -> jax.Array:
        """Transforms x [N, D]. Rows whose `segments` [N] are 0 are padding."""
        style, width = self.style, x.shape[-1]
        inner, gated = style.feed_forward_width(width), style.activation != "relu"
        names = ("value", "gate") if gated else ("value",)
        layers = [style.dense(name, inner, width) for name in names]
        mask = Dropout().mask(rng) if style.drops_hidden_units else None
        output = style.dense("output", width, width)
        if is_capturing(self):
            hidden = activated(style.activation, *(layer(x) for layer in layers))
            return output(dropout(intermediate(self, "hidden", hidden), mask))
        value = layers[0].weights(width)
        gate = layers[1].weights(width) if gated else None
        return feed_forward(x, value, gate, output.weights(inner), style.activation, mask, segments)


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
        rng: DropoutRng | None,
        columns: Columns | None = None,
    ) -> jax.Array:
        """Transforms x [R × C, D]. Given the `columns` of the view's queries, it returns those."""

        def of_queries(x: jax.Array) -> jax.Array:
            if columns is None:
                return x
            by_row = x.reshape(*view.keys.ids.shape, -1)
            return columns_at(by_row, columns).reshape(-1, x.shape[-1])

        def add(
            x: jax.Array,
            name: str,
            branch: Callable[[jax.Array], jax.Array],
            residual: jax.Array | None = None,
        ) -> jax.Array:
            norm = self.style.norm(f"{name}_norm")
            residual = x if residual is None else residual
            if self.style.post_norm:
                return norm(Dropout().added(residual, branch(x), rng))
            return Dropout().added(residual, branch(norm(x)), rng)

        attention = Attention(self.heads, self.style, name="attention")
        x = add(x, "attention", lambda y: attention(of_queries(y), y, view, rng), of_queries(x))
        if across is not None:
            cross_attention = Attention(self.heads, self.style, name="cross_attention")
            x = add(x, "cross_attention", lambda y: cross_attention(y, *across, rng))
        transform = FeedForward(self.style, name="feed_forward")
        segments = view.queries.segments.ravel() if view.visible is None else None
        return add(x, "feed_forward", lambda y: transform(y, rng, segments))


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
        rng: DropoutRng | None,
        cache_length: int = 0,
        embedding: Callable[[jax.Array], jax.Array] | None = None,
        visible: jax.Array | None = None,
        prompt: Tokens | None = None,
        columns: Columns | None = None,
    ) -> Memory:
        """Returns the last states.

        Args:
            prompt: The source, if this stack reads that and then the target.
            columns: The only ones whose states are wanted, if `can_skip_columns`. The last layer
                then computes no others. They go with no memory, cache or `visible`.
        """
        style = self.style
        rng = for_tokens(rng, tokens)
        if embedding is None:
            embedding = Embedding(
                self.vocabulary, self.width, style.embedding_init(), name="embedding"
            )
        x = with_vectors(style.embedding_scale(self.width) * embedding(tokens.ids.ravel()), tokens)
        tokens = tokens._replace(vectors=None)  # Later steps of decoding have none.
        keys = ColumnCache(cache_length)(tokens) if cache_length else tokens
        view = View(
            tokens, keys, self.causal, cache_length > 0, visible=visible, longest=self.longest
        )
        table = None
        bias: Callable[[jax.Array], jax.Array] | None = None  # Of the offsets.
        position_ids = tokens.position_ids.ravel()
        if style.positions == "sinusoid":
            x += style.position_scale(self.width) * _sinusoids_of(tokens, keys, self.width)
        elif style.positions == "learned":
            init = nn.initializers.normal(1.0)
            x += Embedding(self.longest, self.width, init, name="positions")(position_ids)
        elif style.positions == "relative":
            count = _SOURCE_BUCKETS if memory is None else _TARGET_BUCKETS
            table = RelativeTable(count, self.width, name="positions")()
            view = view._replace(tables=(table, table))
        elif style.positions == "buckets":
            buckets = BucketBias(self.heads, self.causal, self.width**-0.5, name="positions")
            bias = buckets if is_watched(self) else partial(buckets.from_table, buckets.table)
        elif style.positions == "alibi":
            bias = partial(alibi, heads=self.heads)
        elif style.positions == "randomized":
            spread = self._random_positions(tokens, memory, prompt, rng, keys.ids.shape[1])
            x += sinusoids(spread.ravel(), self.width)
        across = None
        if memory is not None:
            tables = None if table is None or memory.table is None else (table, memory.table)
            across = (memory.states, View(tokens, memory.tokens, tables=tables))
        x = Dropout()(to_compute_dtype(x), rng if style.drops_embeddings else None)
        view = self._with_bias(view, bias)
        for layer in range(self.layers):
            own = columns if layer == self.layers - 1 else None
            if own is not None:
                tokens = jax.tree.map(partial(columns_at, columns=own), tokens)
                view, rng = (
                    self._with_bias(view._replace(queries=tokens), bias),
                    for_tokens(rng, tokens),
                )
            if layer and style.shared_layers:
                x = self._shared_layer(layer, x, view, across, rng, own)
            else:
                block = Block(self.heads, style, name=f"layer_{layer}")
                x = self._through(block, x, view, across, rng, own)
        x = x if style.post_norm else style.norm("norm")(x)
        return Memory(Dropout()(x, rng if style.drops_output else None), tokens, table)

    @nn.compact
    def final_norm(self, x: jax.Array) -> jax.Array:
        return x if self.style.post_norm else self.style.norm("norm")(x)

    @nn.nowrap
    def can_skip_columns(self, rng: DropoutRng | None) -> bool:
        """Whether leaving columns out of the last layer changes nothing that anyone can see."""
        same_masks = rng is None or rng.by_token
        shears = self.style.positions == "transformer_xl"  # That needs a query for each key.
        return self.layers > 0 and same_masks and not shears and not is_watched(self)

    @nn.nowrap
    def _through(self, block: Block, x: jax.Array, view: View, *others: Any) -> jax.Array:
        """In long rows, the gradient computes a layer again from its input and what it attended to.

        An accelerator then has room for more runs at once. A core has only one.
        """
        columns = view.keys.ids.shape[1]
        if not is_long(columns, columns) or view.cached or dispatch.is_native() or is_watched(self):
            return block(x, view, *others)
        policy = jax.checkpoint_policies.save_only_these_names(ATTENDED)
        return nn.remat(lambda block, x: block(x, view, *others), policy=policy)(block, x)

    @nn.nowrap
    def _with_bias(self, view: View, bias: Callable[[jax.Array], jax.Array] | None) -> View:
        """A bias that is small enough to hold is computed once, for all layers."""
        if bias is None:
            return view
        in_blocks = is_long(view.queries.ids.shape[1], view.keys.ids.shape[1])
        return view._replace(
            bias=bias if in_blocks and not is_watched(self) else bias(view.offsets)
        )

    @nn.nowrap
    def _random_positions(
        self,
        tokens: Tokens,
        memory: Memory | None,
        prompt: Tokens | None,
        rng: DropoutRng | None,
        most: int,
    ) -> jax.Array:
        """Draws [R, C] anew at each step of training, and in evaluation for each input."""
        if prompt is not None:
            source, room = prompt, 1 + self.style.output_ratio
        elif memory is not None:
            source, room = memory.tokens, self.style.output_ratio
        else:
            source, room = tokens, 1
        if rng is None:
            words = hash_bits(hash_bits(jnp.uint32(0), source.ids), source.positions)
            seed = tokens.sum_over(source, words)
        else:
            seed = rng.seed
        seed = hash_bits(seed, stream_id(str(self.name)))
        counts = room * tokens.sum_over(source)
        if source.given_positions is not None:  # The target's may not decide how much is left.
            counts += tokens.max_over(source, source.given_positions)
            most = self.longest
        return randomized(tokens.position_ids, counts, most, seed)

    @nn.nowrap
    def _shared_layer(
        self,
        layer: int,
        x: jax.Array,
        view: View,
        across: tuple[jax.Array, View] | None,
        rng: DropoutRng | None,
        columns: Columns | None,
    ) -> jax.Array:
        """Applies layer 0's weights again, with this layer's own cache and dropout masks."""
        name = f"layer_{layer}"
        variables: dict[str, PyTree] = {"params": self.get_variable("params", "layer_0")}
        if self.has_variable(CACHE, name):
            variables[CACHE] = self.get_variable(CACHE, name)
        if rng is not None:
            rng = rng.replace(seed=hash_bits(rng.seed, stream_id(f"{self.name}/{name}")))
        block = Block(self.heads, self.style, parent=None)
        variables |= replacements_under(self, name)
        x, changed = block.apply(
            variables,
            x,
            view,
            across,
            rng,
            columns,
            mutable=[CACHE],
            capture_intermediates=is_capturing(self),
        )
        if is_capturing(self):
            self.put_variable(INTERMEDIATES, name, changed[INTERMEDIATES])
        if view.cached:
            self.put_variable(CACHE, name, changed[CACHE])
        return x


def _sinusoids_of(tokens: Tokens, keys: Tokens, width: int) -> jax.Array:
    """Returns [R × C, D]. A CPU takes a sine slowly, so rows share those of their positions."""
    position_ids = tokens.position_ids.ravel()
    columns = keys.ids.shape[1]
    if columns >= position_ids.size or not dispatch.is_native():
        return sinusoids(position_ids, width)
    return jax.lax.cond(
        ((position_ids >= 0) & (position_ids < columns)).all(),
        lambda table: table[position_ids],
        lambda _: sinusoids(position_ids, width),
        sinusoids(jnp.arange(columns), width),
    )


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
        states = memory.states.reshape(rows, -1, width)
        written, changed = np.arange(logits.shape[-1]), dict(self.translations)
        written[list(changed)] = list(changed.values())
        words = jax.nn.one_hot(jnp.take(written, memory.tokens.ids), len(written))

        def mixed(by_query: tuple[jax.Array, jax.Array, Tokens]) -> jax.Array:
            logits, query, target = by_query
            scores = to_float32(contract("rtd,rsd->rts", query, states))
            scores = jnp.where(visibility(target, memory.tokens), scores, -jnp.inf)
            top = jax.lax.stop_gradient(jnp.maximum(logits.max(-1), scores.max(-1)))[..., None]
            odds = jnp.exp(logits - top) + jnp.einsum("rts,rsv->rtv", jnp.exp(scores - top), words)
            return jnp.log(odds + _LEAST_ODDS) + top

        return by_blocks(mixed, (logits, query.reshape(rows, -1, width), target), states.shape[1])


class Transformer(EncoderDecoder):
    """`longest` is above any position id. It sizes the table of the style that learns them."""

    heads: int
    longest: int
    style: Style

    def setup(self) -> None:
        shape = (self.vocabulary, self.width, self.layers, self.heads, self.style, self.longest)
        self.encoder, self.decoder = Stack(*shape, causal=False), Stack(*shape, causal=True)
        init = self.style.embedding_init()
        tied = self.style.tied or self.style.ties_target
        self.embedding = Embedding(self.vocabulary, self.width, init) if tied else None
        self.logits = self.style.logits(self.vocabulary, self.width)
        self.pointer = Pointer(self.style.translations)

    def encode(self, source: Tokens, rng: DropoutRng | None = None) -> PyTree:
        return self.encoder(
            source, None, rng, embedding=self.embedding if self.style.tied else None
        )

    def decode(
        self,
        memory: PyTree,
        source: Tokens,
        target: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
    ) -> jax.Array:
        x = self.decoder(target, memory, rng, cache_length, self.embedding).states
        logits = self.unembed(x).reshape(*target.ids.shape, -1)
        return self.pointer(logits, x, target, memory) if self.style.copies else logits

    def source_states(self, source: Tokens, rng: DropoutRng | None = None) -> jax.Array:
        return self.encode(source, rng).states.reshape(*source.ids.shape, -1)

    def source_states_at(
        self, source: Tokens, columns: Columns, rng: DropoutRng | None = None
    ) -> jax.Array:
        if not self.encoder.can_skip_columns(rng):
            return super().source_states_at(source, columns, rng)
        embedding = self.embedding if self.style.tied else None
        memory = self.encoder(source, None, rng, embedding=embedding, columns=columns)
        return memory.states.reshape(len(source.ids), -1, self.width)

    def final_norm(self, states: jax.Array, of_source: bool = False) -> jax.Array:
        return (self.encoder if of_source else self.decoder).final_norm(states)

    def unembed(self, states: jax.Array) -> jax.Array:
        if self.embedding is None:
            return to_float32(self.logits(states))
        return self.embedding.logits(states * self.width**-0.5 if self.style.tied else states)
