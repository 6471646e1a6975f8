"""The public names for writing a family of experiments. docs/guide/tutorial.md shows how."""

from collections.abc import Callable, Sequence

from sgjax.analysis.section import Section
from sgjax.cli import launch
from sgjax.config.settings import setting
from sgjax.data.examples import Examples
from sgjax.data.strata import LengthBound
from sgjax.data.vocabulary import EOS, PAD, Vocabulary
from sgjax.engine.optim import NetworkSettings, NetworkTask
from sgjax.engine.task import FOR_HOST, EarlyStop, Task, TrainingSettings
from sgjax.engine.trainer import Trainer
from sgjax.families import Family
from sgjax.families.sequences import sequence_warnings
from sgjax.seq2seq.recipes import recipe
from sgjax.seq2seq.settings import Seq2SeqSettings
from sgjax.seq2seq.task import Seq2SeqTask
from sgjax.store.tables import Tables

__all__ = [
    "EOS",
    "FOR_HOST",
    "PAD",
    "EarlyStop",
    "Examples",
    "Family",
    "LengthBound",
    "NetworkSettings",
    "NetworkTask",
    "Section",
    "Seq2SeqSettings",
    "Seq2SeqTask",
    "Tables",
    "Task",
    "Trainer",
    "TrainingSettings",
    "Vocabulary",
    "accuracy_against",
    "launch",
    "recipe",
    "setting",
]


def accuracy_against(
    x: str, metric: str = "ood_accuracy", reference: str = "id_accuracy"
) -> Callable[[Tables], Sequence[Section]]:
    """A family's `present`: an accuracy against the numeric setting `x`, and learning curves."""

    def present(tables: Tables) -> list[Section]:
        from sgjax.analysis import overview  # Training need not wait for matplotlib to load.

        return [
            overview.against_setting(tables, x, metric, reference),
            overview.during_training(tables, [reference, metric], by=x),
            Section("", warnings=sequence_warnings(tables)),
        ]

    return present
