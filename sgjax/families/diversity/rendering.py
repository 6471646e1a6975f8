"""Draws a scene as shaded sprites, through a camera fitted to CLEVR's own."""

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array
from sgjax.families.diversity.attributes import COLOR, MATERIAL, SHAPE, TYPES, VALUES
from sgjax.families.diversity.scenes import Scene

CLEVR_WIDTH = 480  # Pixels. Every image is two thirds as high as it is wide.
# (u × depth, v × depth, depth) from (x, y, z, 1), within about 4 pixels on real scenes.
_CAMERA = np.array(
    [
        [184.81, 534.55, -111.91, 2704.2],
        [81.29, -70.65, -539.91, 1804.53],
        [-0.66, 0.58, -0.47, 11.27],
    ],
    np.float32,
)
_FOCAL_LENGTH = 525
_RGB = np.array(  # In the order of TYPES["color"].
    [
        [87, 87, 87],
        [173, 35, 35],
        [42, 75, 215],
        [29, 105, 20],
        [129, 74, 25],
        [129, 38, 192],
        [41, 208, 208],
        [255, 238, 51],
    ],
    np.float32,
)
_FLOOR = 0.6
_BOX_RADII = 1.25  # A cylinder reaches 1.2 radii from its centre.


def projected(scene: Scene) -> jax.Array:
    """Returns [object, 3]: the centre's pixel across and down in CLEVR's image, and its depth."""
    points = jnp.column_stack([scene.position, scene.radius, jnp.ones_like(scene.radius)])
    u, v, depth = (points[:, None] * _CAMERA).sum(-1).T
    return jnp.stack([u / depth, v / depth, depth], -1)


def render(scene: Scene, width: int) -> tuple[jax.Array, jax.Array]:
    """Renders the image [height, width, 3] in 0 to 1, and the object at each pixel, or -1."""
    columns = np.arange(width, dtype="f")
    return _pixels(scene, width, columns, columns[: 2 * width // 3, None])


def boxes(scene: Scene) -> jax.Array:
    """Returns [object, 3]: the centre's x and y, and half the side of a square around each."""
    u, v, depth = projected(scene).T
    return jnp.stack([u, v, _BOX_RADII * scene.radius * _FOCAL_LENGTH / depth], -1)


def crops(scene: Scene, width: int, side: int) -> jax.Array:
    """Crops each box to [object, side, side, 3], with nearest-neighbour resizing.

    Only those pixels are drawn, which is several times faster than cutting them from `render`.
    """
    u, v, half = (boxes(scene) * width / CLEVR_WIDTH).T[..., None]
    offsets = half * (2 * (np.arange(side, dtype="f") + 0.5) / side - 1)
    columns = jnp.clip(jnp.floor(u + offsets), 0, width - 1)
    rows = jnp.clip(jnp.floor(v + offsets), 0, 2 * width // 3 - 1)
    return _pixels(scene, width, columns[:, None], rows[..., None])[0]


def _pixels(scene: Scene, width: int, columns: Array, rows: Array) -> tuple[jax.Array, jax.Array]:
    """Returns the pixels' colours [..., 3] and objects. `columns` and `rows` broadcast."""
    pixel = CLEVR_WIDTH / width
    centres = projected(scene)
    across, down = (columns + 0.5) * pixel, (rows + 0.5) * pixel
    shape = np.broadcast_shapes(across.shape, down.shape)

    def paint(canvas: tuple, index: jax.Array) -> tuple[tuple, None]:
        image, owner = canvas
        u, v, depth = centres[index]
        values = scene.values[index]
        radius = scene.radius[index] * _FOCAL_LENGTH / depth
        x, y = (across - u) / radius, (down - v) / radius
        inside, light = _sprite(values[SHAPE] - VALUES.index("cube"), x, y, scene.rotation[index])
        cover = jnp.clip(inside * radius / pixel + 0.5, 0, 1) * scene.present[index]
        metal = values[MATERIAL] == VALUES.index("metal")
        gleam = metal * jnp.maximum(1 - 5 * ((x + 0.3) ** 2 + (y + 0.3) ** 2), 0)
        light = jnp.where(metal, 1.1 * light * light, 0.35 + 0.65 * light)
        rgb = jnp.asarray(_RGB / 255)[values[COLOR] - VALUES.index(TYPES["color"][0])]
        colour = jnp.minimum(rgb.reshape(3, *[1] * len(shape)) * light + gleam, 1)
        return (image + cover * (colour - image), jnp.where(cover > 0.5, index, owner)), None

    blank = jnp.full((3, *shape), _FLOOR, jnp.float32), jnp.full(shape, -1, jnp.int32)
    image, owner = jax.lax.scan(paint, blank, jnp.argsort(-centres[:, 2]))[0]
    return jnp.moveaxis(image, 0, -1), owner


def _sprite(shape: jax.Array, x: jax.Array, y: jax.Array, rotation: jax.Array) -> tuple:
    """Returns each point's depth inside the outline, in radii, and how much light it gets."""
    edge = 0.9 * (rotation % 90 / 45 - 1)  # Where a cube's two visible sides meet.
    side = jnp.where(x < edge, 0.8, 0.5)
    cube = 0.85 - jnp.maximum(abs(x), abs(y)), jnp.where(y < -0.35, 1, side)
    sphere = 1 - jnp.sqrt(x * x + y * y), 1 - 0.28 * ((x + 0.35) ** 2 + (y + 0.4) ** 2)
    rim = 0.4 * jnp.sqrt(jnp.maximum(1 - (x / 0.8) ** 2, 0))
    tube = jnp.minimum(0.8 - abs(x), 0.8 + rim - abs(y))
    cylinder = tube, jnp.where(y < rim - 0.8, 1, 0.85 - 0.4 * (x + 0.25) ** 2)
    return tuple(
        jnp.where(shape == 0, a, jnp.where(shape == 1, b, c))
        for a, b, c in zip(cube, sphere, cylinder, strict=True)
    )
