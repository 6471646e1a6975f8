"""Trains models at several levels of entropy, and draws their accuracy with error bars.

  python -m launch.entropy_sweep
  python -m launch.entropy_sweep --entropy=0,1.5,3 --seeds=0-4 --out=runs/mine

Running a command again resumes it, and trains only the runs that are missing.
"""

from collections.abc import Sequence

from sgjax import cli, command_line
from sgjax.families import entropy

_SHOWN = ["folder", "entropy_actual"]


def main(arguments: Sequence[str] | None = None) -> None:
    launcher = cli.SweepLauncher(entropy.FAMILY, __doc__)
    launcher.add_export(lambda directory, **given: entropy.export_data(directory, **given)[_SHOWN])
    with command_line.reporting_errors():
        launcher.run(launcher.parse_flags(arguments))


if __name__ == "__main__":
    main()
