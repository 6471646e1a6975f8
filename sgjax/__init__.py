"""A JAX sweep engine for research on systematic generalization.

The names below are public, with those that docs/reference/python.md lists. All else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sgjax.errors import UsageError
from sgjax.version import __version__

if TYPE_CHECKING:
    from sgjax.api import find, merge, plan, report, sweep
    from sgjax.commands.loading import load
    from sgjax.commands.measuring import measure
    from sgjax.commands.plotting import heatmap, plot
    from sgjax.commands.prediction import predict
    from sgjax.commands.tabulating import onset, table
    from sgjax.families.pairs.reading import read_pairs

__all__ = [
    "UsageError",
    "__version__",
    "find",
    "heatmap",
    "load",
    "measure",
    "merge",
    "onset",
    "plan",
    "plot",
    "predict",
    "read_pairs",
    "report",
    "sweep",
    "table",
]

# Each is imported at its first use, so that `launch.status` need not wait for JAX.
_MODULES = {
    **dict.fromkeys(["find", "merge", "plan", "report", "sweep"], "api"),
    "load": "commands.loading",
    "measure": "commands.measuring",
    **dict.fromkeys(["heatmap", "plot"], "commands.plotting"),
    "predict": "commands.prediction",
    **dict.fromkeys(["onset", "table"], "commands.tabulating"),
    "read_pairs": "families.pairs.reading",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'sgjax' has no attribute {name!r}")
        return getattr(importlib.import_module(f"sgjax.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
