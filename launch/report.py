"""Redraws the tables, figures and report of one sweep, or overlays several.

python -m launch.report runs/entropy-quick
python -m launch.report runs/entropy-quick runs/entropy-paper --out=runs/both
"""

from collections.abc import Sequence

from sgjax import api, cli


def main(arguments: Sequence[str] | None = None) -> None:
    launcher = cli.Launcher(__doc__)
    launcher.add("out", "Where to write. By default one sweep's own directory, or runs/overlay.")
    with cli.reporting_errors():
        given, directories = launcher.parse(arguments)
        print(api.redraw(directories, given.get("out")))


if __name__ == "__main__":
    main()
