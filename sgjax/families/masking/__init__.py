"""Evidence masking in societies of cells (Marincat, 2026)."""

import dataclasses
from collections.abc import Callable, Iterator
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


def base_run(society: Any) -> Run:
    names = ("width", "layers", "heads", "world", "pretrain_for")
    shape = {name: getattr(society, name) for name in names}
    recipe: dict[str, Any] = {"batch_size": 64, "learning_rate": 3e-3, "clip_norm": 1.0}
    settings = BaseSettings("base", steps=society.pretrain_steps, **shape, **recipe)
    return Run(run_id(FAMILY, settings), settings)


def _execute(job: Job) -> Iterator[Result]:
    needs = {run: base_run(run.settings) for run in job.split(lambda s: s.base == TINY)[0].pending}
    bases = pretrained(BaseTask, needs.values(), job)
    for result in _trainer(bases.__getitem__)(job):
        if base := needs.get(result.run):
            scores = {"base_accuracy": bases[base].metrics["id_accuracy"]} if result.metrics else {}
            notes = {**result.notes, "base": base.id}
            result = dataclasses.replace(result, metrics={**result.metrics, **scores}, notes=notes)
        yield result


def _trainer(base: Callable[[Run], Pretrained]) -> Trainer:
    return Trainer(
        MaskingTask, lambda s: base(base_run(s)).params if s.base == TINY else checkpoint_base(s)
    )


def checkpoint_base(settings: Any) -> Any:
    return llama_checkpoint.parameters(hub.folder(settings.base), settings.precision)


FAMILY = Family(
    name="masking",
    settings=MaskingSettings,
    preset=presets.preset,
    execute=_execute,
    title="Evidence masking",
    headline=("train_accuracy", "accuracy_depth2", "accuracy_depth3", "cut_accuracy_depth3"),
    trainer=_trainer,
    present=presenter(__name__),
)
