"""What the data alone say about a test score: leaks from training, and ceilings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgjax.data.examples import Examples
from sgjax.data.readers.pairs import Pairs
from sgjax.data.vocabulary import UNKNOWN

_MOST = 0.5
_ROUNDING = 1e-9


class Split(NamedTuple):
    """Arrays [row]. An example with several accepted answers has a row for each.

    Attributes:
        example: The first row of its example.
        source: Equal for the inputs that a model cannot tell apart.
        writable: Whether every word of the target is in a training output.
        in_training: Whether training has its input with one of its example's answers.
        in_id: Whether the split "id" has it, and training does not.
        contradicted: Whether training has its input, but only with other outputs.
        unknown: Whether its input has a word that training lacks.
    """

    example: np.ndarray
    source: np.ndarray
    target: np.ndarray
    writable: np.ndarray
    in_training: np.ndarray
    in_id: np.ndarray
    contradicted: np.ndarray
    unknown: np.ndarray

    @property
    def counted(self) -> np.ndarray:
        """A mask of one row for each example."""
        return self.example == np.arange(len(self.example))

    def best(self, marks: np.ndarray) -> np.ndarray:
        """Gives each row the highest mark among its example's rows."""
        return best_of_example(marks, self.example)

    def facts(
        self, name: str, part: np.ndarray | None = None, suffix: str = ""
    ) -> dict[str, float]:
        """Columns of results.csv for the rows of `part`. Each is a share of their examples."""
        part = np.ones(len(self.example), bool) if part is None else part
        counted = part & self.counted
        rows = pd.DataFrame({"source": self.source, "target": self.target, "example": self.example})
        votes = rows[part & self.writable].drop_duplicates().groupby(["source", "target"]).size()
        found = {
            "in_train": self.in_training[counted].mean(),
            "contradicted": self.contradicted[counted].mean(),
            "unknown_input": self.unknown[counted].mean(),
            "unwritable": 1 - self.best(self.writable)[counted].mean(),
            "ceiling": votes.groupby("source").max().sum() / counted.sum(),
        }
        if name != "id":
            found["in_id"] = self.in_id[counted].mean()
        return {f"{name}_{fact}{suffix}": float(share) for fact, share in found.items()}


def best_of_example(marks: np.ndarray, example: np.ndarray) -> np.ndarray:
    best = np.zeros_like(marks)
    np.maximum.at(best, example, marks)
    return best[example]


class Known(NamedTuple):
    """The hashes of what a run sees, or is steered by, before it is tested."""

    trained_inputs: np.ndarray
    trained_pairs: np.ndarray
    id_pairs: np.ndarray


def compare(encoded: Examples, files: Sequence[Pairs], known: Known) -> Split:
    """Compares the files of a split with training."""
    source, target = map(np.asarray, encoded)
    starts = np.cumsum([0, *map(len, files)])
    example = np.hstack([pairs.first_rows + at for pairs, at in zip(files, starts, strict=False)])
    same_input = np.isin(np.hstack([pairs.source.hashes for pairs in files]), known.trained_inputs)
    hashes = np.hstack([pairs.pair_hashes for pairs in files])
    in_training = best_of_example(np.isin(hashes, known.trained_pairs), example)
    return Split(
        example,
        source=pd.util.hash_array(np.array([row.tobytes() for row in source], object)),
        target=np.hstack([pairs.target.hashes for pairs in files]),
        writable=(target != UNKNOWN).all(1),
        in_training=in_training,
        in_id=best_of_example(np.isin(hashes, known.id_pairs), example) & ~in_training,
        contradicted=same_input & ~in_training,
        unknown=(source == UNKNOWN).any(1),
    )


def warnings(runs: pd.DataFrame, whole_words: bool) -> Iterator[str]:
    """Yields warnings from the columns of `Split.facts`. A row is a run or a condition's mean."""
    columns = [name for name in runs if name.partition("[")[0].endswith("_in_train")]
    for column in columns:
        head, bracket, rest = column.partition("[")
        split, file = head.removesuffix("_in_train"), bracket + rest
        if not file and any(other.startswith(f"{column}[") for other in columns):
            continue  # Each of its files is checked.
        facts = {
            fact: runs[f"{split}_{fact}{file}"].dropna()
            for fact in ("in_train", "contradicted", "unknown_input", "unwritable", "ceiling")
        }
        facts["in_id"] = runs.get(f"{split}_in_id{file}", pd.Series(dtype=float)).dropna()
        if len(facts["in_train"]):
            yield from _warnings_of_split(split, file, facts, whole_words)


def _warnings_of_split(
    split: str, file: str, facts: Mapping[str, pd.Series], whole_words: bool
) -> Iterator[str]:
    def share(values: pd.Series) -> str:
        percent = "Under 1%" if values.max() < 0.01 else f"{values.max():.0%}"
        varies = f"{values.min():.0%}" != f"{values.max():.0%}" and values.max() >= 0.01
        if varies:
            percent = f"Up to {percent}"
        return f"{percent} of the examples of {split}{file}"

    least = _MOST if split == "id" else 0  # Drawn like the training examples, some will repeat.
    leaked = facts["in_train"]
    is_deliberate = split == "id" and leaked.min() == 1  # A finite task may have no others.
    if leaked.max() > least and not is_deliberate:
        rest = f"{split}_accuracy_unseen{file} is the accuracy on the rest."
        rest = "Its accuracy shows no generalization." if leaked.min() == 1 else rest
        if facts["in_id"].max() > 0:  # The holdout may have taken some from the training file.
            rest += f" With those in id, the share is {(leaked + facts['in_id']).max():.0%}."
        yield f"{share(leaked)} are also in training. {rest}"
    if (contradicted := facts["contradicted"]).max() > least:
        yield (
            f"{share(contradicted)} have an input that training gives other outputs. A model that "
            "fits its training gets them wrong."
        )
    if (unknown := facts["unknown_input"]).max() >= _MOST:
        message = f"{share(unknown)} have an input word that training lacks."
        if whole_words:
            message += " If their symbols have no spaces between them, give --characters."
        yield message
    if split != "id" and (ceiling := facts["ceiling"]).min() < 1 - _ROUNDING:
        causes = []
        if (unwritable := facts["unwritable"]).max() > 0:
            causes.append(f"{share(unwritable)} need a word that no training output has.")
        if (ceiling + unwritable).min() < 1 - _ROUNDING:
            causes.append(
                "Some inputs have several outputs, and a model gives one. If any of them is right, "
                "list them as one example's answers or, for files, give --any_answer."
            )
        lowest = f"{np.floor(1000 * ceiling.min() + _ROUNDING) / 1000:.3f}"
        where = " in some conditions" if ceiling.max() - ceiling.min() > 0.005 else ""
        yield f"Exact match on {split}{file} has a ceiling of {lowest}{where}. {' '.join(causes)}"
