"""A JAX sweep engine for research on systematic generalization.

The names below are public, with those that docs/reference/python.md lists. All else may change.
"""

from sgjax.api import find, merge, plan, report, sweep
from sgjax.commands.loading import load
from sgjax.commands.plotting import plot
from sgjax.commands.prediction import predict
from sgjax.errors import UsageError
from sgjax.families.pairs.reading import read_pairs
from sgjax.version import __version__

__all__ = [
    "UsageError",
    "__version__",
    "find",
    "load",
    "merge",
    "plan",
    "plot",
    "predict",
    "read_pairs",
    "report",
    "sweep",
]
