"""A Linen, NNX or Equinox class as two pure functions, whose weights are nested dictionaries."""

import abc
import dataclasses
import inspect
import sys
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
from flax import traverse_util

from sgjax.models.activations import INTERMEDIATES
from sgjax.models.mixed import under_policy

_TRAINING_ARGUMENTS = {"train": True, "training": True, "deterministic": False, "inference": False}


@dataclasses.dataclass(frozen=True)
class Adapter(abc.ABC):
    """`inputs` are the source and the target. `key` is dropout's, and None outside training."""

    kind: Any
    fields: Mapping[str, Any]
    supplies: ClassVar[tuple[str, ...]]  # Arguments of the constructor that no flag sets.

    @abc.abstractmethod
    def init(self, key: jax.Array, inputs: tuple[Any, Any]) -> Any: ...

    @abc.abstractmethod
    def apply(
        self, params: Any, inputs: tuple[Any, Any], key: jax.Array | None, capture: bool
    ) -> tuple[Any, Any]:
        """The logits and, if they are to be captured, the activations by name."""

    def _accepted(self, method: Any, **offered: Any) -> dict[str, Any]:
        names = inspect.signature(method).parameters
        return {name: value for name, value in offered.items() if name in names}

    def _mode(self, training: bool) -> dict[str, Any]:
        truths = {name: value == training for name, value in _TRAINING_ARGUMENTS.items()}
        return self._accepted(self.kind.__call__, **truths)


class Linen(Adapter):
    supplies = ("parent", "name")

    def init(self, key: jax.Array, inputs: tuple[Any, Any]) -> Any:
        variables = self.kind(**self.fields, parent=None).init(key, *inputs, **self._mode(False))
        _refuse_state(variables.keys() - {"params"})
        return variables["params"]

    def apply(
        self, params: Any, inputs: tuple[Any, Any], key: jax.Array | None, capture: bool
    ) -> tuple[Any, Any]:
        module = self.kind(**self.fields, parent=None)
        given = {**self._mode(key is not None), "rngs": {} if key is None else {"dropout": key}}
        if not capture:
            return under_policy(lambda: module.apply({"params": params}, *inputs, **given)), None
        logits, state = under_policy(
            lambda: module.apply({"params": params}, *inputs, **given, capture_intermediates=True)
        )
        return logits, state[INTERMEDIATES]


class Nnx(Adapter):
    """It is built anew for each call. The compiler drops the initial weights, which go unused."""

    supplies = ("rngs",)

    def init(self, key: jax.Array, inputs: tuple[Any, Any]) -> Any:
        from flax import nnx

        module = self._built(key, key)
        _refuse_state(["batch_stats"] * len(jax.tree.leaves(nnx.state(module, nnx.BatchStat))))
        return _by_name(nnx.state(module, nnx.Param))

    def apply(
        self, params: Any, inputs: tuple[Any, Any], key: jax.Array | None, capture: bool
    ) -> tuple[Any, Any]:
        from flax import nnx

        module = self._built(_fixed_key(), _fixed_key() if key is None else key)
        nnx.update(module, _filled(nnx.state(module, nnx.Param), params))
        (module.eval if key is None else module.train)()
        streams = nnx.Rngs(_fixed_key() if key is None else jax.random.fold_in(key, 1))
        more = self._accepted(self.kind.__call__, rngs=streams)
        logits = module(*inputs, **self._mode(key is not None), **more)
        return logits, _by_name(nnx.state(module, nnx.Intermediate)) if capture else None

    def _built(self, for_weights: jax.Array, for_dropout: jax.Array) -> Any:
        from flax import nnx

        streams = nnx.Rngs(for_weights, dropout=for_dropout)
        return self.kind(**self.fields, **self._accepted(self.kind.__init__, rngs=streams))


class Equinox(Adapter):
    """Its modules usually take one example, and are then mapped over the batch."""

    supplies = ("key",)

    def init(self, key: jax.Array, inputs: tuple[Any, Any]) -> Any:
        import equinox

        return _by_name(equinox.filter(self._built(key), equinox.is_inexact_array))

    def apply(
        self, params: Any, inputs: tuple[Any, Any], key: jax.Array | None, capture: bool
    ) -> tuple[Any, Any]:
        import equinox

        weights, rest = equinox.partition(self._built(_fixed_key()), equinox.is_inexact_array)
        module = equinox.combine(_filled(weights, params), rest)
        module, mode = equinox.nn.inference_mode(module, key is None), self._mode(key is not None)
        keys = jax.random.split(
            _fixed_key() if key is None else key, len(jax.tree.leaves(inputs)[0])
        )

        def call(source: Any, target: Any, key: jax.Array) -> Any:
            return module(source, target, **mode, **self._accepted(self.kind.__call__, key=key))

        try:
            logits = jax.vmap(call)(*inputs, keys)
        except Exception as for_one_example:
            try:
                return call(*inputs, keys[0]), {}
            except Exception:
                raise for_one_example from None
        return logits if logits.ndim == 3 else call(*inputs, keys[0]), {}

    def _built(self, key: jax.Array) -> Any:
        return self.kind(**self.fields, **self._accepted(self.kind.__init__, key=key))


def adapter_of(kind: Any) -> Any:
    """The Adapter for a class, or None. Only a framework that the user has imported is asked."""
    bases = {Linen: nn, Nnx: sys.modules.get("flax.nnx"), Equinox: sys.modules.get("equinox")}
    fitting = (
        adapter
        for adapter, framework in bases.items()
        if framework and isinstance(kind, type) and issubclass(kind, framework.Module)
    )
    return next(fitting, None)


def _refuse_state(names: Any) -> None:
    if names:
        raise ValueError(f"it keeps the state {min(names)!r}, and only params are trained")


def _fixed_key() -> jax.Array:
    return jax.random.key(0, impl="threefry2x32")


def _names(tree: Any) -> list[tuple[str, ...]]:
    """Of its leaves. In NNX's state, which has keys, a variable's array is an attribute."""
    skipped = jax.tree_util.GetAttrKey if type(tree).__module__.startswith("flax.nnx") else ()
    return [
        tuple(jax.tree_util.keystr((s,), simple=True) for s in path if not isinstance(s, skipped))
        for path, _ in jax.tree.leaves_with_path(tree)
    ]


def _by_name(tree: Any) -> dict[str, Any]:
    return traverse_util.unflatten_dict(dict(zip(_names(tree), jax.tree.leaves(tree), strict=True)))


def _filled(tree: Any, params: Any) -> Any:
    flat = traverse_util.flatten_dict(params)
    return jax.tree.unflatten(jax.tree.structure(tree), [flat[name] for name in _names(tree)])
