"""What the data alone say about a test score: leaks from training, and ceilings."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgjax.data.examples import Examples
from sgjax.data.pairs import Pairs, row_hashes
from sgjax.data.parsing import IGNORED
from sgjax.data.vocabulary import Vocabulary

FACTS = ("in_train", "in_id", "contradicted", "unknown_input", "unwritable", "ceiling")
_MOST = 0.5
_ROUNDING = 1e-9
_EXAMPLES_TO_COMPARE = 64


@dataclasses.dataclass(frozen=True)
class Split:
    """Arrays [row]. An example with several accepted answers has a row for each.

    Attributes:
        example: The first row of its example.
        source: Equal for the inputs that a model cannot tell apart.
        writable: Whether every word of the target is in a training output.
        possible: Whether each is in the vocabulary, so that a model could copy it at least.
        in_training: Whether training has its input with one of its example's answers.
        in_id: Whether the split "id" has it, and training does not.
        contradicted: Whether training has its input, but only with other outputs.
        unknown: Whether its input has a word that training lacks.
    """

    example: np.ndarray
    source: np.ndarray
    target: np.ndarray
    writable: np.ndarray
    possible: np.ndarray
    in_training: np.ndarray
    in_id: np.ndarray
    contradicted: np.ndarray
    unknown: np.ndarray

    @functools.cached_property
    def counted(self) -> np.ndarray:
        """A mask of one row for each example."""
        return self.example == np.arange(len(self.example))

    def best(self, marks: np.ndarray) -> np.ndarray:
        """Gives each row the highest mark among its example's rows."""
        return best_of_example(marks, self.example)

    def facts(
        self, name: str, has_accuracy: bool, part: np.ndarray | None = None, suffix: str = ""
    ) -> dict[str, float]:
        """Columns of results.csv for the rows of `part`. Each is a share of their examples."""
        part = np.ones(len(self.example), bool) if part is None else part
        counted = part & self.counted
        found = {
            "in_train": self.in_training[counted].mean(),
            "unknown_input": self.unknown[counted].mean(),
            "unwritable": 1 - self.best(self.writable)[counted].mean(),
        }
        if has_accuracy:
            columns = {"source": self.source, "target": self.target, "example": self.example}
            rows = pd.DataFrame(columns)[part & self.possible].drop_duplicates()
            votes = rows.groupby(["source", "target"]).size()
            found["contradicted"] = self.contradicted[counted].mean()
            found["ceiling"] = votes.groupby("source").max().sum() / counted.sum()
        if name != "id":
            found["in_id"] = self.in_id[counted].mean()
        return {f"{name}_{fact}{suffix}": float(share) for fact, share in found.items()}


def best_of_example(marks: np.ndarray, example: np.ndarray) -> np.ndarray:
    best = np.zeros_like(marks)
    np.maximum.at(best, example, marks)
    return best[example]


class Known(NamedTuple):
    """What a run sees, or is steered by, before it is tested. The arrays are hashes."""

    trained_inputs: np.ndarray
    trained_pairs: np.ndarray
    id_pairs: np.ndarray
    written_words: set[str]
    vocabulary: Vocabulary


def compare(encoded: Examples, files: Sequence[Pairs], known: Known) -> Split:
    """Compares the files of a split with training."""
    counts = True if encoded.loss_mask is None else np.asarray(encoded.loss_mask)
    unknown_in_target = known.vocabulary.is_unknown(np.asarray(encoded.target)) & counts
    unwritten = [pairs.outside(pairs.counted_target, known.written_words) for pairs in files]
    starts = np.cumsum([0, *map(len, files)])
    example = np.hstack([pairs.first_rows + at for pairs, at in zip(files, starts, strict=False)])
    same_input = np.isin(np.hstack([pairs.source.hashes for pairs in files]), known.trained_inputs)
    hashes = np.hstack([pairs.pair_hashes for pairs in files])
    in_training = best_of_example(np.isin(hashes, known.trained_pairs), example)
    return Split(
        example,
        source=_what_is_read(encoded),
        target=np.hstack([pairs.target.hashes for pairs in files]),
        writable=~np.hstack(unwritten),
        possible=~unknown_in_target.any(1),
        in_training=in_training,
        in_id=best_of_example(np.isin(hashes, known.id_pairs), example) & ~in_training,
        contradicted=same_input & ~in_training,
        unknown=np.asarray(known.vocabulary.is_unknown(np.asarray(encoded.source)).any(1)),
    )


def _what_is_read(encoded: Examples) -> np.ndarray:
    """[row]: a hash of all that a model gets before it chooses a token."""
    given = encoded.target * ~encoded.loss_mask if encoded.loss_mask is not None else None
    arrays = [encoded.source_positions, encoded.target_positions, encoded.vectors, given]
    hashes = row_hashes(np.asarray(encoded.source))
    for array in (array for array in arrays if array is not None):
        hashes = pd.util.hash_array(hashes) + row_hashes(np.asarray(array))
    return hashes


def mostly_ignored(train: Pairs) -> bool:
    """Whether -100 is the commonest word of the targets, as in tags."""
    counts = train.target.counts(len(train.words))
    return len(counts) > 0 and train.words[int(counts.argmax())] == IGNORED


def values_come_next(train: Examples) -> bool:
    """Whether the next vector holds each value to predict, as in in-context learning."""
    if train.vectors is None or train.values is None:
        return False
    first = train.take(slice(_EXAMPLES_TO_COMPARE))
    values, following = np.asarray(first.values)[:, :-2], np.asarray(first.vectors)[:, 1:-1]
    is_asked = ~np.isnan(values) & (values != 0) & following.any(-1, keepdims=True)
    is_shown = (values[..., None] == following[:, :, None]).any(-1)
    return len(np.unique(values[is_asked])) > 1 and bool(is_shown[is_asked].all())


def warnings(runs: pd.DataFrame, whole_words: bool) -> Iterator[str]:
    """Yields warnings from the columns of `Split.facts`. A row is a run or a condition's mean."""
    columns = [name for name in runs if name.partition("[")[0].endswith("_in_train")]
    for column in columns:
        head, bracket, rest = column.partition("[")
        split, file = head.removesuffix("_in_train"), bracket + rest
        if not file and any(other.startswith(f"{column}[") for other in columns):
            continue  # Each of its files is checked.
        facts = {
            fact: runs.get(f"{split}_{fact}{file}", pd.Series(dtype=float)).dropna()
            for fact in FACTS
        }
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
        score = "accuracy" if len(facts["ceiling"]) else "loss"
        rest = f"{split}_{score}_unseen{file} is the {score} on the rest."
        rest = f"Its {score} shows no generalization." if leaked.min() == 1 else rest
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
    if split == "id":
        return
    causes = []
    if (unwritable := facts["unwritable"]).max() > 0:
        causes.append(f"{share(unwritable)} need a word that no training output has.")
    if not (ceiling := facts["ceiling"]).min() < 1 - _ROUNDING:
        if causes and len(ceiling):
            yield f"{causes[0]} Only copying it from the input, as --copy_source can, is right."
        elif causes:
            yield f"{causes[0]} Its loss counts that as the token for unknown words."
        return
    if (ceiling + unwritable).min() < 1 - _ROUNDING:
        causes.append(
            "Some inputs have several outputs, and a model gives one. If any of them is right, "
            "list them as one example's answers or, for files, give --any_answer."
        )
    lowest = f"{np.floor(1000 * ceiling.min() + _ROUNDING) / 1000:.3f}"
    where = " in some conditions" if ceiling.max() - ceiling.min() > 0.005 else ""
    yield f"Exact match on {split}{file} has a ceiling of {lowest}{where}. {' '.join(causes)}"
