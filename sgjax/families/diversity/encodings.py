"""What a model sees of a scene. These constants were fixed before any OOD score was read."""

import jax
import jax.numpy as jnp

from sgjax.families.diversity import rendering
from sgjax.families.diversity.attributes import VALUES
from sgjax.families.diversity.scenes import BEHIND, HALF_WIDTH, RIGHT, Scene
from sgjax.models.layers import standardised
from sgjax.models.visual.sight import CELL, Objects

ENCODINGS = ("entangled", "factored", "rendered", "regions")
_INPUTS = len(VALUES) + 4
_HIDDEN = 64
_FEATURES = 32
_GAIN = 1.5
_NOISE = 0.05


def mixer(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Draws the frozen network of `entangled`. About six of its inputs are active at once."""
    first, second = jax.random.split(key)
    return (
        jax.random.normal(first, (_INPUTS, _HIDDEN)) * _GAIN / 6**0.5,
        jax.random.normal(second, (_HIDDEN, _FEATURES)) * _GAIN / _HIDDEN**0.5,
    )


def images(scenes: Scene, width: int) -> tuple[jax.Array, jax.Array]:
    """Renders scenes [R, ...]. Also returns the object at each cell's centre [R, cell], or -1."""
    drawn, owner = jax.vmap(lambda scene: rendering.render(scene, width))(scenes)
    return drawn, owner[:, CELL // 2 :: CELL, CELL // 2 :: CELL].reshape(len(drawn), -1)


def objects(
    encoding: str, scenes: Scene, weights: tuple[jax.Array, jax.Array], key: jax.Array
) -> Objects:
    """Encodes the attributes of scenes [R, ...], factored or entangled."""
    place = jnp.stack([(scenes.position * own).sum(-1) for own in (RIGHT, BEHIND)], -1) / HALF_WIDTH
    features = jax.nn.one_hot(scenes.values, len(VALUES)).sum(-2)
    if encoding == "entangled":
        angle = jnp.radians(scenes.rotation)[..., None]
        features = jnp.concatenate([features, jnp.sin(angle), jnp.cos(angle), place], -1)
        for layer in weights:
            features = jnp.tanh(features @ layer)
        features = standardised(features, 1e-6) + _NOISE * jax.random.normal(key, features.shape)
    return Objects(features, place, scenes.present)
