"""Chooses the training examples that stand in for a development file."""

import numpy as np

from sgjax.data.pairs import Pairs
from sgjax.errors import UsageError

_SHARE = 0.05
_MOST = 1000  # At an accuracy of 0.98, the standard error is then below half a point.


def held_out(pairs: Pairs) -> np.ndarray:
    """Returns a mask [example] of about one in twenty, which does not depend on their order.

    Lines with the same input go together, and every word stays in training on each side.
    """
    order = np.argsort(pairs.source.hashes, kind="stable")
    _, firsts, sizes = np.unique(pairs.source.hashes[order], return_index=True, return_counts=True)
    sides = (pairs.source, pairs.target)
    ends = [side.lengths.cumsum() for side in sides]
    remaining = [side.counts(len(pairs.words)) for side in sides]
    chosen = np.zeros(len(pairs), bool)
    room = min(_MOST, max(1, round(_SHARE * len(pairs))))
    for first, size in zip(firsts, sizes, strict=True):
        if size > room:
            continue
        lines = order[first : first + size]
        uses = [
            np.unique_counts(
                np.hstack([side.tokens[end[i] - side.lengths[i] : end[i]] for i in lines])
            )
            for side, end in zip(sides, ends, strict=True)
        ]
        if all((left[u.values] > u.counts).all() for left, u in zip(remaining, uses, strict=True)):
            for left, used in zip(remaining, uses, strict=True):
                left[used.values] -= used.counts
            chosen[lines] = True
            room -= size
            if not room:
                break
    return chosen


def hold_out(pairs: Pairs, name: str, remedy: str) -> tuple[Pairs, Pairs]:
    chosen = held_out(pairs)
    if not chosen.any():
        raise UsageError(
            f"No example of {name} can be held out without losing a word or much of the data. "
            f"{_likely_cause(pairs)}{remedy}"
        )
    return pairs.take(~chosen), pairs.take(chosen)


def _likely_cause(pairs: Pairs) -> str:
    """Why nothing can be held out, if each input is one word."""
    if pairs.source.lengths.max() != 1:
        return ""
    distinct = len(np.unique(pairs.source.hashes))
    if 2 * distinct > len(pairs):
        return "Each input is one word: if its symbols have no spaces, give --characters. "
    return (
        f"Its inputs are only {distinct} single words: if those are the labels, swap the sides, "
        "as --source_column=1 --target_column=0 does. "
    )
