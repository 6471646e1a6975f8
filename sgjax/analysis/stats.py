"""Means and 95% intervals over seeds. docs/reference/statistics.md has the methods."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from sgjax.analysis.lines import show_value
from sgjax.store.tables import Tables

Range = tuple[float, float]  # The lowest and the highest value that a score can take.
SHARE: Range = (0, 1)
HALF = 0.5
LEGEND = (
    "Means over seeds [Student's 95% t interval, which assumes normal scores]. "
    "The 95% bound assumes only the score's range."
)
_TAIL = 0.025
_ROUNDING = 1e-6  # Of float32.


def t_quantile(freedom: pd.Series | int) -> float:
    """The standard errors in half of a 95% Student t interval."""
    return special.stdtrit(freedom, 1 - _TAIL)


def margin(std: pd.Series, count: pd.Series | int) -> pd.Series:
    """Half of the 95% Student t interval of a mean."""
    return t_quantile(count - 1) * std / np.sqrt(count)


def bound(scores: ArrayLike, limits: Range) -> tuple[float, float]:
    """A 95% interval of the mean that holds however the scores lie within their limits."""
    values = np.asarray(scores, float)
    low, high = _bounds(len(values), values.mean(), values.var(), limits)
    return float(low), float(high)


def _bounds(count: ArrayLike, mean: ArrayLike, variance: ArrayLike, limits: Range) -> np.ndarray:
    """[low and high, ...]: Gaffke's bound, with a Beta matched to its Bayesian bootstrap.

    Each end adds one made-up score at its own limit. On 0s and 1s it is Clopper and Pearson's.
    """
    low, high = limits
    count = np.asarray(count)
    share = np.clip((np.asarray(mean) - low) / (high - low), 0, 1)
    shares = np.array([share, 1 - share])  # The upper end is the lower end of the mirror image.
    centre = shares * count / (count + 1)
    square = (np.asarray(variance) / (high - low) ** 2 + shares**2) * count / (count + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        size = centre * (1 - centre) * (count + 2) / (square - centre**2) - 1
        ends = np.where(
            centre == 0, 0, special.betaincinv(centre * size, (1 - centre) * size, _TAIL)
        )
    return np.array([low + (high - low) * ends[0], high - (high - low) * ends[1]])


def of_differences(limits: Range) -> Range:
    return limits[0] - limits[1], limits[1] - limits[0]


def holds(limits: Range | None, scores: pd.Series) -> bool:
    """Whether the scores lie within the limits. A user's `accuracy` in percent does not."""
    if limits is None:
        return False
    return not ((scores < limits[0] - _ROUNDING) | (scores > limits[1] + _ROUNDING)).any()


def declared_range(tables: Tables, metric: str) -> Range | None:
    limits = tables.ranges.get(metric)
    is_finite = limits is not None and np.isfinite(limits).all()
    return limits if is_finite and holds(limits, tables.results[metric]) else None


def default_level(tables: Tables, metric: str) -> float | None:
    """The level of a threshold when none is given. A loss or a count has no natural one."""
    return HALF if declared_range(tables, metric) == SHARE else None


def working_range(tables: Tables, metric: str) -> Range:
    """Returns the metric's declared range or, as for a loss, the range of the sweep's runs."""
    low, high = float(tables.results[metric].min()), float(tables.results[metric].max())
    return declared_range(tables, metric) or (low, max(high, low + _ROUNDING * (abs(low) or 1)))


def direction(low: float, high: float) -> str:
    """What an interval of a difference shows."""
    return "higher" if low > 0 else "lower" if high < 0 else "not settled"


def summarise(
    results: pd.DataFrame,
    by: Sequence[str],
    metrics: Sequence[str],
    ranges: Mapping[str, Range] | Range = SHARE,
) -> pd.DataFrame:
    """One row for each value of `by`, with each metric's count, mean, std and intervals.

    `count` is the largest of the metrics' counts. Diverged runs have no metrics, and are counted in
    `diverged`. Scores that all agree have no t interval, and a metric without a range has no bound.
    """
    flagged = results.assign(diverged=results.status != "done")
    groups = flagged.groupby(list(by), dropna=False)
    diverged = groups.diverged.sum()
    counts = groups[list(metrics)].count().max(axis=1) if metrics else groups.size() - diverged
    columns = {"count": counts, "diverged": diverged}
    for metric in metrics:
        scores = groups[metric]
        limits = ranges.get(metric) if isinstance(ranges, Mapping) else ranges
        count = scores.count()
        mean = scores.mean()
        std = scores.std()
        half = margin(std, count).where(scores.max() > scores.min())
        ends = np.full((2, len(mean)), np.nan)
        low, high = mean - half, mean + half
        if limits and holds(limits, results[metric]):
            low, high = low.clip(*limits), high.clip(*limits)
            if np.isfinite(limits).all():
                ends = _bounds(count, mean, scores.var(ddof=0), limits)
        parts = {"mean": mean, "std": std, "ci_low": low, "ci_high": high}
        parts |= {"bound_low": ends[0], "bound_high": ends[1], "count": count}
        columns |= {f"{metric}_{part}": values for part, values in parts.items()}
    return pd.DataFrame(columns).reset_index()


def estimates(
    summary: pd.DataFrame,
    conditions: Sequence[str],
    metrics: Sequence[str],
    signed: bool = False,
    bounded: Collection[str | None] = (),
    digits: int = 3,
) -> pd.DataFrame:
    """A summary in words: each mean [its t interval], and the bound of the `bounded` metrics."""
    form = f"+.{digits}f" if signed else f".{digits}f"

    def interval(low: float, high: float) -> str:
        return "" if pd.isna(high) else f"[{low:{form}}, {high:{form}}]"

    def estimate(mean: float, low: float, high: float, count: int, seeds: int) -> str:
        words = [f"{mean:{form}}", interval(low, high)]
        if count != seeds:
            words.append(f"of {count}")
        return "-" if pd.isna(mean) else " ".join(filter(None, words))

    brief = dict(summary[list(conditions)].map(show_value).items())
    brief["seeds"] = summary["count"]
    if summary.diverged.any():
        brief["diverged"] = summary.diverged
    for metric in metrics:
        parts = (summary[f"{metric}_{part}"] for part in ("mean", "ci_low", "ci_high", "count"))
        brief[metric] = list(map(estimate, *parts, summary["count"]))
        low, high = summary[f"{metric}_bound_low"], summary[f"{metric}_bound_high"]
        if metric in bounded and high.notna().any():
            brief[f"{metric}_bound"] = [text or "-" for text in map(interval, low, high)]
    return pd.DataFrame(brief)
