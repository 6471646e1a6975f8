"""A causal Transformer as a next-token model."""

import flax.linen as nn
import jax

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.models.dropout import DropoutRng
from sgjax.models.language.base import LanguageModel
from sgjax.models.layers import plain_dense
from sgjax.models.style import Style
from sgjax.models.transformer import Stack
from sgjax.precision import to_float32


class Decoder(LanguageModel):
    """With `cloned_layers`, all layers start as copies of one, as in PyTorch's own stack."""

    heads: int
    style: Style
    cloned_layers: bool = False

    @nn.compact
    def __call__(
        self, tokens: Tokens, noise: DropoutRng | None = None, horizon: int = 0
    ) -> jax.Array:
        shape = (self.vocabulary, self.width, self.layers, self.heads, self.style)
        x = Stack(*shape, longest=0, causal=True, name="stack")(tokens, None, noise, horizon).states
        logits = plain_dense(self.vocabulary, self.width, "logits")(x)
        return to_float32(logits).reshape(*tokens.ids.shape, -1)

    @nn.nowrap
    def initial(self, key: jax.Array) -> PyTree:
        params = super().initial(key)
        for layer in range(1, self.layers if self.cloned_layers else 0):
            params["stack"][f"layer_{layer}"] = params["stack"]["layer_0"]
        return params
