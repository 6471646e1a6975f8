"""Attention that stays inside each packed example."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sgjax.arrays import Array, PyTree
from sgjax.blocks import by_blocks, is_long
from sgjax.kernels import dispatch
from sgjax.kernels.dense import Arrays, Cotangents, barrier, summed_over_rows
from sgjax.kernels.dropout import Mask, kernel_arguments
from sgjax.precision import to_float32
from sgjax.prng import element_numbers, hash_bits

HIDDEN_SCORE = -1e30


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


class Bias(NamedTuple):
    """What is added to the scores, in a form that need not be held for all queries at once.

    Attributes:
        function: Maps `by_query`, or a block of it, to what broadcasts to [R, H, its queries, K].
        by_query: Arrays [R or 1, Q, ...].
    """

    function: Callable[[PyTree], jax.Array]
    by_query: PyTree

    @classmethod
    def of(cls, whole: jax.Array) -> "Bias":
        """From an array [R or 1, H or 1, Q, K]."""
        return cls(lambda by_query: by_query.swapaxes(1, 2), whole.swapaxes(1, 2))

    def whole(self) -> jax.Array:
        return self.function(self.by_query)


def attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    visibility: AttentionMask,
    scale: float,
    bias: Bias | None = None,
    mask: Mask | None = None,
) -> jax.Array:
    """Computes dropout(softmax(scale × query · key + bias)) @ value, as [R, Q, H, d].

    Args:
        query: [R, Q, H, d]. `key` and `value` are [R, K, G, d], and H / G heads share each.
    """
    (rows, queries), keys = query.shape[:2], key.shape[1]
    if mask and mask.token_seeds is None and is_long(queries, keys):
        # A weight's index in its block would repeat from block to block.
        mask = mask._replace(
            token_seeds=hash_bits(mask.seed, element_numbers((rows, queries))),
            key_places=jnp.broadcast_to(jnp.arange(keys), (rows, keys)),
        )

    def of_block(by_query: PyTree) -> jax.Array:
        query, of_visibility, of_bias, token_seeds = by_query
        return _all_at_once(
            query,
            key,
            value,
            visibility._replace(**of_visibility),
            scale,
            bias and bias.function(of_bias),
            mask and mask._replace(token_seeds=token_seeds),
        )

    of_visibility = {
        name: getattr(visibility, name) for name in ("query_segments", "query_positions", "visible")
    }
    by_query = query, of_visibility, bias and bias.by_query, mask and mask.token_seeds
    if bias is None and dispatch.use_native_kernel(query, key, value):  # It has its own blocks.
        return of_block(by_query)
    return by_blocks(of_block, by_query, keys)


def _all_at_once(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    visibility: AttentionMask,
    scale: float,
    bias: jax.Array | None,
    mask: Mask | None,
) -> jax.Array:
    rows, queries, heads, channels = query.shape
    _, keys, groups, _ = key.shape
    shape = (rows, heads, queries, keys)
    if dispatch.use_native_kernel(query, key, value):
        inputs = [query, key, value, None if bias is None else jnp.broadcast_to(bias, shape)]
        dropout_inputs, stream = kernel_arguments(mask)
        key_places = dispatch.cast(mask.key_places if mask else None, jnp.int32)
        constants = [*_mask_arguments(visibility, rows, queries, keys), *dropout_inputs, key_places]
        saved = [(rows, heads, queries, 2)]
        return dispatch.with_gradient(
            "attention",
            inputs,
            constants,
            [query.shape],
            saved,
            [stream, scale],
            rereads_outputs=True,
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
    d_key, d_value = summed_over_rows(rounded, query, g.dtype), summed_over_rows(used, g, g.dtype)
    return rounded @ key, d_key, d_value, d_score, None


_attend.defvjp(_attend_forward, _attend_backward)
