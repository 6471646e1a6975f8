"""A Tensor-NMN (Johnson et al., 2017; Bahdanau et al., 2019) over object tokens.

It is given the program, and has a residual module for each of its tokens. Where the original
convolves over an image, a module here sums the other objects through learned gates.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from sgjax.kernels.dense import look_up
from sgjax.models.dropout import DropoutRng
from sgjax.models.layers import contract, standardised
from sgjax.models.visual.sight import Objects, Outputs, Sight, dense
from sgjax.precision import to_compute_dtype, to_float32

_KEY_WIDTH = 8


class ModuleNetwork(nn.Module):
    """Programs are in postfix order, with 0 for padding, and never hold three results at once.

    Attributes:
        arities: The number of inputs of each token.
        branches: Whether any program has a token of two inputs.
    """

    arities: tuple[int, ...]
    answers: int
    width: int
    branches: bool

    @nn.compact
    def __call__(
        self, program: jax.Array, seen: Objects | jax.Array, rng: DropoutRng | None = None
    ) -> Outputs:
        stem, place, present = Sight(self.width, name="sight")(seen)
        width = self.width
        arities = jnp.array(self.arities)
        shapes = {
            "read": (width, width + 2 * _KEY_WIDTH),
            "write": (2 * width, width),
            "direction": (2, 1),
        }
        shapes |= {"merge": (2 * width, width)} if self.branches else {}
        tables = {name: self._tables(name, *shape) for name, shape in shapes.items()}

        def step(
            stack: tuple[jax.Array, jax.Array], tokens: jax.Array
        ) -> tuple[tuple[jax.Array, jax.Array], None]:
            def layer(name: str, x: jax.Array) -> jax.Array:
                kernel, bias = (look_up(table, tokens) for table in tables[name])
                return (
                    contract("rni,rio->rno", x, kernel.reshape(-1, *shapes[name])) + bias[:, None]
                )

            top, below = stack
            arity = arities[tokens][:, None, None]
            x = jnp.where(arity == 0, stem, top)
            if self.branches:
                x = jnp.where(
                    arity == 2, nn.relu(layer("merge", jnp.concatenate([below, top], -1))), x
                )
                below = jnp.where(arity == 0, top, below)
            hidden, query, key = jnp.split(layer("read", x), [width, width + _KEY_WIDTH], -1)
            hidden = nn.relu(hidden)
            along = 4 * layer("direction", place)
            scores = contract("rqd,rkd->rqk", query, key) / math.sqrt(_KEY_WIDTH)
            gates = nn.sigmoid(scores + along - along.swapaxes(1, 2)) * present[:, None]
            others = contract("rqk,rkd->rqd", gates, hidden)
            x = standardised(x + layer("write", jnp.concatenate([hidden, others], -1)), 1e-5)
            return (jnp.where(tokens[:, None, None] == 0, top, to_compute_dtype(x)), below), None

        (top, _), _ = jax.lax.scan(step, (stem, stem), program.T)
        x = nn.relu(dense(2 * width, "head")(top)) * present[..., None]
        pooled = jnp.concatenate([x.sum(1), x.max(1)], -1)
        hidden = nn.relu(dense(4 * width, "pooled")(pooled))
        return Outputs(to_float32(dense(self.answers, "answers")(hidden)))

    def _tables(self, name: str, inputs: int, outputs: int) -> tuple[jax.Array, jax.Array]:
        """Creates a kernel and a bias for each token. Each module starts close to the identity."""
        count = len(self.arities)
        scale = 0.1 if name == "write" else 1
        init = nn.initializers.normal(scale / math.sqrt(inputs))
        return (
            self.param(f"{name}_kernel", init, (count, inputs * outputs)),
            self.param(f"{name}_bias", nn.initializers.zeros, (count, outputs)),
        )
