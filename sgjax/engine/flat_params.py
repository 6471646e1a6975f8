"""Flattens parameters into one vector, so that an optimiser is a few kernels and not hundreds."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sgjax.arrays import MODEL_STATE, PyTree
from sgjax.kernels import adamw

_LARGEST_FLATTENED = 2**18  # Values. A larger array is worth its own kernels, and costly to copy.


class Elementwise(optax.GradientTransformationExtraArgs):
    """Marks an optimiser that ignores the parameters' shapes and names."""


class AdamW(Elementwise):
    """The usual optimiser. Its native kernel takes each array as it is, so nothing is flattened."""

    settings: adamw.ClippedAdamW | None = None  # `_replace` makes another optimiser, without them.

    @classmethod
    def of(cls, settings: adamw.ClippedAdamW) -> "AdamW":
        optimizer = cls(*settings.definition())
        optimizer.settings = settings
        return optimizer


def native_adamw(
    optimizer: optax.GradientTransformation, params: PyTree
) -> adamw.ClippedAdamW | None:
    return optimizer.settings if isinstance(optimizer, AdamW) and adamw.is_native(params) else None


class ElementwiseInParts(optax.GradientTransformationExtraArgs):
    """Marks an optimiser that tells only the top-level entries of the parameters apart."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FlatParams:
    """A tree of arrays. Optax maps over it as over the tree, so its moments are flat too."""

    vector: Any  # [..., value]: the small arrays, end to end.
    others: list[Any]  # One entry for each leaf: the array, or None if it lies in the vector.
    structure: jax.tree_util.PyTreeDef = dataclasses.field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, tree: PyTree) -> PyTree:
        """Flattens one run's tree, unless it has no small array."""
        leaves, structure = jax.tree.flatten(tree)
        others = [
            None if leaf.dtype == jnp.float32 and leaf.size <= _LARGEST_FLATTENED else leaf
            for leaf in map(jnp.asarray, leaves)
        ]
        shapes = tuple(jnp.shape(x) for x, kept in zip(leaves, others, strict=True) if kept is None)
        return cls(None, others, structure, shapes).holding(tree) if shapes else tree

    def holding(self, tree: PyTree) -> "FlatParams":
        """Flattens another tree into this layout. Its arrays may have further leading axes."""
        pairs = list(zip(self.structure.flatten_up_to(tree), self.others, strict=True))
        small = [leaf for leaf, kept in pairs if kept is None]
        leading = jnp.shape(small[0])[: jnp.ndim(small[0]) - len(self.shapes[0])]
        library: Any = np if isinstance(small[0], np.ndarray) else jnp
        pieces = [library.reshape(leaf, (*leading, -1)) for leaf in small]
        others = [None if kept is None else leaf for leaf, kept in pairs]
        return dataclasses.replace(self, vector=library.concatenate(pieces, -1), others=others)

    def tree(self, alike: bool = False) -> PyTree:
        """Rebuilds the tree. `alike` hides offsets from XLA, so equal slices share a kernel."""
        sizes = list(map(math.prod, self.shapes))
        starts = list(itertools.accumulate(sizes[:-1], initial=0))
        if alike:
            hidden = jax.lax.optimization_barrier(list(map(np.uint32, starts)))
            spans = zip(hidden, sizes, strict=True)
            pieces = [jax.lax.dynamic_slice_in_dim(self.vector, *span, -1) for span in spans]
        else:
            spans = zip(starts, sizes, strict=True)
            pieces = [self.vector[..., start : start + size] for start, size in spans]
        small = (x.reshape((*x.shape[:-1], *s)) for x, s in zip(pieces, self.shapes, strict=True))
        return self.structure.unflatten([next(small) if x is None else x for x in self.others])


def split_state(params: PyTree) -> tuple[PyTree, dict[str, PyTree]]:
    """Splits off the model's state, as a dictionary that may be empty, from the trained part."""
    if not (isinstance(params, dict) and MODEL_STATE in params):
        return params, {}
    trained = dict(params)
    return trained, {MODEL_STATE: trained.pop(MODEL_STATE)}


def flatten(params: PyTree, optimizer: optax.GradientTransformation) -> PyTree:
    """Flattens the parameters as far as their optimiser cannot notice."""
    trained, model_state = split_state(params)
    if native_adamw(optimizer, trained) or not isinstance(
        optimizer, Elementwise | ElementwiseInParts
    ):
        return params
    if model_state or isinstance(optimizer, ElementwiseInParts):
        return {name: FlatParams.of(part) for name, part in trained.items()} | model_state
    return FlatParams.of(params)


def unflatten(tree: PyTree, alike: bool = False) -> PyTree:
    """The tree with every parameter under its own name, as models read and checkpoints hold it."""
    return jax.tree.map(lambda x: x.tree(alike) if _is_flat(x) else x, tree, is_leaf=_is_flat)


def flatten_like(flat: PyTree, tree: PyTree) -> PyTree:
    """Undoes `unflatten`, given any tree of the flat layout."""
    return jax.tree.map(
        lambda node, part: node.holding(part) if _is_flat(node) else part,
        flat,
        tree,
        is_leaf=_is_flat,
    )


def _is_flat(node: object) -> bool:
    return isinstance(node, FlatParams)
