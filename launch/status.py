"""Shows each run's settings, step and time left, while a sweep trains or after it.

python -m launch.status runs/entropy-quick
"""

from collections.abc import Sequence

from sgjax import command_line
from sgjax.commands.status import status
from sgjax.errors import UsageError


def main(arguments: Sequence[str] | None = None) -> None:
    with command_line.reporting_errors():
        _, directories = command_line.Launcher(__doc__).parse(arguments)
        if len(directories) != 1:
            raise UsageError("Name the directory of one sweep.")
        print(status(directories[0]))


if __name__ == "__main__":
    main()
