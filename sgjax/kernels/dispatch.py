"""Chooses how an operation is traced, and calls its native kernel.

Custom VJPs and native code are faster, but rule out forward mode and second derivatives. So the
trainer asks for them around a task that needs neither, and any other code gets plain JAX.
"""

import contextlib
import contextvars
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.typing import DTypeLike

from sgjax.arrays import Array
from sgjax.errors import UsageError
from sgjax.kernels import processor
from sgjax.precision import matmul_type

T = TypeVar("T")
Shape = tuple[int, ...]
Given = Sequence[Array | None]

TARGET = "sgjax"
NOTHING: Shape = (0,)  # The shape in which None reaches a kernel.
# Matmuls that are left to XLA: its blocking wins on large weights, and its threads on idle cores.
_MOST_WEIGHTS, _MOST_WORK_BESIDE_IDLE_CORES = 2**22, 2**26
_MOST_WEIGHTS_BESIDE_AMX = 2**16
# JAX has no class for either error.
_NO_SUCH_DERIVATIVE = re.compile(f"to a custom_vjp function|`{TARGET}` cannot be differentiated")

_optimized = contextvars.ContextVar("optimized", default=False)
_native = contextvars.ContextVar("native", default=False)
_threaded = contextvars.ContextVar("threaded", default=False)


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def optimized(enabled: bool = True) -> Iterator[None]:
    """For code that is differentiated at most once, in reverse mode."""
    with _setting(_optimized, enabled):
        try:
            yield
        except (TypeError, ValueError) as error:
            if not (enabled and _NO_SUCH_DERIVATIVE.search(str(error))):
                raise
            raise UsageError(
                "This task takes a second derivative, or a forward-mode one, of a layer with a "
                "gradient rule of its own. Set `needs_higher_derivatives = True` on its class."
            ) from error


@contextlib.contextmanager
def native(enabled: bool = True, threaded: bool = False) -> Iterator[None]:
    """For a program that will run on a CPU, once `build.load` has succeeded."""
    with _setting(_native, enabled), _setting(_threaded, threaded):
        yield


def is_native() -> bool:
    return _native.get()


def use_native_kernel(*arrays: Array) -> bool:
    """Whether a model's operation on these activations goes to its native kernel."""
    suitable = all(x.dtype == jnp.float32 and x.size > 0 for x in arrays)
    return _native.get() and _optimized.get() and suitable


def use_native_matmul(x: Array, *kernels: Array) -> bool:
    weights = max(kernel.size for kernel in kernels)
    shared_out = (
        _threaded.get() and math.prod(x.shape[:-1]) * weights > _MOST_WORK_BESIDE_IDLE_CORES
    )
    most = _MOST_WEIGHTS_BESIDE_AMX if rounds() and processor.has_matrix_unit() else _MOST_WEIGHTS
    return use_native_kernel(x, *kernels) and weights <= most and not shared_out


def rounds() -> float:
    """The first option of a kernel that multiplies weights."""
    return matmul_type() == jnp.bfloat16


def maybe_custom(custom_vjp: jax.custom_vjp[jax.Array]) -> Callable[..., jax.Array]:
    """Returns a `jax.custom_vjp` function, without its rule unless the code is `optimized`."""
    return custom_vjp if _optimized.get() else custom_vjp.fun


def cast(array: Array | None, dtype: DTypeLike) -> jax.Array | None:
    """Gives an optional argument the type that its kernel requires."""
    return None if array is None else jnp.asarray(array, dtype)


def call(
    kernel: str,
    arguments: Given,
    results: Sequence[Shape],
    options: Sequence[float] = (),
    aliases: dict[int, int] | None = None,
) -> Sequence[jax.Array]:
    """Calls a kernel, whose results are float32. Under vmap it takes the rows in turn.

    The kernel checks the type, shape and number of its arrays, and XLA raises if one is wrong.
    """
    function = jax.ffi.ffi_call(
        TARGET,
        [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in results],
        vmap_method="sequential",
        input_output_aliases=aliases,
    )
    padded = np.array([*options, 0.0])  # So that it is float64, and never empty.
    return function(*map(_array, arguments), kernel=kernel, options=padded)


def with_gradient(
    kernel: str,
    inputs: Given,
    constants: Given,
    outputs: Sequence[Shape],
    saved: Sequence[Shape] = (),
    options: Sequence[float] = (),
    sparse: bool = False,
    rereads_outputs: bool = False,
) -> Sequence[jax.Array]:
    """Calls a kernel whose gradient by each of its `inputs` comes from `<kernel>_backward`.

    Args:
        inputs: They are cast to float32.
        saved: What it keeps for that, after its outputs. Without a gradient it keeps nothing.
        sparse: Whether the backward kernel can skip unused outputs, and a constant first input.
        rereads_outputs: Whether the backward kernel takes the outputs, before what was saved.
    """

    def run(inputs: Given, constants: Given, kept: Sequence[Shape]) -> tuple[list, list]:
        results = list(call(kernel, [*inputs, *constants], [*outputs, *kept], options))
        return results[: len(outputs)], results[len(outputs) :]

    def forward(
        primals: Sequence[CustomVJPPrimal], fixed: Sequence[CustomVJPPrimal]
    ) -> tuple[list, tuple]:
        inputs = [x.value for x in primals]
        constants = [x.value for x in fixed]
        results, kept = run(inputs, constants, saved)
        kept = [*results, *kept] if rereads_outputs else kept
        # A list of None passes through JAX as a constant, where a bool would be traced.
        skipped = [None] if sparse and not primals[0].perturbed else []
        return results, (inputs, constants, kept, skipped)

    def backward(residuals: tuple, cotangents: Sequence) -> tuple[list, None]:
        inputs, constants, kept, skipped = residuals
        cotangents = [
            (None if sparse else jnp.zeros(g.shape)) if isinstance(g, SymbolicZero) else g
            for g in cotangents
        ]
        shapes = [x.shape for x in inputs]
        if skipped:
            shapes[0] = NOTHING
        arguments = [*inputs, *constants, *kept, *cotangents]
        gradients: list = list(call(f"{kernel}_backward", arguments, shapes, options))
        if skipped:
            gradients[0] = None
        return gradients, None

    function = jax.custom_vjp(lambda x, constants: run(x, constants, [NOTHING] * len(saved))[0])
    function.defvjp(forward, backward, symbolic_zeros=True)
    floats = [_array(cast(x, jnp.float32)) for x in inputs]
    return function(floats, [_array(x) for x in constants])


def _array(value: Array | None) -> Array:
    return np.zeros(NOTHING, np.float32) if value is None else value
