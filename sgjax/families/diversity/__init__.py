"""Attribute diversity and the systematicity gap (Berlot-Attwell et al., 2024), at a small scale."""

from sgjax.engine.trainer import Trainer
from sgjax.families import Family, presenter
from sgjax.families.diversity import presets
from sgjax.families.diversity.export import export_data
from sgjax.families.diversity.official import split_clevr
from sgjax.families.diversity.records import execute
from sgjax.families.diversity.settings import DiversitySettings
from sgjax.families.diversity.task import DiversityTask

__all__ = ["FAMILY", "execute", "export_data", "split_clevr"]

FAMILY = Family(
    name="diversity",
    settings=DiversitySettings,
    preset=presets.preset,
    execute=Trainer(DiversityTask),
    title="Attribute diversity and the systematicity gap",
    headline=(
        "id_accuracy",
        "id_accuracy_question_only",
        "minimal_id_balanced_accuracy",
        "ood_accuracy",
    ),
    present=presenter(__name__),
)
