"""Redraws the tables, figures and report of one sweep, or overlays several.

python -m launch.report runs/entropy-quick
python -m launch.report runs/entropy-quick runs/entropy-paper --out=runs/both
python -m launch.report runs/mine --select_by=id_loss --baseline=model=transformer
"""

from collections.abc import Sequence

from sgjax import cli, command_line
from sgjax.commands import reporting
from sgjax.commands.report_state import ReportFlags


def main(arguments: Sequence[str] | None = None) -> None:
    launcher = command_line.Launcher(__doc__)
    launcher.add("out", "Where to write. By default one sweep's own directory, or runs/overlay.")
    launcher.add(
        "where", "Only the runs with these values, as model=cnn,seed=0,1. It goes to --out."
    )
    cli.add_report_flags(launcher)
    with command_line.reporting_errors():
        given, directories = launcher.parse(arguments)
        out = given.pop("out", None)
        where = given.pop("where", None)
        print(reporting.redraw(directories, out, ReportFlags.parse(given), where=where))


if __name__ == "__main__":
    main()
