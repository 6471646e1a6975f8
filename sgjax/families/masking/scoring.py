"""Which banks a finished society plays, and its row of results from what it got right."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sgjax.arrays import take
from sgjax.families.masking import episodes
from sgjax.families.masking.episodes import Episodes
from sgjax.families.masking.gates import DEPTHS
from sgjax.families.masking.settings import MaskingSettings
from sgjax.families.masking.world import MODULUS, world

_WATCHED = 16 * MODULUS  # Episodes of each bank that the learning curves sample.


class Trial(NamedTuple):
    episodes: Episodes
    cut: bool = False
    crossed: bool = False  # Under the other mask.
    reordered: bool = False  # Its slots count, even if the arm does not shuffle.


def watched(settings: MaskingSettings) -> dict[str, Trial]:
    banks = take(episodes.banks(settings.world, settings.test_size), slice(_WATCHED))
    named = {"train_accuracy_depth3": "train_depth3", "id_accuracy": "id"}
    named |= {f"accuracy_depth{depth}": f"depth{depth}" for depth in DEPTHS}
    return {metric: Trial(banks[name]) for metric, name in named.items()}


def final(settings: MaskingSettings) -> dict[str, Trial]:
    banks = episodes.banks(settings.world, settings.test_size)
    trials = {"id_accuracy": Trial(banks["id"]), "accuracy_depth1": Trial(banks["depth1"])}
    for depth in (f"depth{depth}" for depth in DEPTHS):
        trials |= {
            f"accuracy_{depth}": Trial(banks[depth]),
            f"cut_accuracy_{depth}": Trial(banks[depth], cut=True),
            f"novel_bank_accuracy_{depth}": Trial(banks[f"novel_bank_{depth}"]),
            f"train_accuracy_{depth}": Trial(banks[f"train_{depth}"]),
            f"crossed_accuracy_{depth}": Trial(banks[depth], crossed=True),
            f"crossed_train_accuracy_{depth}": Trial(banks[f"train_{depth}"], crossed=True),
        }
    if settings.headers == "all":
        trials["marker"] = Trial(episodes.reassigned(banks["marker"]), reordered=True)
    return trials


def summary(
    settings: MaskingSettings, right: Mapping[str, np.ndarray], answers: np.ndarray
) -> dict[str, float]:
    """Computes the metrics from each trial's `right` [episode] and the marker audit's `answers`."""
    own = world(settings.world)
    trials = final(settings)
    row = {name: right[name].mean() for name in trials if name != "marker" and len(right[name])}
    for name in ("train_accuracy", "crossed_train_accuracy"):
        row[name] = np.mean([row[f"{name}_depth{depth}"] for depth in DEPTHS])
    row["ood_accuracy"] = np.mean([row[f"accuracy_depth{depth}"] for depth in DEPTHS])
    trained = own.trained_maps()
    for depth in DEPTHS:
        name = f"accuracy_depth{depth}"
        programs = trials[name].episodes.operations[:, :depth].tolist()
        seen = np.array([own.map_of(program) in trained for program in programs])
        strata = {"map_seen": right[name][seen], "map_novel": right[name][~seen]}
        row |= {f"{kind}_{name}": part.mean() for kind, part in strata.items() if len(part)}
    if settings.arm in ("global_marked", "global_shuffled"):
        (intact, *followed), (first, *moved) = (
            a.reshape(6, -1) for a in (right["marker"], answers)
        )
        shares = [
            f[m != first].mean() for f, m in zip(followed, moved, strict=True) if any(m != first)
        ]
        row |= {
            "marker_intact_accuracy": intact.mean(),
            "marker_followed_accuracy": np.mean(shares),
        }
    return {name: float(value) for name, value in row.items()}
