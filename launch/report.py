"""Redraws the tables, figures and report of one sweep, or overlays several.

python -m launch.report runs/entropy-quick
python -m launch.report runs/entropy-quick runs/entropy-paper --out=runs/both
python -m launch.report runs/mine --select_by=id_loss --baseline=model=transformer
"""

from collections.abc import Sequence

from sgjax import api, cli
from sgjax.analysis.comparisons import Extras


def main(arguments: Sequence[str] | None = None) -> None:
    launcher = cli.Launcher(__doc__)
    launcher.add("out", "Where to write. By default one sweep's own directory, or runs/overlay.")
    launcher.add_report_flags()
    with cli.reporting_errors():
        given, directories = launcher.parse(arguments)
        out = given.pop("out", None)
        print(api.redraw(directories, out, Extras(**given)))


if __name__ == "__main__":
    main()
