"""Marincat's preregistered gates, and the paired advantages that they judge."""

import math
from typing import NamedTuple

import pandas as pd

DEPTHS = (2, 3)
FEWEST_PAIRS = 10  # With fewer, a study is a pilot and gets no verdict.
FITTED = 0.95
NATIVE_COST = 0.2
MARKER_FLOOR = 0.9
_LEAD = 0.2
_MEDIAN_LEAD = 0.25
_NEAR_CHANCE = 0.11
_WORST = 0.4
_MEDIAN = 0.7
_TRANSPLANT = 0.95
_SCRAMBLE_COST = 0.3
_TWINS = ["seed", "data_seed"]


class Battery(NamedTuple):
    share: float  # Of the pairs that must lead, and of the runs that must fall when cut.
    depths: tuple[int, ...]  # At which the cut and the median accuracy are judged.


ORIGINAL = Battery(8 / 10, DEPTHS)
FOLLOW_UP = Battery(11 / 12, (3,))
CONTRASTS = {
    ("restricted", "global"): ORIGINAL,
    ("restricted_marked", "global_marked"): FOLLOW_UP,
    ("global_marked", "global"): FOLLOW_UP,
    ("restricted_marked", "neutral_marked"): FOLLOW_UP,
    ("neutral_marked", "global_marked"): FOLLOW_UP,
    ("restricted_shuffled", "global_shuffled"): FOLLOW_UP,
}
# The author compares with it too, but under no gates, so it is not sealed.
COMPARATORS = (("restricted", "centralized"), ("centralized", "global"))
SEALED = (
    list(CONTRASTS.items()),
    (FEWEST_PAIRS, FITTED, NATIVE_COST, MARKER_FLOOR, _TRANSPLANT, _SCRAMBLE_COST),
    (_LEAD, _MEDIAN_LEAD, _NEAR_CHANCE, _WORST, _MEDIAN),
)


def twins(runs: pd.DataFrame, first: str, second: str) -> pd.DataFrame:
    """Joins the runs into a row for each matched pair. The second arm's columns end in `_twin`."""
    sides = (runs[runs.arm == arm] for arm in (first, second))
    return pd.merge(*sides, on=_TWINS, suffixes=("", "_twin"))


def advantage(pairs: pd.DataFrame, metric: str) -> pd.Series:
    return (pairs[metric] - pairs[f"{metric}_twin"]).round(9)


def judge(pairs: pd.DataFrame, battery: Battery) -> pd.DataFrame:
    """Evaluates each gate: its `value` and whether it `passed`. A diverged run passes nothing."""
    needed = math.ceil(round(battery.share * len(pairs), 9))
    leads = pd.DataFrame({depth: advantage(pairs, f"accuracy_depth{depth}") for depth in DEPTHS})
    own = pairs[[f"accuracy_depth{depth}" for depth in DEPTHS]].fillna(0).set_axis(DEPTHS, axis=1)
    cut = pairs[[f"cut_accuracy_depth{depth}" for depth in battery.depths]]
    rows = [
        (f"Pairs that lead by {_LEAD} at both depths", (leads >= _LEAD).all(axis=1).sum(), needed),
        *(
            (f"Median advantage at depth {d}", leads[d].fillna(0).median(), _MEDIAN_LEAD)
            for d in DEPTHS
        ),
        (
            f"Runs at {_NEAR_CHANCE} or less when cut",
            (cut <= _NEAR_CHANCE).all(axis=1).sum(),
            needed,
        ),
        ("Lowest accuracy", own.min(axis=None), _WORST),
        *((f"Median accuracy at depth {d}", own[d].median(), _MEDIAN) for d in battery.depths),
    ]
    table = pd.DataFrame(rows, columns=["gate", "value", "needed"])
    return table.assign(passed=table.value >= table.needed)


def passes_audit(intervention: str, accuracy: float) -> bool:
    """Checks an accuracy on episodes that were all right before the intervention."""
    if intervention in ("zeros", "noise"):
        return accuracy <= _NEAR_CHANCE
    return accuracy <= 1 - _SCRAMBLE_COST if intervention == "random" else accuracy >= _TRANSPLANT
