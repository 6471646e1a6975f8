"""Whether the runs of a curve support a crossing. Scores are counted from the level."""

import numpy as np
from scipy import special

from sgjax.analysis.smoothing import Curve

FEWEST_CLEAR = 3  # Runs on one side.
_FEWEST_RUNS = 8  # On two values, six seeds that learn or fail agree by chance once in 32.
_OWN_CONFIDENCE = 0.975
_POOLED_CONFIDENCE = 0.99
_FEWEST_NEAR = 4
_FEWEST_NEAR_IN_A_SEARCH = 10
_AGREEING = 6  # Runs on each side of a steep rise, which has few runs on it.


def is_clear(values: np.ndarray, scores: np.ndarray) -> bool:
    """Whether the mean is surely above zero over some stretch of the highest values.

    It must pass a t test twice: by the stretch's own spread, and by that within all values, since
    a few bimodal seeds often agree by chance.
    """
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    sums = np.bincount(place, scores)
    repeats = len(scores) - len(counts)
    pooled = ((scores - (sums / counts)[place]) ** 2).sum() / max(repeats, 1)
    # [stretch], from the highest value down.
    runs, total, squares = (x[::-1].cumsum() for x in (counts, sums, np.bincount(place, scores**2)))
    own = np.maximum(squares - total**2 / runs, 0) / np.maximum(runs - 1, 1)
    margins = np.maximum(
        special.stdtrit(np.maximum(runs - 1, 1), _OWN_CONFIDENCE) * np.sqrt(own),
        special.stdtrit(max(repeats, 1), _POOLED_CONFIDENCE) * np.sqrt(pooled),
    )
    return bool(((total > margins * np.sqrt(runs)) & (runs >= FEWEST_CLEAR)).any())


def too_few(curve: Curve) -> str | None:
    if len(set(curve.seeds)) < 2:
        return "has one seed, and needs more"
    if len(curve.seeds) < _FEWEST_RUNS:
        return f"has {len(curve.seeds)} runs, and needs {_FEWEST_RUNS}"
    return None


def too_few_near(
    curve: Curve, window: tuple[float, float], interval: tuple[float, float]
) -> str | None:
    """Says so if a rising curve has too few runs in the crossing's window and interval."""
    low, high = min(window[0], interval[0]), max(window[1], interval[1])
    near = int(((curve.values >= low) & (curve.values <= high)).sum())
    needed = _FEWEST_NEAR_IN_A_SEARCH if curve.searched else _FEWEST_NEAR
    order = np.argsort(curve.values)
    values = curve.values[order]
    above = curve.scores[order] >= 0
    flanks = ~above[values <= interval[0]][-_AGREEING:], above[values >= interval[1]][:_AGREEING]
    if near >= needed or all(flank.sum() == _AGREEING for flank in flanks):
        return None
    return f"has {near} runs near the level, and needs {needed}"
