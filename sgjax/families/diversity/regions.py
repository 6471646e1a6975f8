"""The `regions` encoding: each object's box in the image, through a frozen encoder.

The encoder first learns to name objects' attributes, on scenes of its own. These lack the pair,
unless it is a `familiar_encoder`.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array, PyTree, take
from sgjax.config.built_in import built_in
from sgjax.config.settings import setting
from sgjax.data.batches import batch_rows
from sgjax.engine.optim import NetworkSettings, NetworkTask
from sgjax.engine.task import named_key, seed_of_data
from sgjax.families.diversity import rendering, splits
from sgjax.families.diversity.attributes import PAIRS, TYPE_OF, TYPES, VALUES, Pair
from sgjax.families.diversity.scenes import Scene
from sgjax.families.diversity.settings import DiversitySettings
from sgjax.kernels.losses import cross_entropy
from sgjax.models.visual.sight import CELL, Objects, RegionEncoder
from sgjax.prng import cheap_key, stream_id

ENCODER = RegionEncoder(32, len(VALUES))
_SCENES_AT_ONCE = 16
_SCENES_A_STEP = 4
_MOST_SCENES = 4096
_VALIDATION_SCENES = 256
_RECIPE: dict[str, Any] = {"batch_size": 128, "learning_rate": 4e-3, "clip_norm": 1.0}
# The middle and the reach of boxes in CLEVR's pixels: across, down and half the side.
_BOX_MIDDLE, _BOX_REACH = np.array([[240, 150, 32], [160, 60, 16]], "f")
_OF_TYPE = np.arange(len(TYPES))[:, None] == TYPE_OF  # [type, value]


@built_in
@dataclasses.dataclass(frozen=True)
class EncoderSettings(NetworkSettings):
    pair: str = setting("", "The held-out values.", traced=True)
    diversity: int = setting(0, "The combinations that exist.", traced=True)
    hold_out: bool = setting(True, "Whether the scenes lack the pair.", traced=True)
    max_objects: int = setting(10, "Of a scene.")
    image_size: int = setting(144, "The width of the image.")

    @classmethod
    def for_run(cls, run: DiversitySettings) -> "EncoderSettings":
        names = ("pair", "diversity", "hold_out", "max_objects", "image_size")
        world = {name: getattr(run, name) for name in names}
        if run.familiar_encoder:  # Nothing is held out, so one encoder serves all pairs.
            world |= {"pair": PAIRS[0], "diversity": Pair.named(PAIRS[0]).diversity}
            world["hold_out"] = False
        return cls("encoder", seed_of_data(run), steps=run.encoder_steps or 1, **world, **_RECIPE)


class Regions(NamedTuple):
    crops: jax.Array  # [region, CELL, CELL, 3]
    boxes: jax.Array  # [region, 3], from about -1 to 1.
    values: jax.Array  # [region, type]
    present: jax.Array  # [region]


def encoded(scenes: Scene, weights: PyTree, width: int) -> Objects:
    """Encodes scenes [R, ...] as in the paper: features and a box for each region."""

    def encode(scene: Scene) -> Objects:
        crops, boxes = _cut(scene, width)
        features, _ = ENCODER.apply({"params": weights}, crops, boxes)
        return Objects(jnp.hstack([features, boxes]), boxes[:, :2], scene.present)

    return jax.lax.map(encode, scenes, batch_size=_SCENES_AT_ONCE)


def blank() -> Objects:
    """Returns one region of one scene, for its shapes."""
    features = ENCODER.features + len(_BOX_MIDDLE)
    return Objects(jnp.zeros((1, 1, features)), jnp.zeros((1, 1, 2)), jnp.ones((1, 1), bool))


def _cut(scene: Scene, width: int) -> tuple[jax.Array, jax.Array]:
    boxes = (rendering.boxes(scene) - _BOX_MIDDLE) / _BOX_REACH
    return rendering.crops(scene, width, CELL), boxes


@built_in
class EncoderTask(NetworkTask[EncoderSettings]):
    draws_on_host = False

    def prepare(self) -> Array:
        settings = self.settings
        pair = Pair.named(settings.pair)
        return splits.design(pair, settings.diversity, settings.hold_out).familiar

    def data(self, key: jax.Array) -> dict[str, Regions]:
        settings = self.settings
        familiar = self.prepared
        count = _VALIDATION_SCENES + min(_SCENES_A_STEP * settings.steps, _MOST_SCENES)
        key = cheap_key(jax.random.fold_in(key, stream_id("encoder")))
        scenes = splits.draw_scenes(key, count, settings.max_objects, familiar, familiar & False)
        crops, boxes = jax.lax.map(
            lambda s: _cut(s, settings.image_size), scenes, batch_size=_SCENES_AT_ONCE
        )
        regions = Regions(crops, boxes, scenes.values.astype(jnp.int32), scenes.present)
        parts = {"id": slice(_VALIDATION_SCENES), "train": slice(_VALIDATION_SCENES, None)}
        return {
            name: jax.tree.map(
                lambda column, rows=rows: jax.lax.collapse(column[rows], 0, 2), regions
            )
            for name, rows in parts.items()
        }

    def init(self, key: jax.Array) -> PyTree:
        blank = jnp.zeros((1, CELL, CELL, 3)), jnp.zeros((1, 3))
        return ENCODER.init(cheap_key(key), *blank)["params"]

    def loss(
        self, params: PyTree, data: dict[str, Regions], step: jax.Array, key: jax.Array
    ) -> jax.Array:
        order = named_key(self.settings.seed, "order")
        count = len(data["train"].present)
        rows = batch_rows(order, step, count, self.settings.batch_size)
        batch = take(data["train"], rows)
        return cross_entropy(_logits(params, batch), batch.values).sum(-1).mean(where=batch.present)

    def evaluate(self, params: PyTree, data: dict[str, Regions]) -> dict[str, jax.Array]:
        right = (_logits(params, data["id"]).argmax(-1) == data["id"].values).all(-1)
        return {"id_accuracy": right.mean(where=data["id"].present)}


def _logits(params: PyTree, regions: Regions) -> jax.Array:
    """Returns [region, type, value], in which each type chooses among its own values."""
    logits: Any
    _, logits = ENCODER.apply({"params": params}, regions.crops, regions.boxes)
    return jnp.where(_OF_TYPE, logits[:, None], -1e9)
