"""Attention that stays inside each packed example."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sgjax.arrays import Array
from sgjax.kernels import dispatch
from sgjax.kernels.dense import Arrays, Cotangents, barrier, summed_over_rows
from sgjax.kernels.dropout import Mask, kernel_arguments
from sgjax.precision import to_float32

HIDDEN_SCORE = -1e30
_MOST_LANES = 16


class AttentionMask(NamedTuple):
    """Who attends to whom: a query to the keys of its segment. Arrays are [R, Q] and [R, K].

    Segment 0 is padding. Its results must not be used, nor those of a query that sees no key.

    Attributes:
        query_positions: With `key_positions`, they hide the keys that come after a query.
        visible: [R, Q, K], in place of all the others.
    """

    query_segments: Array | None = None
    key_segments: Array | None = None
    query_positions: Array | None = None
    key_positions: Array | None = None
    visible: Array | None = None

    def matrix(self) -> Array:
        if self.visible is not None:
            return self.visible
        assert self.query_segments is not None and self.key_segments is not None
        visible = self.query_segments[:, :, None] == self.key_segments[:, None, :]
        if self.query_positions is not None and self.key_positions is not None:
            visible &= self.query_positions[:, :, None] >= self.key_positions[:, None, :]
        return visible


def attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    visibility: AttentionMask,
    scale: float,
    bias: jax.Array | None = None,
    mask: Mask | None = None,
) -> jax.Array:
    """Computes dropout(softmax(scale × query · key + bias)) @ value, as [R, Q, H, d].

    Args:
        query: [R, Q, H, d]. `key` and `value` are [R, K, G, d], and H / G heads share each.
        bias: It broadcasts to [R, H, Q, K].
    """
    rows, queries, heads, channels = query.shape
    _, keys, groups, _ = key.shape
    shape = (rows, heads, queries, keys)
    if dispatch.use_native_kernel(query, key, value):
        inputs = [query, key, value, None if bias is None else jnp.broadcast_to(bias, shape)]
        dropout_inputs, stream = kernel_arguments(mask)
        key_places = dispatch.cast(mask.key_places if mask else None, jnp.int32)
        constants = [*_mask_arguments(visibility, rows, queries, keys), *dropout_inputs, key_places]
        # Room for one example that fills the row. Only as much as the true lengths need is touched.
        saved = [(rows, heads, keys, queries + _MOST_LANES - 1)]
        options = [stream, scale]
        return dispatch.with_gradient(
            "attention", inputs, constants, [query.shape], saved, options
        )[0]
    # Heads that share their keys are laid out as further queries of one head.
    grouped = (rows, groups, heads // groups * queries, keys)
    bias = jnp.where(visibility.matrix()[:, None], 0.0 if bias is None else bias, HIDDEN_SCORE)
    read = dispatch.maybe_custom(_attend)(
        (scale * query).swapaxes(1, 2).reshape(*grouped[:3], channels),
        key.swapaxes(1, 2),
        value.swapaxes(1, 2),
        to_float32(jnp.broadcast_to(bias, shape)).reshape(grouped),
        mask and mask.kept_weights(shape).reshape(grouped),
    )
    read = read.reshape(*shape[:3], channels).swapaxes(1, 2)
    return read * mask.gain if mask else read


def _mask_arguments(
    visibility: AttentionMask, rows: int, queries: int, keys: int
) -> dispatch.Given:
    """The fields that `matrix` reads, in the kernel's types and shapes, and None for others."""
    if visibility.visible is not None:
        visible = jnp.broadcast_to(jnp.asarray(visibility.visible, bool), (rows, queries, keys))
        return AttentionMask(visible=visible)

    def integers(array: Array | None, columns: int) -> jax.Array:
        return jnp.broadcast_to(jnp.asarray(array, jnp.int32), (rows, columns))

    given = AttentionMask(
        integers(visibility.query_segments, queries), integers(visibility.key_segments, keys)
    )
    if visibility.query_positions is None or visibility.key_positions is None:
        return given
    return given._replace(
        query_positions=integers(visibility.query_positions, queries),
        key_positions=integers(visibility.key_positions, keys),
    )


@jax.custom_vjp
def _attend(*args: jax.Array) -> jax.Array:
    """Takes [R, G, Q or K, d], and a bias and the weights that dropout keeps as [R, G, Q, K]."""
    return _attend_forward(*args)[0]


@jax.jit
def _attend_forward(
    query: jax.Array, key: jax.Array, value: jax.Array, bias: jax.Array, kept: jax.Array | None
) -> tuple[jax.Array, Arrays]:
    query, key, value = barrier((query, key, value))
    scores = jnp.matmul(query, key.mT, preferred_element_type=jnp.float32) + bias
    # The weights stay unnormalised, since dividing what they read is less work.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    inv_sum = 1 / weights.sum(-1, keepdims=True)
    used = (weights if kept is None else jnp.where(kept, weights, 0)).astype(value.dtype)
    read = (used @ value * inv_sum).astype(value.dtype)
    return read, (query, key, value, weights, used, inv_sum, read)


@jax.jit
def _attend_backward(residuals: Arrays, g: jax.Array) -> Cotangents:
    query, key, value, weights, used, inv_sum, read = residuals
    mean = (to_float32(g) * read).sum(-1, keepdims=True) * inv_sum
    g = barrier((g * inv_sum).astype(g.dtype))
    d_score = used * to_float32(g @ value.mT) - weights * mean
    rounded = d_score.astype(g.dtype)
    d_key, d_value = summed_over_rows(rounded, query), summed_over_rows(used, g)
    return rounded @ key, d_key, d_value, d_score, None


_attend.defvjp(_attend_forward, _attend_backward)
