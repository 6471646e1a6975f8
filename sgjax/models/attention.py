"""Attention that stays inside each packed example."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from sgjax.data.examples import Tokens
from sgjax.errors import UsageError
from sgjax.kernels.attention import HIDDEN_SCORE, AttentionMask, Bias, attention
from sgjax.kernels.dense import linear
from sgjax.kernels.gather import avoids_scatters
from sgjax.models.activations import intermediate, is_capturing
from sgjax.models.base import ColumnCache
from sgjax.models.dropout import Dropout, DropoutRng, for_tokens
from sgjax.models.layers import contract, side_by_side, sinusoids
from sgjax.models.positions import relative_rows, rotate
from sgjax.models.style import Style
from sgjax.precision import to_compute_dtype, to_float32

ATTENDED = "attended"  # Names the heads' outputs, for a policy of `jax.checkpoint`.
_HEAD_WIDTH = 64


def head_count(width: int, heads: int | None, rotary: bool = False) -> int:
    """Resolves and checks `--heads`. None stands for auto."""
    heads = heads or max(1, width // _HEAD_WIDTH)
    if width % heads:
        raise UsageError(
            f"--width={width} does not divide among {heads} heads. "
            "Give --heads a divisor of the width."
        )
    if rotary and width // heads % 2:
        raise UsageError(
            f"This model's rotary positions rotate pairs of channels, but --width={width} gives "
            f"each head {width // heads}. Choose a multiple of {2 * heads}."
        )
    return heads


def visibility(queries: Tokens, keys: Tokens, causal: bool = False) -> jax.Array:
    """Returns the attention mask [R, Q, K]. What padding attends to is never used."""
    return jnp.asarray(View(queries, keys, causal).mask.matrix())


def masked_softmax(scores: jax.Array, visible: jax.Array) -> jax.Array:
    return jax.nn.softmax(jnp.where(visible, to_float32(scores), HIDDEN_SCORE))


class View(NamedTuple):
    """Who attends to whom. It is the same for every layer of a stack.

    Attributes:
        cached: Whether `keys` lists all columns so far, of which a layer gets only the newest.
        bias: Added to the scores, [R, H, Q, K], by a style without other relative positions. For
            long rows, give the function that makes it of the `offsets` of any block of queries.
        tables: The relative-position tables of the queries' side and of the keys'.
        visible: [R, Q, K], in place of what the segments and `causal` allow.
        update_cache: Stores a layer's new keys and values [R, Q, H, d] in the caller's cache, and
            returns all that it holds as [R, H, K, d].
        longest: Above any position id that the examples give.
    """

    queries: Tokens
    keys: Tokens
    causal: bool = False
    cached: bool = False
    bias: jax.Array | Callable[[jax.Array], jax.Array] | None = None
    tables: tuple[jax.Array, jax.Array] | None = None
    visible: jax.Array | None = None
    update_cache: Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]] | None = None
    longest: int = 0

    @property
    def mask(self) -> AttentionMask:
        if self.visible is not None:
            return AttentionMask(visible=self.visible)
        positions = (self.queries.positions, self.keys.positions) if self.causal else ()
        return AttentionMask(self.queries.segments, self.keys.segments, *positions)

    @property
    def offsets(self) -> jax.Array:
        """[R, Q, K]: each query's position id minus each key's."""
        return self.offsets_of(self.queries.position_ids)

    def offsets_of(self, position_ids: jax.Array) -> jax.Array:
        """As `offsets`, for some of the queries."""
        return position_ids[:, :, None] - self.keys.position_ids[:, None, :]


class Attention(nn.Module):
    heads: int
    style: Style

    @nn.compact
    def __call__(
        self, x: jax.Array, context: jax.Array, view: View, rng: DropoutRng | None
    ) -> jax.Array:
        """Attends from x [R × Q, D] to context [R × K, D]."""
        (rows, queries), width = view.queries.ids.shape, x.shape[-1]
        chex.assert_shape(x, (rows * queries, width))
        head_shape = (self.heads, width // self.heads)
        key_heads, channels = self.style.key_heads(self.heads), head_shape[1]
        widths = {"key": key_heads * channels, "value": key_heads * channels}
        to_query, to_key, to_value, to_output = (
            self.style.dense(name, widths.get(name, width), width, self.heads)
            for name in ("query", "key", "value", "output")
        )
        drop_weights = Dropout()
        if context is x:
            query, key, value = side_by_side((to_query, to_key, to_value), x)
        else:
            query, (key, value) = to_query(x), side_by_side((to_key, to_value), context)
        query = query.reshape(rows, queries, *head_shape)
        key, value = (part.reshape(rows, -1, key_heads, channels) for part in (key, value))
        if self.style.positions.startswith("rope"):
            rope_args = (self.style.frequencies(channels), self.style.positions == "rope_published")
            query = rotate(query, view.queries.position_ids, *rope_args)
            key = rotate(key, (view.queries if view.cached else view.keys).position_ids, *rope_args)
        query = intermediate(self, "heads/query", query)
        key = intermediate(self, "heads/key", key)
        value = intermediate(self, "heads/value", value)
        if view.cached:
            key, value = ColumnCache(view.keys.ids.shape[1])((key, value))
        scale, bias = self.style.score_scale(channels), _given_bias(view)
        if view.tables is not None:
            offset_query, offset_key = (
                project(Dropout()(table, for_tokens(rng, None))).reshape(-1, *head_shape)
                for project, table in zip((to_query, to_key), view.tables, strict=True)
            )
            bias = _by_tables(query, key, offset_query, offset_key, view, scale)
        if self.style.positions == "transformer_xl" and context is x:
            for_content, for_offset = (
                self.param(name, nn.initializers.zeros, head_shape)
                for name in ("content_bias", "offset_bias")
            )
            to_offset = self.style.dense("offset", width, width, self.heads)
            kernel, offset = to_offset.weights(width)  # No module can be called inside a loop.
            project = to_offset if is_capturing(self) else lambda x: linear(x, kernel, offset)
            bias = _by_sinusoid_offset(
                to_compute_dtype(scale * (query + for_offset)), project, view
            )
            query = to_compute_dtype(query + for_content)
        if view.update_cache:
            key, value = (part.swapaxes(1, 2) for part in view.update_cache(key, value))
        mask = drop_weights.mask(rng)
        if mask and mask.token_seeds is not None:
            mask = mask._replace(key_places=view.keys.positions)
        if is_capturing(self) and not mask:
            read = self._step_by_step(query, key, value, view, scale, bias)
        else:
            read = attention(query, key, value, view.mask, scale, bias, mask)
            read = checkpoint_name(read, ATTENDED)
        return to_output(intermediate(self, "heads/output", read).reshape(x.shape))

    @nn.nowrap
    def _step_by_step(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        view: View,
        scale: float,
        bias: Bias | None,
    ) -> jax.Array:
        """`attention` by way of its weights [R, H, Q, K], which that operation never holds."""
        key, value = (part.repeat(query.shape[2] // part.shape[2], 2) for part in (key, value))
        scores = scale * to_float32(contract("rqhd,rkhd->rhqk", query, key))
        visible = jnp.asarray(view.mask.matrix())[:, None]
        weights = masked_softmax(scores if bias is None else scores + bias.whole(), visible)
        # Padding is shown as attending to nothing.
        is_token = (view.queries.segments > 0)[:, None, :, None]
        shown = intermediate(self, "weights", jnp.where(is_token & visible, weights, 0))
        return contract("rkhd,rhqk->rqhd", value, jnp.where(is_token, shown, weights))


def _given_bias(view: View) -> Bias | None:
    given = view.bias
    if given is None:
        return None
    if callable(given):
        return Bias(lambda ids: given(view.offsets_of(ids)), view.queries.position_ids)
    scores = (1, 1, view.queries.ids.shape[1], view.keys.ids.shape[1])
    return Bias.of(jnp.broadcast_to(given, jnp.broadcast_shapes(given.shape, scores)))


def _by_tables(
    query: jax.Array,
    key: jax.Array,
    offset_query: jax.Array,
    offset_key: jax.Array,
    view: View,
    scale: float,
) -> Bias:
    """Scores each side against the other's table [N, H, d] of offsets (He et al., 2021)."""

    def scores(by_query: tuple[jax.Array, jax.Array]) -> jax.Array:
        query, position_ids = by_query
        offsets = view.offsets_of(position_ids)
        from_keys = _by_offset(key, offset_query, offsets.swapaxes(1, 2)).swapaxes(2, 3)
        return scale * (_by_offset(query, offset_key, offsets) + from_keys)

    return Bias(scores, (query, view.queries.position_ids))


def _by_sinusoid_offset(
    query: jax.Array, project: Callable[[jax.Array], jax.Array], view: View
) -> Bias:
    """Scores query [R, Q, H, d] against projected sinusoids (Dai et al., 2019).

    Unless the examples have position ids, offsets are differences of columns. The scores are then
    a shear, and need no gather.
    """
    rows, _, heads, channels = query.shape
    keys = view.keys.ids.shape[1]

    def table_of(offsets: jax.Array) -> jax.Array:
        return project(sinusoids(offsets, heads * channels)).reshape(*offsets.shape, heads, -1)

    def by_ids(by_query: tuple[jax.Array, jax.Array]) -> jax.Array:
        query, position_ids = by_query
        table = table_of(jnp.arange(1 - view.longest, view.longest))
        return _at_rows(query, table, view.offsets_of(position_ids) + view.longest - 1)

    def stepwise(by_query: tuple[jax.Array, jax.Array]) -> jax.Array:
        """Each row holds one example, and all are at the same step."""
        query, positions = by_query
        table = table_of(positions[0, :, None] - jnp.arange(keys))
        return to_float32(contract("rqhd,qkhd->rhqk", query, table))

    def sheared(by_query: tuple[jax.Array, jax.Array]) -> jax.Array:
        query, columns = by_query
        queries = query.shape[1]
        table = table_of(columns[0, 0] + jnp.arange(queries - 1, -keys - 1, -1))
        scores = to_float32(contract("rqhd,nhd->rhqn", query, table)).reshape(rows, heads, -1)
        shifted = scores[..., queries - 1 : queries - 1 + queries * (queries + keys - 1)]
        return shifted.reshape(rows, heads, queries, -1)[..., :keys]

    if view.queries.given_positions is not None:
        return Bias(by_ids, (query, view.queries.position_ids))
    if view.cached:
        return Bias(stepwise, (query, view.queries.positions))
    return Bias(sheared, (query, np.arange(query.shape[1])[None]))


def _by_offset(content: jax.Array, table: jax.Array, offsets: jax.Array) -> jax.Array:
    """Scores [R, H, A, B] content [R, A, H, d] against table [N, H, d] at offsets [R, A, B]."""
    return _at_rows(content, table, relative_rows(offsets, len(table)))


def _at_rows(content: jax.Array, table: jax.Array, rows: jax.Array) -> jax.Array:
    def gathered(scores: jax.Array, rows: jax.Array) -> jax.Array:
        return jnp.take_along_axis(scores, rows[:, None], -1, mode="clip")

    scores = to_float32(contract("rahd,nhd->rhan", content, table))
    if avoids_scatters():
        return selected(scores, rows)
    return jax.lax.platform_dependent(scores, rows, tpu=selected, default=gathered)


def selected(scores: jax.Array, rows: jax.Array) -> jax.Array:
    """Gathers rows [R, A, B] of scores [R, H, A, N] by a matmul, since a TPU gathers slowly."""
    return jnp.einsum("rhan,rabn->rhab", scores, jax.nn.one_hot(rows, scores.shape[-1]))
