"""Trains models at several levels of entropy, and draws their accuracy with error bars.

  python -m launch.entropy_sweep
  python -m launch.entropy_sweep --entropy=0,1.5,3 --seeds=0-4 --out=runs/mine

Running a command again resumes it, and trains only the runs that are missing.
"""

from collections.abc import Sequence

from sgjax import cli
from sgjax.engine.options import split_options
from sgjax.errors import UsageError
from sgjax.families import entropy


def main(arguments: Sequence[str] | None = None) -> None:
    launcher = cli.SweepLauncher(entropy.FAMILY, __doc__)
    launcher.add("export_data", "Train nothing, and write the data into this directory.")
    with cli.reporting_errors():
        given = launcher.parse_flags(arguments)
        directory = given.pop("export_data", None)
        if directory == "":
            raise UsageError("--export_data is empty. Name a directory.")
        if directory is None or given.get("dry_run"):
            launcher.run(given)
            return
        settings = {k: v for k, v in split_options(given)[1].items() if k not in ("out", "dry_run")}
        folders = entropy.export_data(directory, **settings)
        print(folders[["folder", "entropy_actual"]].to_string(index=False))


if __name__ == "__main__":
    main()
