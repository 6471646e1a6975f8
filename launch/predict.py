"""Translates inputs with the finished runs of a sweep.

  python -m launch.predict runs/entropy-quick "jump twice and walk left"
  python -m launch.predict runs/entropy-quick --where=entropy=3,seed=0 < commands.txt

Without inputs on the command line, it reads one from each line of standard input.
"""

import sys
from collections.abc import Sequence
from typing import Any

import sgjax
from sgjax import command_line
from sgjax.analysis.lines import show_value
from sgjax.analysis.narrowing import assignments


def main(arguments: Sequence[str] | None = None) -> None:
    launcher = command_line.Launcher(__doc__)
    launcher.add("where", "Only the runs with these values, as entropy=3,seed=0 or run_id=...")
    with command_line.reporting_errors():
        given, rest = launcher.parse(arguments)
        if not rest:
            raise sgjax.UsageError("No sweep was given. Name its directory, then the inputs.")
        directory, *inputs = rest
        if not inputs and not sys.stdin.isatty():
            inputs = [line for line in sys.stdin.read().splitlines() if line.strip()]
        table = sgjax.predict(directory, inputs, **_conditions(given.get("where", "")))
        for text, rows in table.groupby("input", sort=False):
            runs = rows.drop(columns=["input", "output"]).map(show_value).to_string(index=False)
            print(f"IN: {text}")
            for run, output in zip(runs.splitlines(), ["output", *rows.output], strict=True):
                print(f"  {run}  {output}")


def _conditions(text: str) -> dict[str, Any]:
    conditions = assignments(text, "where", "entropy=3,seed=0") if text.strip(", ") else {}
    if "family" in conditions:  # To `predict` this is an argument, not a condition.
        raise sgjax.UsageError(
            f"--where={text} names the family, and a sweep has only one. Leave that out."
        )
    return conditions


if __name__ == "__main__":
    main()
