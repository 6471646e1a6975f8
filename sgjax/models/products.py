"""Computes the linear layers of someone else's model with ours, whatever its framework."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive

from sgjax.kernels import dispatch
from sgjax.kernels.dense import linear
from sgjax.precision import activation_type, matmul_type

T = TypeVar("T")


def with_our_matmuls(apply: Callable[[], T]) -> T:
    """Calls `apply`. On a CPU its trace is run again, with `linear` for each product that is one.

    Products inside a loop, a condition or a custom derivative stay as they are.
    """
    if not dispatch.use_native_kernel() and matmul_type() == activation_type():
        return apply()
    traced, results = jax.make_jaxpr(apply, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(results), _run(jaxpr=traced))


class _Function(Primitive):
    """Stands in an equation for its primitive, so that JAX's own evaluation calls a function."""

    def __init__(self, original: Primitive, function: Callable[..., Any]) -> None:
        super().__init__(original.name)
        self.multiple_results = original.multiple_results
        self._function = function

    def bind(self, *arguments: Any, **parameters: Any) -> Any:
        return self._function(*arguments, **parameters)


def _run(*arguments: jax.Array, jaxpr: Any, **_: Any) -> list[jax.Array]:
    """Takes a closed jaxpr under the name that a `jit` equation gives it."""
    equations = []
    for equation in jaxpr.eqns:
        if equation.primitive.name == "jit":
            equation = equation.replace(primitive=_Function(equation.primitive, _run))
        elif equation.primitive.name == "dot_general" and _is_linear_layer(equation):
            equation = equation.replace(primitive=_Function(equation.primitive, _product))
        equations.append(equation)
    return jax.core.eval_jaxpr(jaxpr.jaxpr.replace(eqns=equations), jaxpr.consts, *arguments)


def _is_linear_layer(equation: Any) -> bool:
    (contracted, _), (batched, _) = equation.params["dimension_numbers"]
    arrays = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    asks_for_more = matmul_type() != jnp.float32 and any(
        part != jax.lax.Precision.DEFAULT for part in jax.tree.leaves(equation.params["precision"])
    )
    are_float32 = all(array.dtype == jnp.float32 and array.size > 1 for array in arrays)
    return are_float32 and len(contracted) > 0 and not batched and not asks_for_more


def _product(a: jax.Array, b: jax.Array, dimension_numbers: Any, **_: Any) -> jax.Array:
    """A `dot_general` without batch axes. The weights are b, unless a has fewer axes."""
    (of_a, of_b), _batched = dimension_numbers
    if a.ndim < b.ndim and a.ndim - len(of_a) == 1:
        return jnp.moveaxis(_applied(b, of_b, a, of_a), -1, 0)  # Equinox puts them first.
    return _applied(a, of_a, b, of_b)


def _applied(
    x: jax.Array, of_x: tuple[int, ...], kernel: jax.Array, of_kernel: tuple[int, ...]
) -> jax.Array:
    """Contracts those axes. The result has the other axes of x, and then the kernel's."""
    count = len(of_x)
    x = jnp.moveaxis(x, of_x, range(-count, 0))
    kernel = jnp.moveaxis(kernel, of_kernel, range(count))
    depth = math.prod(kernel.shape[:count])
    y = linear(x.reshape(-1, depth), kernel.reshape(depth, -1))
    return y.reshape(*x.shape[:-count], *kernel.shape[count:])
