"""Rule extrapolation on formal languages (Mészáros et al., 2024)."""

from sgjax.engine.trainer import Trainer, TrainSome
from sgjax.families import Family, presenter
from sgjax.families.rules import examples, presets, solomonoff
from sgjax.families.rules.languages import check
from sgjax.families.rules.settings import SOLOMONOFF, RulesSettings
from sgjax.families.rules.task import RulesTask

__all__ = ["FAMILY", "check"]


FAMILY = Family(
    name="rules",
    settings=RulesSettings,
    preset=presets.preset,
    execute=TrainSome(
        Trainer(RulesTask),
        lambda settings: settings.model != SOLOMONOFF,
        lambda job: solomonoff.results(job.pending),
    ),
    saved_data=lambda settings, inputs, directory: examples.drawn(settings),
    title="Rule extrapolation",
    headline=("id_accuracy", "ood_finished", "ood_r1", "ood_r1_chance"),
    present=presenter(__name__),
)
