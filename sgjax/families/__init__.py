"""One package for each family of experiments. Families never import each other."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etils import epath

from sgjax.analysis.section import Section
from sgjax.config.inputs import Fingerprint, Input
from sgjax.config.runs import Run
from sgjax.engine.experiment import Experiment
from sgjax.engine.pretraining import BaseWeights, untrained
from sgjax.engine.trainer import Trainer
from sgjax.engine.users_code import UsersCode
from sgjax.errors import UsageError, did_you_mean
from sgjax.tables import Tables

BUILT_IN = ("entropy", "pairs", "rules", "diversity", "complexity", "masking")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family(Experiment):
    """An experiment, and how to show its results.

    Attributes:
        title: Heads the report.
        headline: The metrics that the terminal and the report's first table show.
        present: Makes the report's figures and findings from the tables alone.
        workload: What a dry run adds, given the runs and the directory.
        trainer: For `sgjax.load`, where `execute` is no Trainer: the one that it calls, given a
            way to the weights that runs build on.
        afterwards: Writes more, once the runs that a command asked for are finished.
        saved_data: For `sgjax.load`: a run's data, if its inputs have kept them in the directory.
    """

    title: str
    headline: Sequence[str]
    present: Callable[[Tables], Sequence[Section]]
    workload: Callable[[Sequence[Run], epath.Path], str] = lambda runs, directory: ""
    trainer: Callable[[BaseWeights], Trainer] | None = None
    afterwards: Callable[[Sequence[Run], Any, epath.Path], None] = lambda runs, options, out: None
    saved_data: Callable[[Any, Mapping[str, Fingerprint], epath.Path], Any] = lambda *_: None

    def all_inputs(self) -> list[Input]:
        """Its own and, last since it is traced on their data, the user's code."""
        if self.trainer is None and not isinstance(self.execute, Trainer):
            return list(self.inputs)
        return [*self.inputs, UsersCode(self.trainer_with(untrained), self.settings)]

    def trainer_with(self, base: BaseWeights) -> Trainer:
        found = self.trainer(base) if self.trainer else self.execute
        if not isinstance(found, Trainer):
            raise UsageError(f"The {self.name} family has no Trainer. Give its Family a `trainer`.")
        return found


def presenter(package: str) -> Callable[[Tables], Sequence[Section]]:
    """The `present` of a package's module `figures`, imported late since matplotlib is slow."""
    return lambda tables: importlib.import_module(f"{package}.figures").present(tables)


def load(name: str) -> Family:
    """A built-in family. The name may come from someone else's files, so nothing else loads."""
    if name not in BUILT_IN:
        raise UsageError(
            f"The family {name!r} is unknown.{did_you_mean(name, BUILT_IN)} "
            f"Choose from: {', '.join(BUILT_IN)}. A family of your own is run by its own script, "
            "or given as family= in Python."
        )
    return importlib.import_module(f"{__name__}.{name}").FAMILY
