"""Layers that commute with a cyclic group acting on the vocabulary (Gordon et al., 2020).

A state has K channels for each of the G group elements, laid out as [..., K × G] with the element
varying fastest, so states concatenate and split like plain ones. With G = 1 they are plain.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn.initializers import Initializer

from sgjax.kernels.gather import rows_at
from sgjax.models.layers import contract, uniform

# Entry [g][word] is the word that element g sends to `word`. Element 0 is the identity.
Symmetry = tuple[tuple[int, ...], ...]


def rotation(vocabulary: int, cycles: list[list[int]]) -> Symmetry:
    """Builds the group that rotates each of the equally long token cycles, and fixes all others."""
    table = np.tile(np.arange(vocabulary), (len(cycles[0]) if cycles else 1, 1))
    for element, row in enumerate(table):
        for cycle in cycles:
            row[cycle] = np.roll(cycle, element)
    return tuple(map(tuple, table.tolist()))


class GroupAffine(nn.Module):
    """The kernel and bias of a group convolution, as a plain matrix and vector.

    They are returned rather than applied, so that a scan can use them.
    """

    inputs: int
    outputs: int
    order: int

    @nn.compact
    def __call__(self) -> tuple[jax.Array, jax.Array]:
        order, init = self.order, uniform((self.inputs * self.order) ** -0.5)
        kernel = self.param("kernel", init, (self.inputs, order, self.outputs))
        bias = self.param("bias", init, (self.outputs,))
        # out[g] = Σₕ in[h] · W[g⁻¹h]
        full = jnp.stack([jnp.roll(kernel, element, axis=1) for element in range(order)], -1)
        return full.reshape(self.inputs * order, -1), jnp.repeat(bias, order)


def affine(x: jax.Array, weights: tuple[jax.Array, jax.Array]) -> jax.Array:
    return contract("...i,io->...o", x, weights[0]) + weights[1]


class GroupTable(nn.Module):
    """A vector [V, K × G] for each word: at element g, the table's row for g⁻¹ · word."""

    symmetry: Symmetry
    channels: int
    table_init: Initializer

    @nn.compact
    def __call__(self) -> jax.Array:
        sources = np.array(self.symmetry).T  # [V, G]
        table = self.param("table", self.table_init, (len(sources), self.channels))
        return rows_at(table, sources).swapaxes(1, 2).reshape(len(sources), -1)
