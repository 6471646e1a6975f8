"""The attribute-diversity family's settings."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from sgjax.config.built_in import built_in
from sgjax.config.settings import setting
from sgjax.engine.optim import NetworkSettings, tunable
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.families.diversity.attributes import COLOR, CONTROLS, SHAPE, Pair
from sgjax.families.diversity.encodings import ENCODINGS
from sgjax.families.diversity.templates import GROUPS
from sgjax.models.attention import head_count
from sgjax.models.visual.sight import CELL

MODELS = ("lxmert", "lxmert_pretrained", "tensor_nmn")
_IMAGE_SIZES = {"rendered": 96, "regions": 144}
_ENCODER_STEPS = 1500


@built_in
@dataclasses.dataclass(frozen=True)
class DiversitySettings(NetworkSettings):
    model: str = setting("lxmert", "Architectures.", choices=MODELS)
    encoding: str = setting("regions", "What the model sees of a scene.", choices=ENCODINGS)
    pair: str = setting(
        "rubber_cylinder",
        "The held-out values, such as rubber_cylinder, or the paper's index from 0 to 28.",
        traced=True,
    )
    diversity: int | None = setting(
        None,
        "Restricts a colour-shape pair to 4, 6, 8, 16 or 24 combinations. auto is the pair's own.",
        traced=True,
        minimum=1,
    )
    hold_out: bool = setting(True, "false trains with the pair too, as a control.", traced=True)
    train_size: int = setting(560_000, "Training questions.", minimum=1, maximum=2 * 10**6)
    test_size: int = setting(15_000, "Questions of each complex test.", minimum=1, maximum=200_000)
    max_objects: int = setting(10, "A scene has from 3 to so many.", minimum=3, maximum=10)
    groups: tuple[str, ...] = setting((), f"Question groups, among: {', '.join(GROUPS)}.")
    image_size: int | None = setting(
        None,
        "Width of the images, a multiple of 48. auto is 144 for regions, and otherwise 96.",
        minimum=48,
        maximum=480,
    )
    encoder_steps: int | None = tunable(
        None,
        f"Steps that pretrain the encoder of regions. auto is {_ENCODER_STEPS}.",
        minimum=1,
        maximum=10**7,
    )
    familiar_encoder: bool = setting(
        False,
        "The encoder of regions pretrains on every combination, as the paper's detector could. "
        "Only the model after it then lacks the pair.",
        traced=True,
    )
    pretrain_steps: int | None = tunable(
        None, "Those of --steps in which lxmert_pretrained pretrains. auto is a fifth.", minimum=0
    )

    def resolved(self) -> Self:
        pair = Pair.named(self.pair)
        diversity = self.diversity or pair.diversity
        if diversity != pair.diversity and pair.types != (COLOR, SHAPE):
            raise UsageError(
                f"--diversity={diversity} restricts colours and shapes, which --pair={pair.name} "
                "is not made of. Leave the flag out, or give a pair such as cyan_cylinder."
            )
        if diversity not in CONTROLS:
            raise UsageError(
                f"--diversity={diversity} is no control. "
                f"Choose from: {', '.join(map(str, CONTROLS))}."
            )
        if (group := min(set(self.groups) - set(GROUPS), default=None)) is not None:
            raise UsageError(
                f"--groups has {shown(group)}, which is unknown.{did_you_mean(group, GROUPS)} "
                f"Choose from: {', '.join(GROUPS)}."
            )
        changes: dict[str, Any] = {"pair": pair.name, "diversity": diversity}
        changes["groups"] = tuple(group for group in GROUPS if group in (self.groups or GROUPS))
        changes["heads"] = (
            None if self.model == "tensor_nmn" else head_count(self.width, self.heads)
        )
        if self.model == "tensor_nmn":
            changes |= {"layers": 1, "dropout": 0.0}
        return dataclasses.replace(
            super().resolved(),
            **changes,
            image_size=self.picture_width if self.encoding in _IMAGE_SIZES else None,
            encoder_steps=self.encoder_steps or _ENCODER_STEPS if self.has_encoder else None,
            familiar_encoder=self.familiar_encoder and self.has_encoder,
            pretrain_steps=self._pretrain_steps() if self.model == "lxmert_pretrained" else None,
        )

    @property
    def has_encoder(self) -> bool:
        return self.encoding == "regions"

    @property
    def picture_width(self) -> int:
        width = self.image_size or _IMAGE_SIZES.get(self.encoding, _IMAGE_SIZES["rendered"])
        if width % (3 * CELL):
            raise UsageError(
                f"--image_size={width} does not split into cells. Give a multiple of {3 * CELL}."
            )
        return width

    @classmethod
    def metric_range(cls, name: str) -> tuple[float, float] | None:
        return (-1, 1) if "gap" in name else super().metric_range(name)

    def development_metrics(self) -> Sequence[str]:
        return ("id_accuracy", "id_loss", "minimal_id_balanced_accuracy")

    def _pretrain_steps(self) -> int:
        steps = self.steps // 5 if self.pretrain_steps is None else self.pretrain_steps
        if steps >= self.steps:
            raise UsageError(
                f"--pretrain_steps={steps} leaves none of --steps={self.steps}. Give fewer."
            )
        return steps
