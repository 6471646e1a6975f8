"""Deletes some finished runs of a sweep, and frees their weights.

  python -m launch.remove runs/mine --where=learning_rate=0.1
  python -m launch.remove runs/mine --where=learning_rate=0.1 --yes

Without --yes it only lists them.
"""

from collections.abc import Sequence

from sgjax import command_line
from sgjax.commands.removing import remove
from sgjax.errors import UsageError


def main(arguments: Sequence[str] | None = None) -> None:
    launcher = command_line.Launcher(__doc__)
    launcher.add("where", "The runs with these values, as model=cnn,seed=0,1 or status=diverged.")
    launcher.add("yes", "Delete them.", switch=True)
    with command_line.reporting_errors():
        given, directories = launcher.parse(arguments)
        if len(directories) != 1 or not given.get("where"):
            raise UsageError("Name the directory of one sweep, and its runs as --where=seed=3.")
        print(remove(directories[0], given["where"], given.get("yes", False)))


if __name__ == "__main__":
    main()
