"""Runs a model while users' functions edit its intermediates.

The functions are not traced. Each gets a NumPy array, and the model then runs again with what it
returned as an argument. So one program serves every function, and every run of one shape.
"""

import collections
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import PyTree
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.models import activations
from sgjax.models.activations import Replacement

Edits = Mapping[str, Callable[[np.ndarray], Any]]
Outputs = tuple[np.ndarray, dict[str, np.ndarray]]  # Logits, and the intermediates by name.


class Call(NamedTuple):
    """`function(static, *arguments)` returns logits, and what `activations.captured` found."""

    function: Callable[..., tuple[PyTree, PyTree]]
    static: Hashable
    arguments: tuple

    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return _run.eval_shape(*self, {})[1]


class _Editable(np.ndarray):
    """It takes JAX's way to change an array as well as NumPy's."""

    @property
    def at(self) -> Any:
        return jnp.asarray(self).at


def outputs(
    call: Call, edit: Edits | None = None, rows: Mapping[str, int] | None = None
) -> Outputs:
    """Applies the edits in the model's order, so that each sees what the earlier ones did.

    Args:
        rows: For the intermediates that end in rows of padding, how many come before those.
    """
    rows = rows or {}
    with activations.eager_if_intercepted():
        logits, layers, _ = jax.device_get(_run(*call, {}))
        replacements = _unused_replacements(edit or {}, layers)
        for name in _in_order(call, replacements):
            assert edit is not None
            whole = np.array(layers[name])
            own = whole[: rows[name]] if name in rows else whole
            own[...] = _edited(name, edit[name], own)
            if np.array_equal(whole, layers[name]):  # Another program might round otherwise.
                continue
            replacements[name] = Replacement(name, True, whole)
            logits, layers, _ = jax.device_get(_run(*call, replacements))
    if rows:
        layers = {name: x[: rows[name]] if name in rows else x for name, x in layers.items()}
    return logits, layers


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(
    function: Callable[..., tuple[PyTree, PyTree]],
    static: Hashable,
    arguments: tuple,
    replacements: Mapping[str, Replacement],
) -> tuple[PyTree, PyTree, Mapping[str, None]]:
    """Also returns the names that were replaced, as keys: `jit` keeps an OrderedDict's order."""
    with activations.replacing(replacements) as met:
        logits, layers = function(static, *arguments)
    return logits, layers, collections.OrderedDict.fromkeys(met)


def _unused_replacements(edit: Edits, layers: Mapping[str, np.ndarray]) -> dict[str, Replacement]:
    if not isinstance(edit, Mapping) or not all(map(callable, edit.values())):
        raise UsageError(
            "edit takes a function for each name, as in edit={name: lambda x: 0 * x}. To put an "
            "array there, give lambda x: array."
        )
    for name in (name for name in edit if name not in layers):
        hint = did_you_mean(str(name), layers) or " `intermediates=True` lists them."
        raise UsageError(f"{shown(str(name))} is no intermediate of this model.{hint}")
    return {name: Replacement(name, False, layers[name]) for name in edit}


def _in_order(call: Call, replacements: Mapping[str, Replacement]) -> list[str]:
    if not replacements:
        return []
    met = list(_run.eval_shape(*call, replacements)[2])
    for name in (name for name in replacements if name not in met):
        raise UsageError(
            f"{name} can be read, but not edited: the model only reports it. Edit the output of a "
            "Linen layer outside any scan."
        )
    return met


def _edited(name: str, function: Callable[[np.ndarray], Any], original: np.ndarray) -> np.ndarray:
    """A function that returns nothing has changed its argument in place."""
    given = original.copy().view(_Editable)
    returned = function(given)
    result = np.asarray(given if returned is None else returned)
    if result.shape not in (original.shape, ()):
        raise UsageError(
            f"The edit of {name} returns the shape {result.shape}. Return {original.shape}, as it "
            "was given."
        )
    return result
