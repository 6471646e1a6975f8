"""A pure, fixed-shape generator of CLEVR scenes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array, PyTree
from sgjax.families.diversity.attributes import KINDS, SIZE, VALUES

RIGHT = np.array([0.6563, 0.7545], "f")
BEHIND = np.array([-0.7545, 0.6563], "f")
DIRECTIONS = np.stack([-RIGHT, RIGHT, BEHIND, -BEHIND])  # In the order of RELATIONS.
RELATION_MARGIN = 0.2
FEWEST_OBJECTS = 3
HALF_WIDTH = 3.0
_GAP = 0.25
_MARGIN = 0.4
_TRIES = 50
_RESTARTS = 20


class Scene(NamedTuple):
    values: jax.Array  # [object, type]: places in VALUES.
    position: jax.Array  # [object, 2]
    rotation: jax.Array  # [object], in degrees.
    present: jax.Array  # [object]

    @property
    def radius(self) -> jax.Array:
        return jnp.where(self.values[..., SIZE] == VALUES.index("large"), 0.7, 0.35)

    def related(self, directions: Array = DIRECTIONS) -> jax.Array:
        """Returns [relation, i, j]: whether j lies in that direction from i."""
        along = (directions[:, None] * self.position).sum(-1)
        return (along[:, None] - along[..., None] > RELATION_MARGIN) & self.present


def pick(key: jax.Array, weights: Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """Indices drawn in proportion to weights [option]."""
    running = jnp.cumsum(weights.astype(jnp.float32))
    marks = (1 - jax.random.uniform(key, (*shape, 1))) * running[-1]
    return (running < marks).sum(-1)


def draw(key: jax.Array, objects: int, allowed: Array, wanted: Array) -> Scene:
    """Draws up to `objects` of the `allowed` kinds, at least one of a `wanted` kind if any is.

    A scene too crowded to place after all restarts comes back empty.
    """
    for_count, for_first, *for_kinds, for_rotation, for_places = jax.random.split(key, 7)
    place = jnp.arange(objects)
    present = place < jax.random.randint(for_count, (), FEWEST_OBJECTS, objects + 1)
    # Redrawing until a wanted kind turns up makes its first place geometric.
    first = pick(for_first, present * (1 - wanted.sum() / allowed.sum()) ** place)
    first = jnp.where(wanted.any(), first, -1)
    pools = (allowed & ~wanted, wanted, allowed)
    before, at, after = (
        pick(k, pool, (objects,)) for k, pool in zip(for_kinds, pools, strict=True)
    )
    kinds = jnp.where(place < first, before, jnp.where(place == first, at, after))
    rotation = 360 * jax.random.uniform(for_rotation, (objects,))
    scene = Scene(jnp.asarray(KINDS, jnp.int8)[kinds], jnp.zeros((objects, 2)), rotation, present)

    def restart(state: PyTree) -> PyTree:
        return *_place(jax.random.fold_in(for_places, state[2]), scene), state[2] + 1

    start = (scene.position, jnp.bool_(False), 0)
    position, placed, _ = jax.lax.while_loop(lambda s: ~s[1] & (s[2] < _RESTARTS), restart, start)
    return scene._replace(position=position, present=present & placed)


def _place(key: jax.Array, scene: Scene) -> tuple[jax.Array, jax.Array]:
    """Places the objects one by one. Also returns whether all found a position."""
    place = jnp.arange(len(scene.present))
    radius = scene.radius

    def add(position: jax.Array, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        own = jax.random.fold_in(key, index)
        spots = jax.random.uniform(own, (2, _TRIES), minval=-HALF_WIDTH, maxval=HALF_WIDTH)
        x, y = spots[:, None] - position.T[..., None]  # [object, try]
        clear = jnp.sqrt(x * x + y * y) >= (radius + radius[index] + _GAP)[:, None]
        for along_x, along_y in (RIGHT, BEHIND):
            clear &= abs(x * along_x + y * along_y) >= _MARGIN
        fits = (clear | (place >= index)[:, None]).all(0)
        return position.at[index].set(spots[:, fits.argmax()]), fits.any()

    position, found = jax.lax.scan(add, scene.position, place)
    return position, (found | ~scene.present).all()
