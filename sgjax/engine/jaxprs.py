"""Digests of what a traced function computes, which ignore its names, comments and dead code."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sgjax.arrays import PyTree


class Hasher:
    """Hashes each output of a jaxpr by the operations, constants and inputs it depends on.

    Attributes:
        calls_python: Whether it has met a callback, whose code no trace shows.
    """

    def __init__(self) -> None:
        self.calls_python = False
        self._inner: dict[int, str] = {}

    def outputs(self, closed: Any, inputs: Iterable[str] | None = None) -> list[str]:
        """Returns a digest for each output. `inputs` name the arguments, by default by position."""
        jaxpr = getattr(closed, "jaxpr", closed)
        constants = getattr(closed, "consts", ())
        arguments = [*jaxpr.constvars[len(constants) :], *jaxpr.invars]
        names = inputs or map(str, range(len(arguments)))
        known = {v: f"{name} {v.aval}" for v, name in zip(arguments, names, strict=True)}
        known |= zip(jaxpr.constvars, map(of_array, constants), strict=False)

        def read(variable: Any) -> str:
            is_literal = hasattr(variable, "val")
            return f"{of_array(variable.val)} {variable.aval}" if is_literal else known[variable]

        effects = []
        for equation in jaxpr.eqns:
            name = equation.primitive.name
            if name.startswith("debug"):
                continue
            self.calls_python |= "callback" in name
            call = _joined([name, self._parameter(equation.params), *map(read, equation.invars)])
            known |= {variable: f"{call} {at}" for at, variable in enumerate(equation.outvars)}
            if any("debug" not in type(effect).__name__.lower() for effect in equation.effects):
                effects.append(call)
        return [_joined([read(variable), *effects]) for variable in jaxpr.outvars]

    def _parameter(self, value: Any) -> str:
        if hasattr(value, "eqns"):
            if id(value) not in self._inner:
                self._inner[id(value)] = _joined(self.outputs(value))
            return self._inner[id(value)]
        if isinstance(value, Mapping):
            named = sorted((str(name), item) for name, item in value.items() if name != "name")
            return self._parameter(named)
        if isinstance(value, tuple | list):
            return _joined(list(map(self._parameter, value)))
        if isinstance(value, np.ndarray | jax.Array):
            return of_array(value)
        if not isinstance(value, type) and (callable(value) or hasattr(value, "call_wrapped")):
            return ""  # A rule for derivatives. A trace of the gradient shows what it does.
        return re.sub(r"0x[0-9a-f]+", "", str(value))


def of_array(array: Any) -> str:
    if jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"


def of_tree(tree: PyTree) -> str:
    leaves = jax.tree.leaves_with_path(tree)
    return _joined([jax.tree_util.keystr(path) + of_array(leaf) for path, leaf in leaves])


def _joined(parts: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()
