"""What fills each slot that the user has named, in training and at test."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial import distance

from sgjax.data.pairs import Pairs
from sgjax.errors import UsageError, shown

_HELD_OUT_COLUMNS = [
    "slot",
    "trained_in",
    "fillers",
    "distinct_counterexamples",
    "counterexample_share",
    "mutual_information",
]
# From experiments/entropy/predictors.
TESTED_RANGE = """\
A counterexample is a training example that fills `trained_in` with something that `slot` has too.
In a study of one grammar, with 19 to 5,000 distinct ones among 6,000 examples, their number
predicted accuracy better than entropy did, by telling when a model would memorise. Their share
mattered too. A small Transformer scored under 0.1 with 80 or fewer, 0.67 with 370 at a share of
0.5, and 0.05 with 600 at a share of 0.1. Other data may differ."""


def compile_slots(pattern: str) -> re.Pattern:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise UsageError(f"--slots={shown(pattern)} is no regular expression: {error}.") from None
    if not compiled.groupindex:
        raise UsageError(
            f"--slots={shown(pattern)} has no named group. Mark each slot as in (?P<verb>\\w+)."
        )
    return compiled


def slot_tables(
    train: Pairs, tests: Sequence[Pairs], slots: re.Pattern
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the audit's `slots` and `held_out`."""
    seen, tested = _fillers([train], slots), _fillers(tests, slots)
    if not seen.count().any():
        raise UsageError(
            f"--slots={shown(slots.pattern)} matches no training input, such as "
            f"{shown(train.text(train.source, 0))!r}. Mend the expression."
        )
    is_repeat = pd.MultiIndex.from_arrays([train.source.hashes, train.target.hashes]).duplicated()
    return _by_slot(seen, tested), _held_out(seen, tested, is_repeat)


def _by_slot(seen: pd.DataFrame, tested: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "slot": slot,
            "train_matches": seen[slot].count(),
            "train_fillers": seen[slot].nunique(),
            "entropy": _entropy(seen[slot]),
            "test_matches": tested[slot].count(),
            "test_entropy": _entropy(tested[slot]),
            "new_share": (~tested[slot].dropna().isin(seen[slot])).mean(),
        }
        for slot in seen
    )


def _held_out(seen: pd.DataFrame, tested: pd.DataFrame, is_repeat: np.ndarray) -> pd.DataFrame:
    """A row for each slot with test fillers that are new there, and each slot that trains them."""
    counts = {slot: seen[slot].value_counts() for slot in seen}
    new = {slot: tested[slot].value_counts().index.difference(counts[slot].index) for slot in seen}
    rows = []
    for slot, other in itertools.permutations(seen, 2):
        held_out = new[slot].intersection(counts[other].index)
        if held_out.empty or counts[slot].empty:
            continue
        is_counterexample = seen[other].isin(counts[slot].index)
        # With both slots taken as equally frequent, the mutual information of a filler and its
        # slot is the Jensen-Shannon divergence, which is the square of this distance.
        information = (
            distance.jensenshannon(*counts[slot].align(counts[other], fill_value=0), 2) ** 2
        )
        rows.append(
            {
                "slot": slot,
                "trained_in": other,
                "fillers": len(held_out),
                "distinct_counterexamples": (is_counterexample & ~is_repeat).sum(),
                "counterexample_share": is_counterexample.sum() / counts[other].sum(),
                "mutual_information": information,
            }
        )
    return pd.DataFrame(rows, columns=_HELD_OUT_COLUMNS)


def _fillers(files: Sequence[Pairs], slots: re.Pattern) -> pd.DataFrame:
    """[example, slot], from the first match in each input. What did not match is missing."""
    matches = (slots.search(text) for pairs in files for text in pairs.texts(pairs.source))
    rows = [match.groupdict() if match else {} for match in matches]
    return pd.DataFrame(rows, columns=list(slots.groupindex), dtype=object)


def _entropy(fillers: pd.Series) -> float:
    counts = fillers.value_counts()
    return np.nan if counts.empty else float(stats.entropy(counts, base=2))
