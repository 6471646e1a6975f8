"""Generalization complexity: the Scylla tasks (Qi et al., 2024), for any language model."""

from sgjax.engine.trainer import Trainer, TrainSome
from sgjax.families import Family, presenter
from sgjax.families.complexity import llm_eval, presets
from sgjax.families.complexity.answers import solve, verify
from sgjax.families.complexity.corpus import Instances
from sgjax.families.complexity.llm_eval import rescore
from sgjax.families.complexity.replies import extract
from sgjax.families.complexity.settings import ComplexityOptions, ComplexitySettings
from sgjax.families.complexity.task import ComplexityTask

__all__ = ["FAMILY", "extract", "rescore", "solve", "verify"]


FAMILY = Family(
    name="complexity",
    settings=ComplexitySettings,
    options=ComplexityOptions,
    preset=presets.preset,
    execute=TrainSome(
        Trainer(ComplexityTask), lambda settings: settings.from_scratch, llm_eval.results
    ),
    saved_data=lambda settings, inputs, directory: Instances.of(settings).arrays(),
    title="Generalization complexity",
    headline=("id_accuracy", "ood_accuracy", "generalization_score", "parse_rate"),
    present=presenter(__name__),
    workload=llm_eval.workload,
)
