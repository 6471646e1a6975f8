"""Trains next-token models on words that obey two rules, and prompts them to break one.

  python -m launch.rule_extrapolation
  python -m launch.rule_extrapolation --language=L3,L5 --model=transformer --as_published=true,false

Running a command again resumes it, and trains only the runs that are missing.
"""

from collections.abc import Sequence

from sgjax import cli
from sgjax.families import rules


def main(arguments: Sequence[str] | None = None) -> None:
    cli.launch(rules.FAMILY, __doc__, arguments)


if __name__ == "__main__":
    main()
