"""Layer norm and RMS norm."""

import functools
import math

import jax
import jax.numpy as jnp

from sgjax.kernels import dispatch
from sgjax.kernels.dense import Arrays
from sgjax.precision import force_rounding, to_compute_dtype, to_float32


def rms_norm(x: jax.Array, scale: jax.Array, epsilon: float) -> jax.Array:
    if dispatch.use_native_kernel(x):
        return _native(x, scale, None, epsilon)
    x = to_float32(x)
    return to_compute_dtype(x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + epsilon) * scale)


def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> jax.Array:
    norm = _native if dispatch.use_native_kernel(x) else dispatch.maybe_custom(_layer_norm)
    return norm(x, scale, bias, epsilon)


def _native(x: jax.Array, scale: jax.Array, bias: jax.Array | None, epsilon: float) -> jax.Array:
    saved = [(2, math.prod(x.shape[:-1]))]
    return dispatch.with_gradient("norm", [x, scale, bias], [], [x.shape], saved, [epsilon])[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> jax.Array:
    return _layer_norm_forward(x, scale, bias, epsilon)[0]


@functools.partial(jax.jit, static_argnums=3)
def _layer_norm_forward(
    x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> tuple[jax.Array, Arrays]:
    mean = to_float32(x).mean(-1, keepdims=True)
    inv_std = jax.lax.rsqrt(jnp.square(x - mean).mean(-1, keepdims=True) + epsilon)
    return ((x - mean) * inv_std * scale + bias).astype(x.dtype), (x, mean, inv_std, scale)


@functools.partial(jax.jit, static_argnums=0)
def _layer_norm_backward(epsilon: float, residuals: Arrays, g: jax.Array) -> Arrays:
    x, mean, inv_std, scale = residuals
    y = (x - mean) * inv_std
    d_y = g * scale
    d_x = d_y - d_y.mean(-1, keepdims=True) - y * (d_y * y).mean(-1, keepdims=True)
    d_scale = force_rounding((g * y).astype(g.dtype))
    rows = tuple(range(x.ndim - 1))
    return (inv_std * d_x).astype(x.dtype), to_float32(d_scale).sum(rows), to_float32(g).sum(rows)


_layer_norm.defvjp(_layer_norm_forward, _layer_norm_backward)
