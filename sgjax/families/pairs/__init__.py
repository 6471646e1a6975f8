"""Any model on a user's files of input and output pairs."""

from sgjax.engine.trainer import Trainer
from sgjax.families import Family, presenter
from sgjax.families.pairs import presets
from sgjax.families.pairs.auditing import Audit, audit
from sgjax.families.pairs.settings import PairsSettings
from sgjax.families.pairs.task import PairsTask

__all__ = ["FAMILY", "Audit", "audit"]


FAMILY = Family(
    name="pairs",
    settings=PairsSettings,
    preset=presets.preset,
    execute=Trainer(PairsTask),
    title="Accuracy on your data",
    headline=("id_accuracy", "ood_dev_accuracy", "ood_accuracy", "ood_accuracy_not_recreated"),
    present=presenter(__name__),
)
