"""Linear layers, the feed-forward layer and the gated convolution.

Autodiff multiplies transposed matrices, which XLA does slowly on a CPU, and keeps float32 copies of
activations, which a GPU then spends its time moving. Hence the custom VJPs, here and in the other
modules. Their inner `jit`s let layers of one shape share a trace.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.kernels import dispatch
from sgjax.kernels.dropout import Mask, dropout, kernel_arguments
from sgjax.kernels.gather import rows_at
from sgjax.precision import force_rounding, matmul_type, to_compute_dtype, to_float32

Weights = tuple[jax.Array, jax.Array | None]  # A kernel [inputs, outputs] and a bias [outputs].
Arrays = tuple[jax.Array, ...]
Cotangents = tuple[jax.Array | None, ...]
barrier = jax.lax.optimization_barrier  # XLA must hold such an array in its own shape and type.
_MOST_ONE_HOT_ROWS = 128
_GROUP = 64  # The values that the native kernel activates at once, at most.
SPREAD = 16  # Added to a saved row, since rows at a stride of 2ⁿ would share lines of the cache.


def rounded(x: jax.Array) -> jax.Array:
    """An activation or a weight, as it enters a linear layer's matmul."""
    return x if x.dtype == matmul_type() else force_rounding(x.astype(matmul_type()))


@functools.partial(jax.jit, static_argnums=2)
def summed_over_rows(a: jax.Array, b: jax.Array, dtype: np.dtype) -> jax.Array:
    """Returns [..., A, B] from a [..., N, A] and b [..., N, B]."""
    product = functools.partial(jnp.matmul, preferred_element_type=dtype)

    def by_transposing(a: jax.Array, b: jax.Array) -> jax.Array:
        if a.shape[-1] <= b.shape[-1]:
            return product(barrier(a.mT), b)
        return barrier(product(barrier(b.mT), a)).mT

    direct = functools.partial(jnp.einsum, "...na,...nb->...ab", preferred_element_type=dtype)
    return jax.lax.platform_dependent(a, b, cpu=by_transposing, default=direct)


def linear(x: jax.Array, kernel: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    """Computes x [..., inputs] @ kernel [inputs, outputs] + bias [outputs]."""
    return linears(x, [(kernel, bias)])[0]


def linears(x: jax.Array, layers: Sequence[Weights]) -> list[jax.Array]:
    """Applies several layers to x at once. They all have a bias, or none has."""
    rows = to_compute_dtype(x).reshape(-1, x.shape[-1])
    kernels, biases = zip(*layers, strict=True)
    widths = [kernel.shape[1] for kernel in kernels]
    if dispatch.use_native_matmul(rows, *kernels):
        inputs = [rows, *(array for layer in layers for array in layer)]
        shapes = [(len(rows), width) for width in widths]
        outputs = dispatch.with_gradient(
            "linear", inputs, [], shapes, (), [dispatch.rounds(), len(layers)], sparse=True
        )
    elif len(layers) > 1 and len(rows) < x.shape[-1]:  # Joining them would be most of the work.
        outputs = [linear(rows, *layer) for layer in layers]
    else:
        kernel = force_rounding(to_compute_dtype(jnp.concatenate(kernels, 1)))
        bias = None if biases[0] is None else to_compute_dtype(jnp.concatenate(biases))
        joined = dispatch.maybe_custom(_linear)(rows, kernel, bias)
        outputs = jnp.split(joined, np.cumsum(widths[:-1]), -1) if len(layers) > 1 else [joined]
    return [y.reshape(*x.shape[:-1], width) for y, width in zip(outputs, widths, strict=True)]


@jax.custom_vjp
def _linear(x: jax.Array, kernel: jax.Array, bias: jax.Array | None) -> jax.Array:
    y = jnp.matmul(rounded(x), rounded(kernel), preferred_element_type=x.dtype)
    return y if bias is None else (to_float32(y) + to_float32(bias)).astype(x.dtype)


def _linear_backward(residuals: Arrays, g: jax.Array) -> Cotangents:
    x, kernel, bias = residuals
    g = force_rounding(g)
    d_bias = None if bias is None else to_float32(g).sum(0).astype(bias.dtype)
    g = rounded(g)
    d_x = jnp.einsum("no,io->ni", g, rounded(kernel), preferred_element_type=x.dtype)
    return d_x, summed_over_rows(rounded(x), g, kernel.dtype), d_bias


_linear.defvjp(lambda *args: (_linear.fun(*args), args), _linear_backward)


def look_up(table: jax.Array, ids: jax.Array) -> jax.Array:
    """Returns the embeddings [..., D] of ids [...]."""
    if len(table) > _MOST_ONE_HOT_ROWS or dispatch.is_native():
        return to_compute_dtype(rows_at(table, ids))
    # Indexing has a scatter-add for a gradient, which costs more than a small matmul.
    return linear(jax.nn.one_hot(ids, len(table)), table)


def gelu(x: jax.Array) -> jax.Array:
    """Computes the exact GELU. jax.nn.gelu uses erfc, which is much slower on a CPU."""
    return 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5)))


# In the native kernel's order. The first acts on `value`, and the others are gates.
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu": gelu,
    "silu": jax.nn.silu,
}


def feed_forward(
    x: jax.Array,
    value: Weights,
    gate: Weights | None,
    output: Weights,
    activation: str,
    mask: Mask | None = None,
    segments: jax.Array | None = None,
) -> jax.Array:
    """Computes output(dropout(value(x) × activation(gate(x)))), or with a ReLU in the gate's place.

    x is [N, D]. Where `segments` [N] is 0, a row is padding, and its result must not be used.
    """
    if dispatch.use_native_matmul(x, value[0], output[0]):
        inner = value[0].shape[1]
        dropout_inputs, stream = kernel_arguments(mask)
        gate_or_empty = gate or (np.zeros((x.shape[1], 0), np.float32), None)
        inputs = [x, *value, *gate_or_empty, *output]
        saved = [(len(x), (3 if gate else 2) * (inner + -inner % _GROUP) + SPREAD)]
        options = [dispatch.rounds(), stream, list(ACTIVATIONS).index(activation)]
        constants = [dispatch.cast(segments, jnp.int32), *dropout_inputs]
        return dispatch.with_gradient("feed_forward", inputs, constants, [x.shape], saved, options)[
            0
        ]
    hidden = activated(activation, linear(x, *value), linear(x, *gate) if gate else None)
    return linear(dropout(hidden, mask), *output)


def activated(activation: str, value: jax.Array, gate: jax.Array | None = None) -> jax.Array:
    """The hidden units of a feed-forward layer."""
    activate = ACTIVATIONS[activation]
    return activate(value) if gate is None else value * activate(gate)


def gated_convolution(x: jax.Array, taps: Weights, segments: jax.Array, before: int) -> jax.Array:
    """Convolves x [R, C, D] within each example, and applies a gated linear unit.

    The kernel is [size × D, outputs], and reads from `before` columns back. Where `segments` [R, C]
    is 0, a column is padding, and its result must not be used.
    """
    rows, columns, width = x.shape
    outputs = taps[0].shape[1]
    if dispatch.use_native_matmul(x, taps[0]):
        return dispatch.with_gradient(
            "gated_convolution",
            inputs=[x, *taps],
            constants=[dispatch.cast(segments, jnp.int32)],
            outputs=[(rows, columns, outputs // 2)],
            saved=[(rows * columns, outputs)],
            options=[dispatch.rounds(), before],
        )[0]
    size = len(taps[0]) // width
    margins = ((0, 0), (before, size - 1 - before))
    x = jnp.pad(x, (*margins, (0, 0)))
    padded = jnp.pad(segments, margins)
    spans = (slice(tap, tap + columns) for tap in range(size))
    window = [jnp.where((padded[:, at] == segments)[..., None], x[:, at], 0) for at in spans]
    return jax.nn.glu(linear(jnp.concatenate(window, -1), *taps))
