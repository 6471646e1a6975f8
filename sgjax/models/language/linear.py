"""The linear next-token model of Mészáros et al. (2024)."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data.examples import Tokens
from sgjax.models.base import ColumnCache
from sgjax.models.dropout import DropoutRng
from sgjax.models.language.base import LanguageModel
from sgjax.models.layers import Embedding, contract, uniform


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
    def __call__(
        self, tokens: Tokens, noise: DropoutRng | None = None, horizon: int = 0
    ) -> jax.Array:
        context = self.context
        width = self.width
        vocabulary = self.vocabulary
        init = uniform(math.sqrt(6 / ((context + width) * context * vocabulary)))
        kernel = self.param("kernel", init, (context, width, context, vocabulary))
        bias = self.param("bias", nn.initializers.zeros, (context, vocabulary))
        x = Embedding(vocabulary, width, nn.initializers.normal(1.0), name="embedding")(tokens.ids)
        if horizon and self.as_published:
            return jnp.broadcast_to(bias[-1], (*tokens.ids.shape, vocabulary))
        written = tokens.positions[0]
        read = np.arange(horizon or x.shape[1])[:, None]
        x = ColumnCache(horizon)(x) if horizon else x
        reads = read >= written if self.as_published else read <= written
        kernel = jnp.take(kernel[: len(read)], written, 2) * reads[:, None, :, None]
        return contract("rsd,sdtv->rtv", x, kernel) + jnp.take(bias, written, 0)
