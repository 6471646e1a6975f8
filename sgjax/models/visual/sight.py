"""What these models see and return, and the small CNN that turns pixels into tokens."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sgjax.models.layers import Dense, LayerNorm, standardised

CELL = 16  # Pixels along the side of the square that becomes one token.
_PATCH = 4
_CHANNELS = 32


class Objects(NamedTuple):
    features: jax.Array  # [R, object, feature]
    place: jax.Array  # [R, object, 2], from about -1 to 1.
    present: jax.Array  # [R, object]


class Outputs(NamedTuple):
    """Logits. Only a model that pretrains has those of each word and of each object's labels."""

    answers: jax.Array
    words: jax.Array | None = None
    labels: jax.Array | None = None


def dense(features: int, name: str) -> Dense:
    return Dense(features, nn.initializers.lecun_normal(), name=name)


class Sight(nn.Module):
    """Objects with `width` features that include their place, from objects or images."""

    width: int

    @nn.compact
    def __call__(self, seen: Objects | jax.Array) -> Objects:
        if not isinstance(seen, Objects):
            seen = self._cells(seen)
        features = LayerNorm(name="feature_norm")(dense(self.width, "features")(seen.features))
        return seen._replace(features=features + dense(self.width, "place")(seen.place))

    def _cells(self, images: jax.Array) -> Objects:
        rows = len(images)
        x = _convolved(images)
        axes = [np.linspace(-1, 1, size, dtype="f") for size in x.shape[1:3]]
        place = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
        places = jnp.broadcast_to(place, (rows, *place.shape))
        return Objects(x.reshape(rows, len(place), -1), places, jnp.ones(places.shape[:2], bool))


class RegionEncoder(nn.Module):
    """Stands in for a detector: a region's features, and the logits of its labels."""

    features: int
    labels: int

    @nn.compact
    def __call__(self, crops: jax.Array, boxes: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Encodes crops [R, CELL, CELL, 3], and their boxes [R, 3], which show an object's size."""
        x = jnp.concatenate([_convolved(crops).reshape(len(crops), -1), boxes], -1)
        x = standardised(nn.relu(dense(self.features, "features")(x)), 1e-6)
        return x, dense(self.labels, "labels")(x)


def _convolved(images: jax.Array) -> jax.Array:
    """Returns features [R, y, x, channel] of each cell. Its layers join the calling module."""
    rows, height, width, _ = images.shape
    x = images.reshape(rows, height // _PATCH, _PATCH, width // _PATCH, -1).swapaxes(2, 3)
    x = nn.relu(dense(_CHANNELS, "patches")(4 * (x.reshape(*x.shape[:3], -1) - 0.6)))
    for layer in (1, 2):  # Convolutions of 3 × 3, with a stride of 2.
        x = jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)))
        shifted = [x[:, i : i - 2 or None : 2, j : j - 2 or None : 2] for i, j in np.ndindex(3, 3)]
        x = nn.relu(dense(_CHANNELS * layer, f"convolution_{layer}")(jnp.concatenate(shifted, -1)))
    return x
