"""The settings of a sweep over users' files."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from sgjax.data.columns import Columns
from sgjax.engine.settings import setting
from sgjax.errors import UsageError
from sgjax.families.pairs import corpus
from sgjax.seq2seq.architectures import MODELS
from sgjax.seq2seq.settings import Seq2SeqSettings, model_help


def _locating(default: Any, help: str) -> Any:
    """A setting that only says where the examples are. Their digest enters the run's id."""
    return setting(default, help, hashed_as="data_digest")


@dataclasses.dataclass(frozen=True)
class PairsSettings(Seq2SeqSettings):
    model: str = setting(
        "transformer", model_help([name for name in MODELS if name != "equivariant"])
    )
    train: str = _locating("", "The training file: SCAN lines, TSV, CSV or JSON Lines.")
    test: tuple[str, ...] = _locating((), "Test files. Every run is tested on all of them.")
    dev: str | None = _locating(None, "Gives id_accuracy. By default part of --train is held out.")
    ood_dev: str | None = _locating(None, "An out-of-distribution file to choose settings on.")
    source_column: str | None = _locating(None, "The inputs' column: a name, or a position from 0.")
    target_column: str | None = _locating(
        None, "The outputs' column: a name, or a position from 0."
    )
    category_column: str | None = _locating(
        None, "A column of the test files to report accuracy by."
    )
    header: bool | None = _locating(None, "Whether tables have a header: true, false or auto.")
    data_digest: str | None = setting(None, "Names the examples that were read.", derived=True)
    shared_with_test: tuple[str, ...] | None = setting(
        None,
        "The development splits that hold test examples.",
        derived=True,
        hashed_as="data_digest",
    )

    @property
    def files(self) -> corpus.Files:
        for flag in ("train", "test"):
            if not getattr(self, flag):
                raise UsageError(f"--{flag} is missing. Give --train=FILE and --test=FILE.")
        columns = Columns(self.source_column, self.target_column, self.category_column, self.header)
        return corpus.Files(self.train, self.test, self.dev, self.ood_dev, columns)

    def resolved(self) -> Self:
        if self.model == "equivariant":
            raise UsageError(
                "--model=equivariant must be told which words are alike, and files do not say. "
                "Use --model=lstm."
            )
        if self.data_seed is not None:
            raise UsageError("--data_seed does nothing here: every seed reads the same examples.")
        read = corpus.current(self.files)
        if self.patience and "id" in read.shared_with_test:
            raise UsageError(
                "--patience would stop on test examples, which the development split shares. "
                "Give a --dev file without them."
            )
        found = {"data_digest": read.digest, "shared_with_test": read.shared_with_test}
        return dataclasses.replace(super().resolved(), **found)  # type: ignore[arg-type]

    def development_metrics(self) -> Sequence[str]:
        paths, barred = {"id": self.dev, "ood_dev": self.ood_dev}, self.shared_with_test
        if barred is None:  # The first release recorded only the paths.
            tested = set(map(Path, self.test))
            barred = tuple(name for name, path in paths.items() if path and Path(path) in tested)
        splits = [
            name for name in ("id", "ood_dev")[: 1 + bool(self.ood_dev)] if name not in barred
        ]
        return [*(f"{s}_{kind}" for s in splits for kind in ("accuracy", "loss")), "train_loss"]
