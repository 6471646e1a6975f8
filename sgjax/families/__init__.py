"""One package for each family of experiments. Families never import each other."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etils import epath

from sgjax.analysis.section import Section
from sgjax.config.inputs import Fingerprint
from sgjax.config.runs import Run
from sgjax.engine.job import Experiment
from sgjax.errors import UsageError, did_you_mean
from sgjax.store.tables import Tables

BUILT_IN = ("entropy", "pairs", "rules", "diversity", "complexity", "masking")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family(Experiment):
    """An experiment, and how to show its results.

    Attributes:
        title: Heads the report.
        headline: The metrics that the terminal and the report's first table show.
        present: Makes the report's figures and findings from the tables alone.
        report_folder: Inside the sweep's directory, if the report is not to replace the one there.
        workload: What a dry run adds, given the runs and the directory.
        afterwards: Writes more, once the runs that a command asked for are finished.
        saved_data: For `sgjax.load`: a run's data, if its inputs have kept them in the directory.
        saved_examples: Likewise, the Corpus of a run on sequences.
    """

    title: str
    headline: Sequence[str]
    present: Callable[[Tables], Sequence[Section]]
    report_folder: str = ""
    workload: Callable[[Sequence[Run], epath.Path], str] = lambda runs, directory: ""
    afterwards: Callable[[Sequence[Run], Any, epath.Path], None] = lambda runs, options, out: None
    saved_data: Callable[[Any, Mapping[str, Fingerprint], epath.Path], Any] = lambda *_: None
    saved_examples: Callable[[Any, Mapping[str, Fingerprint], epath.Path], Any] = lambda *_: None


def presenter(package: str) -> Callable[[Tables], Sequence[Section]]:
    """Wraps a package's `figures.present`, imported lazily since matplotlib is slow."""
    return lambda tables: importlib.import_module(f"{package}.figures").present(tables)


def load(name: str) -> Family:
    """Imports a built-in family, and nothing else: the name may come from someone else's files."""
    if name not in BUILT_IN:
        raise UsageError(
            f"The family {name!r} is unknown.{did_you_mean(name, BUILT_IN)} "
            f"Choose from: {', '.join(BUILT_IN)}. A family of your own is run by its own script, "
            "or given as family= in Python."
        )
    return importlib.import_module(f"{__name__}.{name}").FAMILY
