"""Puts the layers of someone else's Flax module under the precision policy."""

import functools
from collections.abc import Callable
from typing import TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.precision import activation_type, to_float32

T = TypeVar("T")


def under_policy(apply: Callable[[], T]) -> T:
    """Calls `apply` with the policy's `dtype` in each of Flax's own layers that names none.

    Flax then keeps parameters and the sums of norms in float32.
    """
    if activation_type() == jnp.float32:
        return apply()
    try:
        with nn.intercept_methods(_in_policy):
            return apply()
    except Exception:  # Its code, such as a loop, needs float32 back. Other faults show again.
        pass
    with nn.intercept_methods(functools.partial(_in_policy, widened=True)):
        return apply()


def _in_policy(
    method: Callable[..., PyTree],
    arguments: tuple,
    named: dict,
    context: nn.module.InterceptorContext,
    widened: bool = False,
) -> PyTree:
    layer = context.module
    if not type(layer).__module__.startswith("flax.") or not hasattr(layer, "dtype"):
        return method(*arguments, **named)
    if layer.dtype is None:  # This is the copy that Flax has bound for the present call.
        object.__setattr__(layer, "dtype", activation_type())
    if isinstance(layer, nn.MultiHeadDotProductAttention):
        object.__setattr__(layer, "force_fp32_for_softmax", True)
    result = method(*arguments, **named)
    return jax.tree.map(_widened, result) if widened else result


def _widened(leaf: PyTree) -> PyTree:
    return to_float32(leaf) if getattr(leaf, "dtype", None) == activation_type() else leaf
