"""Scores a model on familiar and unfamiliar inputs at five levels of task complexity.

  python -m launch.generalization_complexity
  python -m launch.generalization_complexity --model=hf:HuggingFaceTB/SmolLM2-135M-Instruct
  python -m launch.generalization_complexity --endpoint=http://127.0.0.1:8080/v1 --model=NAME

Running a command again resumes it, and repeats no finished run or request.
"""

from collections.abc import Sequence

from sgjax import cli
from sgjax.families import complexity


def main(arguments: Sequence[str] | None = None) -> None:
    cli.launch(complexity.FAMILY, __doc__, arguments)


if __name__ == "__main__":
    main()
