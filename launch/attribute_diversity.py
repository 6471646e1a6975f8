"""Holds out a pair of attribute values in visual question answering, and measures the gap.

  python -m launch.attribute_diversity
  python -m launch.attribute_diversity --pair=cyan_cylinder --diversity=4,8,24 --out=runs/control
  python -m launch.attribute_diversity --pair=rubber_cylinder --export_data=split \\
      --clevr_scenes=CLEVR_val_scenes.json --clevr_questions=CLEVR_val_questions.json

Running a command again resumes it, and trains only the runs that are missing.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from sgjax import cli, command_line
from sgjax.errors import UsageError
from sgjax.families import diversity

_SPLIT_FLAGS = ("clevr_scenes", "clevr_questions", "pair")


def main(arguments: Sequence[str] | None = None) -> None:
    launcher = cli.SweepLauncher(diversity.FAMILY, __doc__)
    launcher.add("clevr_scenes", "An official scene file, which --export_data splits by --pair.")
    launcher.add("clevr_questions", "The official question file that goes with it.")
    launcher.add_export(_export)
    with command_line.reporting_errors():
        given = launcher.parse_flags(arguments)
        official = given.keys() & _SPLIT_FLAGS[:2]
        if official and given.keys() != {*_SPLIT_FLAGS, "export_data"}:
            raise UsageError(
                "Splitting official files trains nothing. Give --clevr_scenes, --clevr_questions, "
                "--pair and --export_data, and no other flag."
            )
        launcher.run(given)


def _export(directory: str, **given: Any) -> pd.DataFrame:
    if "clevr_scenes" not in given:
        return diversity.export_data(directory, **given)
    scenes, questions, pairs = (given[name] for name in _SPLIT_FLAGS)
    return pd.concat(
        diversity.split_clevr(scenes, questions, p, directory) for p in pairs.split(",")
    )


if __name__ == "__main__":
    main()
