"""Rule extrapolation on formal languages (Mészáros et al., 2024)."""

from collections.abc import Iterator

from sgjax.config.runs import Result
from sgjax.engine.experiment import Job
from sgjax.engine.trainer import Trainer
from sgjax.families import Family, presenter
from sgjax.families.rules import presets, solomonoff
from sgjax.families.rules.languages import check
from sgjax.families.rules.settings import NETWORKS, RulesSettings
from sgjax.families.rules.task import RulesTask

__all__ = ["FAMILY", "check"]


def _execute(job: Job) -> Iterator[Result]:
    trained, computed = job.split(lambda settings: settings.model in NETWORKS)
    if job.costs is None:
        yield from solomonoff.results(computed.pending)
    yield from Trainer(RulesTask)(trained)


FAMILY = Family(
    name="rules",
    settings=RulesSettings,
    preset=presets.preset,
    execute=_execute,
    title="Rule extrapolation",
    headline=("id_accuracy", "ood_finished", "ood_r1", "ood_r1_chance"),
    trainer=lambda base: Trainer(RulesTask),
    present=presenter(__name__),
)
