"""Accuracy against the entropy of the training data (Wold, Charpentier and Simon, 2025)."""

from sgjax.engine.trainer import Trainer
from sgjax.families import Family, presenter
from sgjax.families.entropy import presets
from sgjax.families.entropy.export import export_data
from sgjax.families.entropy.settings import EntropySettings
from sgjax.families.entropy.task import EntropyTask

__all__ = ["FAMILY", "export_data"]


FAMILY = Family(
    name="entropy",
    settings=EntropySettings,
    preset=presets.preset,
    execute=Trainer(EntropyTask),
    title="Accuracy against entropy",
    headline=("id_accuracy", "ood_accuracy", "ood_accuracy_not_recreated"),
    present=presenter(__name__),
)
