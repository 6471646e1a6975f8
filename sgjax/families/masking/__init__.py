"""Evidence masking in societies of cells (Marincat, 2026)."""

from typing import Any

from sgjax.arrays import PyTree
from sgjax.engine.pretraining import WithBase
from sgjax.engine.trainer import BaseWeights, Trainer
from sgjax.families import Family, presenter
from sgjax.families.masking import presets
from sgjax.families.masking.sentences import TINY
from sgjax.families.masking.settings import MaskingSettings
from sgjax.families.masking.task import MaskingTask
from sgjax.families.masking.tiny_base import BaseSettings, BaseTask
from sgjax.models import hub
from sgjax.models.language import llama_checkpoint

__all__ = ["FAMILY"]


def base_of(society: Any) -> BaseSettings | None:
    if society.base != TINY:
        return None
    names = ("width", "layers", "heads", "world", "pretrain_for")
    shape = {name: getattr(society, name) for name in names}
    recipe: dict[str, Any] = {"batch_size": 64, "learning_rate": 3e-3, "clip_norm": 1.0}
    return BaseSettings("base", steps=society.pretrain_steps, **shape, **recipe)


def _trainer(base: BaseWeights) -> Trainer:
    return Trainer(
        MaskingTask, lambda s: base(BaseTask, base_of(s)) if s.base == TINY else checkpoint_base(s)
    )


def checkpoint_base(settings: MaskingSettings) -> PyTree:
    return llama_checkpoint.parameters(hub.folder(settings.base), settings.precision)


FAMILY = Family(
    name="masking",
    settings=MaskingSettings,
    preset=presets.preset,
    execute=WithBase("masking", BaseTask, base_of, _trainer, "base_accuracy", shared=True),
    title="Evidence masking",
    headline=("train_accuracy", "accuracy_depth2", "accuracy_depth3", "cut_accuracy_depth3"),
    present=presenter(__name__),
)
