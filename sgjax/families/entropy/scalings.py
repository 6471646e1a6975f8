"""How a level of entropy becomes a number of commands for each verb of the free slot.

Verbs are counted by rank here, and the held-out verb has rank 0.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.families.entropy.grammar import CONJUNCTIONS, MANNERS, VERBS

ID_SIZE = 174  # Leaves 6,000 of the 6,174 commands that exist at H = 0.
COMMANDS_PER_VERB = (len(VERBS) - 1) * MANNERS**2 * len(CONJUNCTIONS)
HORIZONTAL_LEVELS = [round(math.log2(count), 2) for count in range(1, len(VERBS) + 1)]


def _vertical_curve() -> tuple[np.ndarray, np.ndarray]:
    """Entropies, and the held-out verb's share at each. Interpolating solves for the share."""
    others = len(VERBS) - 1
    rest = others / len(VERBS) * np.linspace(0, 1, 1025)[1:] ** 2  # Dense where H is steep.
    entropy = -(1 - rest) * np.log2(1 - rest) - rest * np.log2(rest / others)
    return np.append(0, entropy), np.append(1, 1 - rest)


def verb_counts(scaling: str, entropy: jax.Array | float, total: int) -> jax.Array:
    """Allots `total` commands to the verbs [rank]. `entropy` may be traced."""
    rank = np.arange(len(VERBS))
    if scaling == "horizontal":
        used = jnp.round(2.0**entropy).astype(jnp.int32)
        return jnp.where(rank < used, (total + used - 1 - rank) // used, 0)
    share = jnp.interp(jnp.asarray(entropy, jnp.float32), *_vertical_curve())
    # Clipping undoes rounding alone: sizes beyond `largest_train_size` are refused beforehand.
    fewest = -(-total // len(VERBS))
    held_out = jnp.clip(jnp.round(share * total).astype(jnp.int32), fewest, COMMANDS_PER_VERB)
    others = len(VERBS) - 1
    return jnp.where(rank == 0, held_out, (total - held_out + others - rank) // others)


def largest_train_size(scaling: str, entropy: float) -> int:
    """Commands are distinct, and the held-out verb's run out first."""
    if scaling == "horizontal":
        return round(2**entropy) * COMMANDS_PER_VERB - ID_SIZE
    return math.floor(COMMANDS_PER_VERB / np.interp(entropy, *_vertical_curve()) + 1e-6) - ID_SIZE
