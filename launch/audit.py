"""Says whether a split is hard, and why. It trains nothing.

python -m launch.audit --train=train.txt --test=test.txt
python -m launch.audit --generator=examples.modular:generate --generator.fraction=0.5
python -m launch.audit --train=train.txt --test=test.txt --slots='^(?P<verb>\\w+)' --json
"""

import sys
from collections.abc import Sequence

from sgjax import command_line, files
from sgjax.analysis.export.figures import save_figure
from sgjax.config.settings import specs
from sgjax.errors import UsageError
from sgjax.families import pairs
from sgjax.families.pairs import audit_figure


def main(arguments: Sequence[str] | None = None) -> None:
    launcher = command_line.Launcher(__doc__)
    declared = specs(pairs.FAMILY.settings)
    launcher.add("train", declared["train"].help)
    launcher.add("test", "Test files, separated by commas. They are taken together.")
    launcher.add("generator", declared["generator"].help)
    launcher.add_spec(declared["generator_knobs"], "Flags")
    launcher.add("seed", "The seed of the run whose generated examples are audited. By default 0.")
    for name in ("source_column", "target_column", "header"):
        launcher.add(name, declared[name].help)
    launcher.add("characters", declared["characters"].help, switch=True)
    launcher.add("slots", "A regular expression for the inputs. Each named group is a slot.")
    launcher.add("json", "Print everything as JSON, in place of the short table.", switch=True)
    launcher.add("out", "Where audit.png, audit.pdf and audit.json go. By default runs/audit.")
    with command_line.reporting_errors():
        given = launcher.parse_flags(arguments)
        as_json = given.pop("json", False)
        out = files.as_path(given.pop("out", "runs/audit"))
        if out.exists() and not out.is_dir():
            raise UsageError(f"--out={out} is a file. Choose a directory.")
        found = pairs.audit(given.pop("train", ""), given.pop("test", ""), **given)
        print(found.to_json() if as_json else found)
        save_figure(audit_figure.draw(found), out, "audit")
        files.write_atomically(out / "audit.json", found.to_json() + "\n")
        print(f"Figure: {out / 'audit.png'}", file=sys.stderr)


if __name__ == "__main__":
    main()
