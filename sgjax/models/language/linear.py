"""The linear next-token model of Mészáros et al. (2024)."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import PAD
from sgjax.models.base import CACHE
from sgjax.models.dropout import DropoutRng
from sgjax.models.language.base import LanguageModel
from sgjax.models.layers import Embedding, contract, uniform, with_vectors
from sgjax.precision import to_float32


class Linear(LanguageModel):
    """Each position's logits are an affine map of the embeddings at the positions up to it.

    Attributes:
        context: The most tokens that it reads.
        as_published: Reads the positions from its own onwards instead, and so sees its target.
            Stepwise it always gives the last position's logits, which are a bias alone.
    """

    context: int
    as_published: bool = False

    @nn.compact
    def states(
        self,
        tokens: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
        prompt: Tokens | None = None,
    ) -> jax.Array:
        """Its last states are its logits."""
        context = self.context
        width = self.width
        vocabulary = self.vocabulary
        init = uniform(math.sqrt(6 / ((context + width) * context * vocabulary)))
        kernel = self.param("kernel", init, (context, width, context, vocabulary))
        bias = self.param("bias", nn.initializers.zeros, (context, vocabulary))
        embedding = Embedding(vocabulary, width, nn.initializers.normal(1.0), name="embedding")
        x = with_vectors(embedding(tokens.ids), tokens)
        rows, columns = tokens.ids.shape
        if cache_length:
            so_far = self.variable(CACHE, "so_far", jnp.zeros, (rows, context, width))
            if self.as_published:
                return jnp.broadcast_to(bias[-1], (rows, columns, vocabulary))
            so_far.value += jax.nn.one_hot(tokens.positions, context).mT @ x
            places = jnp.minimum(tokens.positions, context - 1)
            return (
                contract("rsd,sdrtv->rtv", so_far.value, jnp.asarray(kernel)[:, :, places])
                + jnp.asarray(bias)[places]
            )
        # Every row is read as `context` columns, so that its padded length changes nothing.
        spare = max(context - columns, 0)
        x = jnp.concatenate([x[:, :context], embedding(jnp.full((rows, spare), PAD))], 1)
        read, written = np.arange(context)[:, None], np.minimum(np.arange(columns), context - 1)
        reads = read >= written if self.as_published else read <= written
        kernel = kernel[:, :, written] * reads[:, None, :, None]
        return contract("rsd,sdtv->rtv", x, kernel) + bias[written]

    def unembed(self, states: jax.Array) -> jax.Array:
        return to_float32(states)
