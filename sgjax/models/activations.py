"""A module's intermediates by their paths, read or replaced, and users' interceptors of its layers.

Flax keeps intermediates in a collection, whose tree follows the modules. Replacements lie in a
second collection with the same tree, so whatever passes one on can pass on the other.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from flax.linen.module import _global_interceptor_stack as _interceptors  # It has no public name.

from sgjax.arrays import PyTree

INTERMEDIATES, REPLACEMENTS = "intermediates", "replacements"
Captured = tuple[jax.Array, dict[str, jax.Array]]  # Logits, and each layer's output by name.

_CALL = "__call__"  # Under this name Flax keeps a tuple of what each call of a module returned.


class Replacement(struct.PyTreeNode):
    """`is_used` is traced, so that one program serves while several are filled in, one by one."""

    name: str = struct.field(pytree_node=False)
    is_used: Any
    value: Any

    def of(self, original: jax.Array) -> jax.Array:
        _asked.get().met.append(self.name)
        return jnp.where(self.is_used, self.value.reshape(original.shape), original)


class _Asked(NamedTuple):
    replacements: Mapping[str, Replacement]
    met: list[str]


_asked: contextvars.ContextVar[_Asked] = contextvars.ContextVar("asked")


@contextlib.contextmanager
def replacing(replacements: Mapping[str, Replacement]) -> Iterator[list[str]]:
    """Makes `captured` use these. The list gets the names that it meets, in the model's order."""
    token = _asked.set(_Asked(replacements, []))
    try:
        yield _asked.get().met
    finally:
        _asked.reset(token)


def captured(
    module: nn.Module, params: PyTree, *inputs: PyTree, method: str | None = None
) -> tuple[PyTree, dict[str, jax.Array]]:
    """Applies the module, and also returns each layer's output, by names like "decoder/layer_0"."""

    def apply(**collections: PyTree) -> tuple[PyTree, PyTree]:
        variables = {"params": params, **collections}
        result, state = module.apply(variables, *inputs, method=method, capture_intermediates=True)
        return result, state[INTERMEDIATES]

    if (asked := _asked.get(None)) and asked.replacements:
        _, shapes = jax.eval_shape(apply)
        tree = jax.tree.map_with_path(lambda path, _: asked.replacements.get(_name(path)), shapes)
        with nn.intercept_methods(_replacing_outputs):
            result, intermediates = apply(**{REPLACEMENTS: tree})
    else:
        result, intermediates = apply()
    named = ((_name(path), array) for path, array in jax.tree.leaves_with_path(intermediates))
    return result, {n: a for n, a in named if n and jnp.issubdtype(a.dtype, jnp.floating)}


def _name(path: tuple) -> str:
    steps = jax.tree_util.keystr(path, simple=True, separator="/")
    return f"/{steps}/".replace(f"/{_CALL}/0/", "/").replace(f"/{_CALL}/", "/").strip("/")


def is_capturing(module: nn.Module) -> bool:
    """Whether it must compute step by step what a fused operation would not show."""
    return module.is_mutable_collection(INTERMEDIATES) and not module.is_initializing()


def intermediate(module: nn.Module, name: str, value: jax.Array) -> jax.Array:
    """Lets a value inside a module be read and replaced. The module goes on with the result."""
    if not is_capturing(module):
        return value
    replacement: Replacement | None = module.get_variable(REPLACEMENTS, name)
    if replacement:
        value = replacement.of(value)
    module.put_variable(INTERMEDIATES, name, value)
    return value


def as_output(module: nn.Module, value: jax.Array) -> jax.Array:
    """As `intermediate`, under the module's own name, as if a call of it had returned the value."""
    value = _replaced_output(module, value)
    module.sow(INTERMEDIATES, _CALL, value)
    return value


def replacements_under(module: nn.Module, name: str) -> dict[str, PyTree]:
    """The variables for a part that is applied by itself, and keeps its intermediates as `name`."""
    own: PyTree = module.get_variable(REPLACEMENTS, name)
    return {REPLACEMENTS: own} if own else {}


def _replacing_outputs(
    method: Callable[..., PyTree],
    arguments: tuple,
    named: dict,
    context: nn.module.InterceptorContext,
) -> PyTree:
    output = method(*arguments, **named)
    return _replaced_output(context.module, output) if context.method_name == _CALL else output


def _replaced_output(module: nn.Module, output: PyTree) -> PyTree:
    if module.scope is None or not module.has_variable(REPLACEMENTS, _CALL):
        return output
    earlier_calls = len(module.get_variable(INTERMEDIATES, _CALL, ()))
    by_call: PyTree = module.get_variable(REPLACEMENTS, _CALL)
    own = by_call[earlier_calls]
    return jax.tree.map(lambda leaf, given: leaf if given is None else given.of(leaf), output, own)


def is_intercepted() -> bool:
    return len(_interceptors) > 0


def is_watched(module: nn.Module) -> bool:
    """Whether a user may read or edit what its layers return, which must then all be computed."""
    return is_capturing(module) or is_intercepted()


def eager_if_intercepted() -> contextlib.AbstractContextManager:
    """Turns `jit` off inside `nn.intercept_methods`.

    An interceptor acts while a function is traced. It would miss a program that is already
    compiled, and stay in one that is compiled now. Without `jit`, NumPy arguments stay NumPy.
    """
    return jax.disable_jit() if is_intercepted() else contextlib.nullcontext()


@contextlib.contextmanager
def without_interceptors() -> Iterator[None]:
    """For a result that is kept beyond the call that first needs it."""
    suspended = [_interceptors.pop() for _ in range(len(_interceptors))]
    try:
        yield
    finally:
        for interceptor in reversed(suspended):
            _interceptors.push(interceptor)


def by_token(activations: dict[str, jax.Array], rows: int, columns: int) -> dict[str, jax.Array]:
    """Reshapes a Transformer's activations [R × C, D] to [R, C, D]."""
    return {
        name: array.reshape(rows, columns, -1) if array.shape[:-1] == (rows * columns,) else array
        for name, array in activations.items()
    }
