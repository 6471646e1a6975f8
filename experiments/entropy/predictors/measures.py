"""Statistics of the verbs in the two slots. Each takes shares [verb], and gives bits."""

import numpy as np
from scipy import stats
from scipy.spatial import distance


def renyi(shares: np.ndarray, order: float) -> float:
    """Order 1 is Shannon's entropy, and order 0 the logarithm of the number of verbs."""
    if order == 1:
        return stats.entropy(shares, base=2)
    return np.log2((shares[shares > 0] ** order).sum()) / (1 - order)


def mutual_information(free: np.ndarray, barred: np.ndarray) -> float:
    """Of a verb and its slot. The slots are equally frequent, so it is Jensen and Shannon's."""
    return distance.jensenshannon(free, barred, base=2) ** 2
