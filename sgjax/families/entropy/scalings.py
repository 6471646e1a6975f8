"""How a level of entropy becomes a number of commands for each value of the free slot.

Values, such as verbs, are counted by rank here, and the held-out one has rank 0.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

SCALINGS = ("vertical", "horizontal", "zipf")
ID_SIZE = 174  # Leaves 6,000 of the 6,174 commands that exist at H = 0 in the paper's language.
_GRID = np.linspace(0, 1, 1025)[1:] ** 2  # Dense where H is steep.


@dataclasses.dataclass(frozen=True)
class Scaling:
    """A family of distributions over `values` values, each of which has `capacity` commands."""

    name: str
    values: int
    capacity: int

    @property
    def uniform_levels(self) -> list[float]:
        """log2 k for each k, to two decimals. The last stands for the largest entropy exactly."""
        return [round(math.log2(count), 2) for count in range(1, self.values + 1)]

    def counts(self, entropy: jax.Array | float, total: int) -> jax.Array:
        """Allots `total` commands to the values [rank]. `entropy` may be traced."""
        rank = np.arange(self.values)
        others = self.values - 1
        if self.name == "horizontal":
            used = jnp.minimum(jnp.round(2.0**entropy).astype(jnp.int32), self.values)
            return jnp.where(rank < used, (total + used - 1 - rank) // used, 0)
        levels, shares = self._curve()
        entropy = jnp.asarray(entropy, jnp.float32)
        entropy = jnp.where(entropy < self.uniform_levels[-1], entropy, levels[-1])
        if self.name == "zipf":
            so_far = jax.vmap(jnp.interp, (None, None, 1))(entropy, levels, shares.cumsum(1))
            ends = jnp.round(so_far * total).astype(jnp.int32).at[-1].set(total)
            return jnp.diff(ends, prepend=0)
        # Clipping undoes rounding alone: sizes beyond `largest_train_size` are refused beforehand.
        held_out = jnp.round(jnp.interp(entropy, levels, shares[:, 0]) * total).astype(jnp.int32)
        held_out = jnp.clip(held_out, -(-total // self.values), self.capacity)
        return jnp.where(rank == 0, held_out, (total - held_out + others - rank) // others)

    def largest_train_size(self, entropy: float) -> int:
        """Commands are distinct, and the held-out value's run out first."""
        if self.name == "horizontal":
            return round(2**entropy) * self.capacity - ID_SIZE
        levels, shares = self._curve()
        share = np.interp(
            entropy if entropy < self.uniform_levels[-1] else np.inf, levels, shares[:, 0]
        )
        spare = self.values if self.name == "zipf" and entropy else 0  # For rounding.
        return math.floor(self.capacity / share + 1e-6) - ID_SIZE - spare

    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Tabulates rising entropies [point] and their shares [point, rank], for interpolation."""
        grid = np.append(0, _GRID)[:, None]
        if self.name == "zipf":
            shares = grid ** np.log2(1 + np.arange(self.values))  # That is rank ** -exponent.
            shares /= shares.sum(1, keepdims=True)
        else:
            others = self.values - 1
            rest = others / self.values * grid
            shares = np.hstack([1 - rest, np.repeat(rest / others, others, 1)])
        return special.entr(shares).sum(1) / np.log(2), shares
