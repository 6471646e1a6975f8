"""A Linen, NNX or Equinox class as two pure functions, whose arrays are nested dictionaries."""

import abc
import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util

from sgjax.arrays import CONSTRUCTOR_SEED, PyTree
from sgjax.data.examples import Tokens
from sgjax.models.activations import INTERMEDIATES
from sgjax.models.mixed import under_policy
from sgjax.prng import cheap_key, reached_outputs

Name: TypeAlias = tuple[str, ...]

_TRAINING_ARGUMENTS = {"train": True, "training": True, "deterministic": False, "inference": False}


POSITION_ARGUMENTS = ("positions", "source_positions", "target_positions")


class Inputs(NamedTuple):
    sides: tuple[jax.Array | Tokens, ...]  # Source and target, or both as one.
    positions: Mapping[str, jax.Array]  # The ids that the module asks for, by argument.
    replacements: Mapping[str, PyTree]  # The collection that edits a Linen module, if any does.


class Variables(NamedTuple):
    params: PyTree
    state: PyTree  # Arrays that are not trained, but follow the seed or change in a step.


class Applied(NamedTuple):
    logits: jax.Array
    state: PyTree  # As the call left it.
    activations: PyTree  # By name, if they were to be captured.


@dataclasses.dataclass(frozen=True)
class Adapter(abc.ABC):
    """The `key` of `apply` seeds a training step, and is None outside training."""

    kind: Any
    fields: Mapping[str, Any]
    supplies: ClassVar[tuple[str, ...]]  # Arguments of the constructor that no flag sets.

    @abc.abstractmethod
    def init(self, key: jax.Array, inputs: Inputs) -> Variables: ...

    @abc.abstractmethod
    def apply(
        self, variables: Variables, inputs: Inputs, key: jax.Array | None, capture: bool
    ) -> Applied: ...

    def _mode(self, training: bool) -> dict[str, Any]:
        flags = {name: value == training for name, value in _TRAINING_ARGUMENTS.items()}
        return _accepted(self.kind.__call__, **flags)


class Linen(Adapter):
    supplies = ("parent", "name")

    def init(self, key: jax.Array, inputs: Inputs) -> Variables:
        module = self.kind(**self.fields, parent=None)
        state = dict(module.init(key, *inputs.sides, **inputs.positions, **self._mode(False)))
        return Variables(state.pop("params"), state)

    def apply(
        self, variables: Variables, inputs: Inputs, key: jax.Array | None, capture: bool
    ) -> Applied:
        # Flax serves a stream of any other name from "params".
        rngs = {} if key is None else {"dropout": key, "params": jax.random.fold_in(key, 1)}
        logits, updated = under_policy(
            lambda: self.kind(**self.fields, parent=None).apply(
                {"params": variables.params, **variables.state, **inputs.replacements},
                *inputs.sides,
                **inputs.positions,
                **self._mode(key is not None),
                rngs=rngs,
                mutable=list(variables.state),
                capture_intermediates=capture,
            )
        )
        state = {name: updated[name] for name in variables.state}
        return Applied(logits, state, updated.get(INTERMEDIATES))


class Rebuilt(Adapter):
    """Its module is built anew for each call, and then given the run's arrays.

    The compiler drops the initial weights, which go unused. But the framework does not list an
    array in a plain attribute or a closure. If the constructor draws one, the run keeps its seed.
    """

    @abc.abstractmethod
    def _initial(self, key: jax.Array, inputs: Inputs) -> Variables: ...

    @abc.abstractmethod
    def _apply(
        self,
        constructor_key: jax.Array,
        variables: Variables,
        inputs: Inputs,
        key: jax.Array | None,
        capture: bool,
    ) -> Applied: ...

    def init(self, key: jax.Array, inputs: Inputs) -> Variables:
        variables = self._initial(key, inputs)
        if not self._reads_constructor_key(variables, inputs):
            return variables
        seed = jax.random.bits(key, (2,), jnp.uint32)
        params, state = self._initial(_key_from(seed), inputs)
        return Variables(params, {**state, CONSTRUCTOR_SEED: seed})

    def apply(
        self, variables: Variables, inputs: Inputs, key: jax.Array | None, capture: bool
    ) -> Applied:
        state = dict(variables.state)
        if (seed := state.pop(CONSTRUCTOR_SEED, None)) is None:
            return self._apply(_fixed_key(), variables, inputs, key, capture)
        listed = Variables(variables.params, state)
        applied = self._apply(_key_from(seed), listed, inputs, key, capture)
        return applied._replace(state={**applied.state, CONSTRUCTOR_SEED: seed})

    def _reads_constructor_key(self, variables: Variables, inputs: Inputs) -> bool:
        """Whether the logits, in or outside training, depend on more than the listed arrays."""

        def logits(constructor_key: jax.Array) -> list[jax.Array]:
            return [
                self._apply(constructor_key, variables, _small_batch(inputs), key, False).logits
                for key in (None, _fixed_key())
            ]

        return any(reached_outputs(jax.make_jaxpr(logits)(_fixed_key()), [True]))


class Nnx(Rebuilt):
    """The stream "dropout" is seeded for each step. Any other is state, and counts on as in NNX."""

    supplies = ("rngs",)

    def _initial(self, key: jax.Array, inputs: Inputs) -> Variables:
        from flax import nnx

        module = self._built(key, key)
        params = _by_name(nnx.state(module, nnx.Param))
        buffers = self._buffers(module)
        if not (arrays := _flat(buffers)):
            return Variables(params, {})
        kept = _seeded(lambda key: self._buffers(self._built(key, key)), key)
        kept |= self._updated(key, inputs)
        return Variables(params, _by_name(buffers, kept & arrays.keys()))

    def _apply(
        self,
        constructor_key: jax.Array,
        variables: Variables,
        inputs: Inputs,
        key: jax.Array | None,
        capture: bool,
    ) -> Applied:
        from flax import nnx

        module = self._built(constructor_key, _fixed_key() if key is None else key)
        nnx.update(module, _filled(nnx.state(module, nnx.Param), variables.params))
        if kept := set(traverse_util.flatten_dict(variables.state)):
            nnx.update(module, _filled(self._buffers(module), variables.state, only=kept))
        logits = self._call(module, inputs, key)
        activations = _by_name(nnx.state(module, nnx.Intermediate)) if capture else None
        return Applied(logits, _by_name(self._buffers(module), kept) if kept else {}, activations)

    def _call(self, module: Any, inputs: Inputs, key: jax.Array | None) -> jax.Array:
        from flax import nnx

        (module.eval if key is None else module.train)()
        streams = nnx.Rngs(_fixed_key() if key is None else jax.random.fold_in(key, 1))
        more = _accepted(self.kind.__call__, rngs=streams)
        return module(*inputs.sides, **inputs.positions, **self._mode(key is not None), **more)

    def _updated(self, key: jax.Array, inputs: Inputs) -> set[Name]:
        """The buffers to which a training step assigns."""
        updated: set[Name] = set()

        def step(key: jax.Array, inputs: Inputs) -> None:
            module = self._built(key, key)
            before = _flat(self._buffers(module))
            self._call(module, inputs, key)
            after = _flat(self._buffers(module))
            updated.update(name for name in before if after.get(name) is not before[name])

        jax.eval_shape(step, key, _small_batch(inputs))
        return updated

    def _buffers(self, module: Any) -> PyTree:
        from flax import nnx

        dropout = nnx.All(nnx.RngState, nnx.WithTag("dropout"))
        return nnx.state(module, nnx.Not(nnx.Any(nnx.Param, nnx.Intermediate, dropout)))

    def _built(self, for_weights: jax.Array, for_dropout: jax.Array) -> Any:
        from flax import nnx

        streams = nnx.Rngs(for_weights, dropout=for_dropout)
        return self.kind(**self.fields, **_accepted(self.kind.__init__, rngs=streams))


class Equinox(Rebuilt):
    """Its modules usually take one example, and are then mapped over the batch."""

    supplies = ("key",)

    def _initial(self, key: jax.Array, inputs: Inputs) -> Variables:
        weights, rest = self._parts(key)
        kept = _seeded(lambda key: self._parts(key)[1], key)
        return Variables(_by_name(weights), _by_name(rest, kept))

    def _apply(
        self,
        constructor_key: jax.Array,
        variables: Variables,
        inputs: Inputs,
        key: jax.Array | None,
        capture: bool,
    ) -> Applied:
        import equinox

        weights, rest = self._parts(constructor_key)
        rest = _filled(rest, variables.state, only=set(traverse_util.flatten_dict(variables.state)))
        module = equinox.combine(_filled(weights, variables.params), rest)
        module = equinox.nn.inference_mode(module, key is None)
        mode = self._mode(key is not None)
        keys = jax.random.split(
            _fixed_key() if key is None else key, len(jax.tree.leaves(inputs)[0])
        )

        def call(inputs: Inputs, key: jax.Array) -> jax.Array:
            return module(
                *inputs.sides, **inputs.positions, **mode, **_accepted(self.kind.__call__, key=key)
            )

        try:
            logits = jax.vmap(call)(inputs, keys)
        except Exception as for_one_example:
            try:
                return Applied(call(inputs, keys[0]), variables.state, {})
            except Exception:
                raise for_one_example from None
        return Applied(logits if logits.ndim == 3 else call(inputs, keys[0]), variables.state, {})

    def _parts(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        """Of a new module: its float arrays, and all else."""
        import equinox

        module = self.kind(**self.fields, **_accepted(self.kind.__init__, key=key))
        return equinox.partition(module, equinox.is_inexact_array)


def adapter_of(kind: Any) -> Any:
    """The Adapter for a class, or None. Only a framework that the user has imported is asked."""
    bases = {Linen: nn, Nnx: sys.modules.get("flax.nnx"), Equinox: sys.modules.get("equinox")}
    fitting = (
        adapter
        for adapter, framework in bases.items()
        if framework and isinstance(kind, type) and issubclass(kind, framework.Module)
    )
    return next(fitting, None)


def is_decoder_only(kind: type) -> bool:
    """Whether its `__call__` takes one sequence, and not a source and a target."""
    ours = (*_TRAINING_ARGUMENTS, *POSITION_ARGUMENTS, "key", "rngs")
    _, *arguments = inspect.signature(kind.__call__).parameters.values()
    named = [a for a in arguments if a.kind != a.VAR_KEYWORD and a.name not in ours]
    if named and named[0].name == "tokens":  # A further argument with a default is no target.
        named = [named[0], *(a for a in named[1:] if a.default is a.empty)]
    return len(named) == 1 and named[0].kind != named[0].VAR_POSITIONAL


def named_arguments(kind: type) -> set[str]:
    return set(inspect.signature(kind.__call__).parameters)


def _accepted(method: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    names = inspect.signature(method).parameters
    return {name: value for name, value in offered.items() if name in names}


def _fixed_key() -> jax.Array:
    return jax.random.key(0, impl="threefry2x32")


def _key_from(seed: jax.Array) -> jax.Array:
    return cheap_key(jax.random.wrap_key_data(seed, impl="threefry2x32"))


def _small_batch(inputs: Inputs) -> Inputs:
    """For a trial step. No real batch is as small as the one that sets the weights' shapes."""
    return jax.tree.map(lambda array: jnp.resize(array, (2, 2, *array.shape[2:])), inputs)


def _seeded(build: Callable[[jax.Array], PyTree], key: jax.Array) -> set[Name]:
    """The arrays that depend on the key. All others are constants, and need not be stored."""
    names: list[Name] = []

    def arrays(key: jax.Array) -> list[jax.Array]:
        found = {name: x for name, x in _flat(build(key)).items() if isinstance(x, jax.Array)}
        names.extend(found)
        return list(found.values())

    reached = reached_outputs(jax.make_jaxpr(arrays)(key), [True])
    return {name for name, is_seeded in zip(names, reached, strict=True) if is_seeded}


def _flat(tree: PyTree) -> dict[Name, Any]:
    """Its leaves. In NNX's state, which has keys, a variable's array is an attribute."""
    skipped = jax.tree_util.GetAttrKey if type(tree).__module__.startswith("flax.nnx") else ()

    def name(path: tuple) -> Name:
        steps = (step for step in path if not isinstance(step, skipped))
        return tuple(jax.tree_util.keystr((step,), simple=True) for step in steps)

    return {name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _by_name(tree: PyTree, only: set[Name] | None = None) -> dict[str, Any]:
    """As a checkpoint holds them: a random key becomes its integers."""
    kept = {name: leaf for name, leaf in _flat(tree).items() if only is None or name in only}
    return traverse_util.unflatten_dict(
        {name: jax.random.key_data(leaf) if _is_key(leaf) else leaf for name, leaf in kept.items()}
    )


def _filled(tree: PyTree, arrays: PyTree, only: set[Name] | None = None) -> PyTree:
    """Undoes `_by_name`."""
    stored = traverse_util.flatten_dict(arrays)

    def restored(name: Name, leaf: Any) -> Any:
        if only is not None and name not in only:
            return leaf
        if _is_key(leaf):
            return jax.random.wrap_key_data(stored[name], impl=jax.random.key_impl(leaf))
        return stored[name]

    leaves = [restored(name, leaf) for name, leaf in _flat(tree).items()]
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)
