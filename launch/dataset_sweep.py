"""Trains models on your own input and output pairs, from files or from a generator.

  python -m launch.dataset_sweep --train=train.txt --test=test.txt
  python -m launch.dataset_sweep --train=train.tsv --dev=dev.tsv --test=gen.tsv \\
      --category_column=2 --model=transformer,lstm --out=runs/my-pairs
  python -m launch.dataset_sweep --generator=mine:generate --generator.longest=3,5,8

Running a command again resumes it. After a file is edited, its runs are trained afresh.
"""

from collections.abc import Sequence

from sgjax import cli
from sgjax.families import pairs


def main(arguments: Sequence[str] | None = None) -> None:
    cli.launch(pairs.FAMILY, __doc__, arguments)


if __name__ == "__main__":
    main()
