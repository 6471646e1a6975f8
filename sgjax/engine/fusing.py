"""Holds many parameters as one vector, so that an optimiser is a few kernels and not hundreds."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

_LARGEST_FUSED = 2**18  # Values. A larger array is worth its own kernels, and costly to copy.


class Elementwise(optax.GradientTransformationExtraArgs):
    """An optimiser to which the shapes and names of the parameters mean nothing."""


class ElementwiseInParts(optax.GradientTransformationExtraArgs):
    """One that tells only the top-level entries of the parameters apart."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fused:
    """A tree of arrays. Optax maps over it as over the tree, so its moments are Fused too."""

    vector: Any  # [..., value]: the small arrays, end to end.
    others: list[Any]  # One entry for each leaf: the array, or None if it lies in the vector.
    structure: Any = dataclasses.field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, tree: Any) -> Any:
        """One run's tree, fused unless it has nothing to fuse."""
        leaves, structure = jax.tree.flatten(tree)
        others = [
            None if leaf.dtype == jnp.float32 and leaf.size <= _LARGEST_FUSED else leaf
            for leaf in map(jnp.asarray, leaves)
        ]
        shapes = tuple(jnp.shape(x) for x, kept in zip(leaves, others, strict=True) if kept is None)
        return cls(None, others, structure, shapes).holding(tree) if shapes else tree

    def holding(self, tree: Any) -> "Fused":
        """Another tree in this one's layout. Its arrays may have further leading axes."""
        pairs = list(zip(self.structure.flatten_up_to(tree), self.others, strict=True))
        small = [leaf for leaf, kept in pairs if kept is None]
        leading = jnp.shape(small[0])[: jnp.ndim(small[0]) - len(self.shapes[0])]
        library: Any = np if isinstance(small[0], np.ndarray) else jnp
        pieces = [library.reshape(leaf, (*leading, -1)) for leaf in small]
        others = [None if kept is None else leaf for leaf, kept in pairs]
        return dataclasses.replace(self, vector=library.concatenate(pieces, -1), others=others)

    def tree(self, alike: bool = False) -> Any:
        """With `alike`, the places are hidden from XLA, so that cuts of one size share a kernel."""
        sizes = list(map(math.prod, self.shapes))
        starts = list(itertools.accumulate(sizes[:-1], initial=0))
        if alike:
            hidden = jax.lax.optimization_barrier(list(map(np.uint32, starts)))
            places = zip(hidden, sizes, strict=True)
            pieces = [jax.lax.dynamic_slice_in_dim(self.vector, *place, -1) for place in places]
        else:
            places = zip(starts, sizes, strict=True)
            pieces = [self.vector[..., start : start + size] for start, size in places]
        small = (x.reshape((*x.shape[:-1], *s)) for x, s in zip(pieces, self.shapes, strict=True))
        return self.structure.unflatten([next(small) if x is None else x for x in self.others])


def fuse(params: Any, optimizer: optax.GradientTransformation) -> Any:
    """The parameters, fused as far as their optimiser cannot notice."""
    if isinstance(optimizer, ElementwiseInParts):
        return {name: Fused.of(part) for name, part in params.items()}
    return Fused.of(params) if isinstance(optimizer, Elementwise) else params


def unfuse(tree: Any, alike: bool = False) -> Any:
    """The tree with every parameter under its own name, as models read and checkpoints hold it."""
    return jax.tree.map(lambda x: x.tree(alike) if _is_fused(x) else x, tree, is_leaf=_is_fused)


def fuse_like(fused: Any, tree: Any) -> Any:
    """Undoes `unfuse`, given any tree of the fused layout."""
    return jax.tree.map(
        lambda node, part: node.holding(part) if _is_fused(node) else part,
        *(fused, tree),
        is_leaf=_is_fused,
    )


def _is_fused(node: Any) -> bool:
    return isinstance(node, Fused)
