"""One run's data: its splits, and what the model is shown of their scenes."""

from collections.abc import Mapping
from typing import NamedTuple

import jax

from sgjax.arrays import take
from sgjax.families.diversity import encodings, regions, splits
from sgjax.families.diversity.questions import Questions
from sgjax.families.diversity.scenes import Scene
from sgjax.families.diversity.settings import DiversitySettings
from sgjax.families.diversity.splits import PairArrays, Split
from sgjax.models.visual.sight import Objects
from sgjax.prng import cheap_key

_MOST_PRETRAINING_QUESTIONS = 200_000
_SAME_SCENES = {"id": "train", "pretrain": "train", "minimal_ood": "minimal_id"}


class Shown(NamedTuple):
    questions: Questions
    scenes: Scene  # One for each question.
    regions: Objects | None


class Data(NamedTuple):
    splits: Mapping[str, Split]
    acceptance_rate: jax.Array
    mixer: tuple[jax.Array, jax.Array]
    regions: Mapping[str, Objects]  # Encoded once, since the encoder is frozen.

    @classmethod
    def draw(cls, key: jax.Array, settings: DiversitySettings, design: PairArrays) -> "Data":
        keys = jax.random.split(cheap_key(key), 4)
        sizes = {"id": settings.test_size, "train": settings.train_size}
        if settings.model == "lxmert_pretrained":
            # It does not follow --train_size, so that sweeping that changes the fine-tuning alone.
            shown = (settings.pretrain_steps or 1) * settings.batch_size
            sizes["pretrain"] = min(shown, _MOST_PRETRAINING_QUESTIONS)
        world = (design, settings.groups, settings.max_objects)
        drawn, rate = splits.draw_familiar(keys[0], *world, sizes)
        drawn["ood"] = splits.draw_unfamiliar(keys[1], *world, settings.test_size)
        drawn |= splits.draw_minimal(keys[2], design)
        encoded = {
            name: regions.encoded(split.scenes, design.encoder, settings.picture_width)
            for name, split in drawn.items()
            if settings.has_encoder and name not in _SAME_SCENES
        }
        return cls(drawn, rate, encodings.mixer(keys[3]), encoded)

    def shown(self, split: str, asked: Questions) -> tuple[Scene, Objects | None]:
        """Returns each question's scene, and its regions if those are the encoding."""
        both = self.splits[split].scenes, self.regions.get(_SAME_SCENES.get(split, split))
        return take(both, asked.scene)
