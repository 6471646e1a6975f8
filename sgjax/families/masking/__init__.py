"""Evidence masking in societies of cells (Marincat, 2026)."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from sgjax.engine.experiment import Job, Result, Run
from sgjax.engine.grid import run_id
from sgjax.engine.pretraining import Pretrained, pretrained
from sgjax.engine.trainer import Trainer
from sgjax.families import Family, presenter
from sgjax.families.masking import presets
from sgjax.families.masking.sentences import TINY
from sgjax.families.masking.settings import MaskingSettings
from sgjax.families.masking.task import MaskingTask
from sgjax.families.masking.tiny_base import BaseSettings, BaseTask
from sgjax.models import hub
from sgjax.models.language import llama_checkpoint

__all__ = ["FAMILY"]


def _tiny_base(job: Job, society: Any) -> Pretrained:
    shape = {name: getattr(society, name) for name in ("width", "layers", "heads", "world")}
    recipe: dict[str, Any] = {"batch_size": 64, "learning_rate": 3e-3, "clip_norm": 1.0}
    settings = BaseSettings("base", steps=society.pretrain_steps, **shape, **recipe)
    return pretrained(BaseTask, Run(run_id(FAMILY, settings), settings), job)


def _execute(job: Job) -> Iterator[Result]:
    def base(settings: Any) -> Any:
        if settings.base == TINY:
            return _tiny_base(job, settings).params
        return llama_checkpoint.parameters(hub.folder(settings.base), settings.precision)

    for result in Trainer(MaskingTask, base)(job):
        settings: Any = result.run.settings
        if settings.base == TINY and result.status == "done":
            own = _tiny_base(job, settings)
            metrics = {**result.metrics, "base_accuracy": own.metrics["id_accuracy"]}
            result = dataclasses.replace(
                result, metrics=metrics, notes={**result.notes, "base": own.id}
            )
        yield result


FAMILY = Family(
    name="masking",
    settings=MaskingSettings,
    preset=presets.preset,
    execute=_execute,
    title="Evidence masking",
    headline=("train_accuracy", "accuracy_depth2", "accuracy_depth3", "cut_accuracy_depth3"),
    present=presenter(__name__),
)
