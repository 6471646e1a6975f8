"""Trains matched societies of cells that differ only in which evidence each cell may read.

  python -m launch.evidence_masking
  python -m launch.evidence_masking --arm=restricted_marked,global_marked --seeds=0-9

Running a command again resumes it, and trains only the runs that are missing.
"""

from collections.abc import Sequence

from sgjax import cli
from sgjax.families import masking


def main(arguments: Sequence[str] | None = None) -> None:
    cli.launch(masking.FAMILY, __doc__, arguments)


if __name__ == "__main__":
    main()
