"""Attention that stays inside each packed example."""

from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.data.examples import Tokens
from sgjax.models.base import History
from sgjax.models.dropout import Dropout, Noise
from sgjax.models.layers import contract
from sgjax.models.positions import relative_rows, rotate
from sgjax.models.style import Style

_HIDDEN_SCORE = -1e30


def visibility(queries: Tokens, keys: Tokens, causal: bool = False) -> jax.Array:
    """[R, Q, K]: whether a query may read a key. What padding reads is never used."""
    visible = queries.segments[:, :, None] == keys.segments[:, None, :]
    if causal:
        visible &= queries.positions[:, :, None] >= keys.positions[:, None, :]
    return visible


def masked_softmax(scores: jax.Array, visible: jax.Array) -> jax.Array:
    return jax.nn.softmax(jnp.where(visible, scores, _HIDDEN_SCORE))


class View(NamedTuple):
    """Who attends to whom. It is the same for every layer of a stack.

    Attributes:
        cached: Whether `keys` lists all columns so far, of which a layer gets only the newest.
        bias: Added to the scores, [R, H, Q, K].
        tables: The relative-position tables of the queries' side and of the keys'.
        visible: [R, Q, K], in place of what the segments and `causal` allow.
    """

    queries: Tokens
    keys: Tokens
    causal: bool = False
    cached: bool = False
    bias: jax.Array | None = None
    tables: tuple[jax.Array, jax.Array] | None = None
    visible: jax.Array | None = None

    @property
    def offsets(self) -> jax.Array:
        """[R, Q, K]: how far each query lies after each key."""
        return self.queries.positions[:, :, None] - self.keys.positions[:, None, :]


class Attention(nn.Module):
    heads: int
    style: Style

    @nn.compact
    def __call__(
        self, x: jax.Array, context: jax.Array, view: View, noise: Noise | None
    ) -> jax.Array:
        """x [R × Q, D] reads context [R × K, D]."""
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
        query = to_query(x).reshape(rows, queries, *head_shape)
        key, value = (
            to(context).reshape(rows, -1, key_heads, channels) for to in (to_key, to_value)
        )
        if self.style.positions.startswith("rope"):
            turning = (self.style.frequencies(channels), self.style.positions == "rope_published")
            query = rotate(query, view.queries.positions, *turning)
            key = rotate(key, (view.queries if view.cached else view.keys).positions, *turning)
        if view.cached:
            key, value = History(view.keys.ids.shape[1])((key, value))
        # Heads that share their keys are laid out as further queries of one head.
        shared = query.reshape(rows, queries, key_heads, -1, channels).transpose(0, 3, 1, 2, 4)
        scores = contract("rqhd,rkhd->rhqk", shared.reshape(rows, -1, key_heads, channels), key)
        scores = scores.reshape(rows, self.heads, queries, -1)
        if view.tables is not None:
            offset_query, offset_key = (
                project(Dropout()(table, noise)).reshape(-1, *head_shape)
                for project, table in zip((to_query, to_key), view.tables, strict=True)
            )
            scores += _by_offset(query, offset_key, view.offsets)
            scores += _by_offset(key, offset_query, view.offsets.swapaxes(1, 2)).swapaxes(2, 3)
        scores *= self.style.score_scale(head_shape[1])
        if view.bias is not None:
            scores += view.bias
        visible = view.visible
        if visible is None:
            visible = visibility(view.queries, view.keys, view.causal)
        weights = drop_weights(masked_softmax(scores, visible[:, None]), noise)
        read = contract(
            "rhqk,rkhd->rqhd", weights.reshape(rows, key_heads, -1, key.shape[1]), value
        )
        return to_output(read.reshape(shared.shape).transpose(0, 2, 3, 1, 4).reshape(x.shape))


def _by_offset(content: jax.Array, table: jax.Array, offsets: jax.Array) -> jax.Array:
    """[R, H, A, B]: content [R, A, H, d] times the row of table [N, H, d] for offsets [R, A, B]."""
    products = contract("rahd,nhd->rhan", content, table)
    return jnp.take_along_axis(
        products, relative_rows(offsets, len(table))[:, None], -1, mode="clip"
    )
