"""Cuts one file of pairs by lists of indices, as CFQ and SCAN give their MCD splits."""

import json
from pathlib import Path

import numpy as np

from sgjax.data.pairs import Pairs
from sgjax.data.readers.formats import check_readable
from sgjax.data.readers.lines import opened
from sgjax.errors import UsageError

# An MCD split's development set is as far from training as its test set is.
_SPLITS = {"train": "train", "test": "ood", "dev": "ood_dev", "val": "ood_dev"}
_FORM = 'Write it as {"train": [0, 1], "test": [2]}, counting examples from 0.'


def split_by(path: Path, pairs: Pairs) -> dict[str, Pairs]:
    """The splits "train", "ood" and perhaps "ood_dev". A key need only start with its name."""
    check_readable(path)
    try:
        with opened(path) as file:
            listed = dict(json.load(file))
    except UsageError:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} holds no lists of indices ({error}). {_FORM}") from None
    found, taken = {}, set[int]()
    # An index counts the file's rows, of which one may have several answers.
    counts = np.unique_counts(pairs.first_rows).counts
    ends = counts.cumsum()
    for key, rows in listed.items():
        name = next(
            (name for start, name in _SPLITS.items() if key.lower().startswith(start)), None
        )
        if name is None or not isinstance(rows, list) or not rows:
            continue
        if name in found:
            raise UsageError(f"{path} has a second list for one split, {key!r}. Keep one.")
        if wrong := [row for row in rows if type(row) is not int or not 0 <= row < len(counts)]:
            raise UsageError(
                f"{path} has {wrong[0]!r:.30} in {key!r}, and the data have {len(counts):,} "
                f"examples. {_FORM}"
            )
        if shared := taken.intersection(rows):
            raise UsageError(f"{path} has {min(shared)} in {key!r} and in another list. Keep one.")
        taken.update(rows)
        found[name] = pairs.at(np.hstack([range(ends[r] - counts[r], ends[r]) for r in rows]))
    if not {"train", "ood"} <= found.keys():
        raise UsageError(f"{path} lacks a list for train or for test. {_FORM}")
    return found
