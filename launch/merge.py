"""Joins sweeps that were trained apart, as on different machines, into one.

  python -m launch.merge runs/laptop runs/colab --out=runs/all

Their seeds pool, and a run that several have counts once. Only --out changes.
"""

from collections.abc import Sequence

from sgjax import command_line
from sgjax.commands import merging


def main(arguments: Sequence[str] | None = None) -> None:
    launcher = command_line.Launcher(__doc__)
    launcher.add("out", "A new directory, or a sweep to merge into.")
    with command_line.reporting_errors():
        given, directories = launcher.parse(arguments)
        print(merging.merge(directories, given.get("out")))


if __name__ == "__main__":
    main()
