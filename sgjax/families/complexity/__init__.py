"""Generalization complexity: the Scylla tasks (Qi et al., 2024), for any language model."""

from collections.abc import Iterator

from sgjax.config.runs import Result
from sgjax.engine.experiment import Job
from sgjax.engine.trainer import Trainer
from sgjax.families import Family, presenter
from sgjax.families.complexity import interview, presets
from sgjax.families.complexity.answers import solve, verify
from sgjax.families.complexity.interview import rescore
from sgjax.families.complexity.replies import extract
from sgjax.families.complexity.settings import ComplexityOptions, ComplexitySettings
from sgjax.families.complexity.task import ComplexityTask

__all__ = ["FAMILY", "extract", "rescore", "solve", "verify"]


def _execute(job: Job) -> Iterator[Result]:
    trained, asked = job.split(lambda settings: settings.from_scratch)
    if job.costs is None:
        yield from interview.results(asked)
    yield from Trainer(ComplexityTask)(trained)


FAMILY = Family(
    name="complexity",
    settings=ComplexitySettings,
    options=ComplexityOptions,
    preset=presets.preset,
    execute=_execute,
    title="Generalization complexity",
    headline=("id_accuracy", "ood_accuracy", "generalization_score", "parse_rate"),
    trainer=lambda base: Trainer(ComplexityTask),
    present=presenter(__name__),
    workload=interview.workload,
)
