"""Attribute diversity and the systematicity gap (Berlot-Attwell et al., 2024), at a small scale."""

import jax

from sgjax.engine.pretraining import WithBase
from sgjax.engine.trainer import BaseWeights, Trainer
from sgjax.families import Family, presenter
from sgjax.families.diversity import presets
from sgjax.families.diversity.export import export_data
from sgjax.families.diversity.official import split_clevr
from sgjax.families.diversity.records import execute
from sgjax.families.diversity.regions import EncoderSettings, EncoderTask
from sgjax.families.diversity.settings import DiversitySettings
from sgjax.families.diversity.task import DiversityTask

__all__ = ["FAMILY", "execute", "export_data", "split_clevr"]


def encoder_of(settings: DiversitySettings) -> EncoderSettings | None:
    return EncoderSettings.for_run(settings) if settings.has_encoder else None


def _trainer(encoder: BaseWeights) -> Trainer:
    """Builds the trainer. Runs differ in their encoders, so a cohort shares only its loader."""
    weights_of = jax.tree_util.Partial(lambda settings: encoder(EncoderTask, encoder_of(settings)))
    return Trainer(DiversityTask, lambda settings: weights_of if settings.has_encoder else None)


FAMILY = Family(
    name="diversity",
    settings=DiversitySettings,
    preset=presets.preset,
    execute=WithBase(
        "diversity", EncoderTask, encoder_of, _trainer, "encoder_accuracy", shared=False
    ),
    title="Attribute diversity and the systematicity gap",
    headline=(
        "id_accuracy",
        "id_accuracy_question_only",
        "minimal_id_balanced_accuracy",
        "ood_accuracy",
    ),
    present=presenter(__name__),
)
