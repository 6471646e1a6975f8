"""A decoder of the Llama architecture (Touvron et al., 2023)."""

import jax

from sgjax.data.examples import Tokens
from sgjax.models.dropout import DropoutRng
from sgjax.models.language.base import LanguageModel
from sgjax.models.layers import Embedding
from sgjax.models.style import LlamaStyle
from sgjax.models.transformer import Stack


class Llama(LanguageModel):
    heads: int
    style: LlamaStyle
    tied: bool = False

    def setup(self) -> None:
        table = (self.vocabulary, self.width, self.style.embedding_init())
        shape = (self.vocabulary, self.width, self.layers, self.heads, self.style)
        self.embedding = Embedding(*table)
        self.head = None if self.tied else Embedding(*table)
        self.stack = Stack(*shape, longest=0, causal=True)

    def __call__(
        self, tokens: Tokens, noise: DropoutRng | None = None, horizon: int = 0
    ) -> jax.Array:
        """Returns logits, stepwise only of the last column: a real vocabulary makes them costly."""
        x = self.states(tokens, noise, horizon)
        return (self.head or self.embedding).logits(x[:, -1:] if horizon else x)

    def states(
        self,
        tokens: Tokens,
        noise: DropoutRng | None = None,
        horizon: int = 0,
        inputs: jax.Array | None = None,
        visible: jax.Array | None = None,
    ) -> jax.Array:
        """Returns the final hidden states [R, T, D].

        Args:
            inputs: [R, T, D], in place of the tokens' embeddings.
            visible: [R, T, key]: which columns each may read, in place of its own segment's.
        """
        embed = self.embedding if inputs is None else lambda _: inputs.reshape(-1, self.width)
        states = self.stack(tokens, None, noise, horizon, embed, visible).states
        return states.reshape(*tokens.ids.shape, -1)
