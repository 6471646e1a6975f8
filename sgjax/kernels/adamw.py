"""AdamW on clipped gradients. Its native kernel updates all arrays in place, in one pass."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from sgjax.arrays import PyTree
from sgjax.kernels import dispatch

_EPSILON = 1e-8


def is_native(tree: PyTree) -> bool:
    return dispatch.is_native() and all(x.dtype == jnp.float32 for x in jax.tree.leaves(tree))


def global_norm(tree: PyTree) -> jax.Array:
    if not is_native(tree):
        return optax.tree.norm(tree)
    leaves = jax.tree.leaves(tree)
    return dispatch.call("global_norm", leaves, [()], [len(leaves)])[0]


class ClippedAdamW(NamedTuple):
    rate: optax.Schedule
    weight_decay: ArrayLike
    clip_norm: ArrayLike
    b1: float
    b2: float

    def definition(self) -> optax.GradientTransformationExtraArgs:
        adamw = optax.adamw(self.rate, self.b1, self.b2, _EPSILON, weight_decay=self.weight_decay)
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), adamw)

    def native_step(
        self, params: PyTree, state: PyTree, gradient: PyTree, norm: jax.Array, due: jax.Array
    ) -> tuple[PyTree, PyTree]:
        """Returns the parameters and the definition's state, after a step if one is `due`."""
        clipping, (adam, decay, schedule) = state
        count = adam.count + 1
        numbers = [
            self.rate(schedule.count),
            self.weight_decay,
            jnp.where(norm < self.clip_norm, 1, self.clip_norm / norm),
            1 / (1 - self.b1**count),
            1 / (1 - self.b2**count),
            due,
        ]
        trees = map(jax.tree.leaves, (params, adam.mu, adam.nu, gradient))
        arrays = [array for four in zip(*trees, strict=True) for array in four]
        updated = [place for place in range(len(arrays)) if place % 4 < 3]
        results = dispatch.call(
            "adamw",
            [jnp.array(numbers, jnp.float32), *arrays],
            [arrays[place].shape for place in updated],
            [self.b1, self.b2, _EPSILON, len(arrays) // 4],
            aliases={1 + place: result for result, place in enumerate(updated)},
        )
        structure = jax.tree.structure(params)
        params, mu, nu = (jax.tree.unflatten(structure, results[at::3]) for at in range(3))
        adam = adam._replace(count=adam.count + due, mu=mu, nu=nu)
        return params, (clipping, (adam, decay, schedule._replace(count=schedule.count + due)))
