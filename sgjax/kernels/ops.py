"""Linear, layer norm and attention, with custom VJPs.

Autodiff multiplies transposed matrices, which XLA does slowly on a CPU, and keeps float32
copies of activations, which a GPU then spends its time moving. Each function here takes and
returns activations, and sums in float32. The inner `jit`s let layers of one shape share a trace.
"""

import functools

import jax
import jax.numpy as jnp

from sgjax.kernels.gradients import maybe_custom
from sgjax.precision import held_if_narrow, narrow, wide

Arrays = tuple[jax.Array, ...]
Cotangents = tuple[jax.Array | None, ...]
_barrier = jax.lax.optimization_barrier  # XLA must hold such an array in its own shape and type.


@jax.jit
def _summed_over_rows(a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns [..., A, B] from a [..., N, A] and b [..., N, B]."""

    def by_transposing(a: jax.Array, b: jax.Array) -> jax.Array:
        if a.shape[-1] <= b.shape[-1]:
            return _barrier(a.mT) @ b
        return _barrier(_barrier(b.mT) @ a).mT

    direct = functools.partial(jnp.einsum, "...na,...nb->...ab")
    return jax.lax.platform_dependent(a, b, cpu=by_transposing, default=direct)


def linear(x: jax.Array, kernel: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    """Computes x [..., inputs] @ kernel [inputs, outputs] + bias [outputs]."""
    rows = narrow(x).reshape(-1, x.shape[-1])
    bias = None if bias is None else narrow(bias)
    y = maybe_custom(_linear)(rows, held_if_narrow(narrow(kernel)), bias)
    return y.reshape(*x.shape[:-1], kernel.shape[1])


@jax.custom_vjp
def _linear(x: jax.Array, kernel: jax.Array, bias: jax.Array | None) -> jax.Array:
    return x @ kernel if bias is None else (wide(x @ kernel) + wide(bias)).astype(x.dtype)


def _linear_backward(residuals: Arrays, g: jax.Array) -> Cotangents:
    (x, kernel, bias), g = residuals, held_if_narrow(g)
    d_bias = None if bias is None else wide(g).sum(0).astype(bias.dtype)
    return jnp.einsum("no,io->ni", g, kernel), _summed_over_rows(x, g), d_bias


_linear.defvjp(lambda *args: (_linear.fun(*args), args), _linear_backward)


def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> jax.Array:
    return maybe_custom(_layer_norm)(x, scale, bias, epsilon)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> jax.Array:
    return _layer_norm_forward(x, scale, bias, epsilon)[0]


@functools.partial(jax.jit, static_argnums=3)
def _layer_norm_forward(
    x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> tuple[jax.Array, Arrays]:
    mean = wide(x).mean(-1, keepdims=True)
    inv_std = jax.lax.rsqrt(jnp.square(x - mean).mean(-1, keepdims=True) + epsilon)
    return ((x - mean) * inv_std * scale + bias).astype(x.dtype), (x, mean, inv_std, scale)


@functools.partial(jax.jit, static_argnums=0)
def _layer_norm_backward(epsilon: float, residuals: Arrays, g: jax.Array) -> Arrays:
    x, mean, inv_std, scale = residuals
    y, d_y = (x - mean) * inv_std, g * scale
    d_x = d_y - d_y.mean(-1, keepdims=True) - y * (d_y * y).mean(-1, keepdims=True)
    d_scale, rows = held_if_narrow((g * y).astype(g.dtype)), tuple(range(x.ndim - 1))
    return (inv_std * d_x).astype(x.dtype), wide(d_scale).sum(rows), wide(g).sum(rows)


_layer_norm.defvjp(_layer_norm_forward, _layer_norm_backward)


def attend(
    query: jax.Array, key: jax.Array, value: jax.Array, bias: jax.Array, kept: jax.Array | None
) -> jax.Array:
    """Computes softmax(query · key + bias) @ value, as [R, H, Q, d].

    Args:
        query: [R, H, Q, d]. `key` and `value` are [R, H, K, d].
        bias: [R, H, Q, K] in float32. It is hugely negative where a key is hidden.
        kept: [R, H, Q, K], or None: the weights that dropout leaves. They are not scaled up.
    """
    return maybe_custom(_attend)(query, key, value, bias, kept)


@jax.custom_vjp
def _attend(*args: jax.Array) -> jax.Array:
    return _attend_forward(*args)[0]


@jax.jit
def _attend_forward(
    query: jax.Array, key: jax.Array, value: jax.Array, bias: jax.Array, kept: jax.Array | None
) -> tuple[jax.Array, Arrays]:
    query, key, value = _barrier((query, key, value))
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
    mean = (wide(g) * read).sum(-1, keepdims=True) * inv_sum
    g = _barrier((g * inv_sum).astype(g.dtype))
    d_score = used * wide(g @ value.mT) - weights * mean
    rounded = d_score.astype(g.dtype)
    d_key, d_value = _summed_over_rows(rounded, query), _summed_over_rows(used, g)
    return rounded @ key, d_key, d_value, d_score, None


_attend.defvjp(_attend_forward, _attend_backward)
