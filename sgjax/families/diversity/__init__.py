"""Attribute diversity and the systematicity gap (Berlot-Attwell et al., 2024), at a small scale."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax

from sgjax.engine.experiment import Job, Result, Run
from sgjax.engine.grid import run_id
from sgjax.engine.pretraining import Pretrained, pretrained
from sgjax.engine.trainer import Trainer
from sgjax.families import Family, presenter
from sgjax.families.diversity import presets
from sgjax.families.diversity.export import export_data
from sgjax.families.diversity.official import split_clevr
from sgjax.families.diversity.records import execute
from sgjax.families.diversity.regions import EncoderSettings, EncoderTask
from sgjax.families.diversity.settings import DiversitySettings
from sgjax.families.diversity.task import DiversityTask

__all__ = ["FAMILY", "execute", "export_data", "split_clevr"]


def encoder_run(settings: Any) -> Run:
    encoder = EncoderSettings.for_run(settings)
    return Run(run_id(FAMILY, encoder), encoder)


def _trainer(encoder: Callable[[Run], Pretrained]) -> Trainer:
    """Each run has its own encoder, so a cohort shares only the way to it, which holds no array."""
    weights_of = jax.tree_util.Partial(lambda settings: encoder(encoder_run(settings)).params)
    return Trainer(DiversityTask, lambda settings: weights_of if settings.has_encoder else None)


def _execute(job: Job) -> Iterator[Result]:
    needs = {
        run: encoder_run(run.settings) for run in job.split(lambda s: s.has_encoder)[0].pending
    }
    encoders = pretrained(EncoderTask, needs.values(), job)
    for result in _trainer(encoders.__getitem__)(job):
        if result.run not in needs or not result.metrics:
            yield result
            continue
        accuracy = encoders[needs[result.run]].metrics["id_accuracy"]
        yield dataclasses.replace(result, metrics={**result.metrics, "encoder_accuracy": accuracy})


FAMILY = Family(
    name="diversity",
    settings=DiversitySettings,
    preset=presets.preset,
    execute=_execute,
    title="Attribute diversity and the systematicity gap",
    headline=(
        "id_accuracy",
        "id_accuracy_question_only",
        "minimal_id_balanced_accuracy",
        "ood_accuracy",
    ),
    trainer=_trainer,
    present=presenter(__name__),
)
