"""How a model of L3 spreads its probability over the strings of eight symbols as it trains."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from sgjax.config.runs import Row
from sgjax.families.rules.languages import A, B
from sgjax.families.rules.words import all_strings

LOG_PROBABILITIES = "log_probabilities"  # Of each of STRINGS, followed by EOS.
STRINGS = all_strings((A, B), 8)
_EQUAL = (STRINGS == A).sum(1) == 4
_SORTED = (np.diff(STRINGS) >= 0).all(1)
CLASSES = {
    "both_rules": _EQUAL & _SORTED,
    "rule_1_only": _EQUAL & ~_SORTED,
    "rule_2_only": ~_EQUAL & _SORTED,
    "neither": ~_EQUAL & ~_SORTED,
}


def tables(curve: Sequence[Row]) -> dict[str, list[Row]]:
    """Tabulates each class's share at every step, and every string at the first, the last, and the
    one between at which the strings of rule 2 alone have most."""
    logs = np.array([row[LOG_PROBABILITIES] for row in curve], float)  # [step, string]
    shares = {name: special.softmax(logs, 1)[:, own].sum(1) for name, own in CLASSES.items()}
    middle = 1 + shares["rule_2_only"][1:-1].argmax() if len(curve) > 2 else 0
    texts = ["".join("ab"[symbol - A] for symbol in string) for string in STRINGS]
    return {
        "dynamics": [
            {"step": row["step"], **{name: round(own[at], 6) for name, own in shares.items()}}
            for at, row in enumerate(curve)
        ],
        "strings": [
            {"step": curve[at]["step"], **dict(zip(texts, logs[at].round(3), strict=True))}
            for at in sorted({0, middle, len(curve) - 1})
        ],
    }
