"""A causal Transformer as a next-token model, in any style."""

import flax.linen as nn
import jax

from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.kernels.gather import Columns
from sgjax.models.dropout import DropoutRng
from sgjax.models.language.base import LanguageModel
from sgjax.models.layers import Embedding
from sgjax.models.style import Style
from sgjax.models.transformer import Stack
from sgjax.precision import to_float32


class CausalTransformer(LanguageModel):
    """One stack, in which each token reads those up to itself.

    Attributes:
        longest: Above any position id. Only some position schemes need it.
        tied: In a style that has tables, whether the embeddings also give the logits.
    """

    heads: int
    style: Style
    longest: int = 0
    tied: bool = False

    @property
    def packs(self) -> bool:
        return True

    def setup(self) -> None:
        style = self.style
        shape = (self.vocabulary, self.width, self.layers, self.heads, style, self.longest)
        self.stack = Stack(*shape, causal=True, name=style.stack_name)
        if style.has_tables:
            table = (self.vocabulary, self.width, style.embedding_init())
            self.embedding = Embedding(*table)
            self.head = None if self.tied else Embedding(*table)
        else:
            self.logits = style.logits(self.vocabulary, self.width)

    def states(
        self,
        tokens: Tokens,
        rng: DropoutRng | None = None,
        cache_length: int = 0,
        prompt: Tokens | None = None,
        inputs: jax.Array | None = None,
        visible: jax.Array | None = None,
    ) -> jax.Array:
        """See `LanguageModel.states`.

        Args:
            inputs: [R, C, D], in place of the tokens' embeddings.
            visible: [R, C, key]: which columns each may read, in place of its own segment's.
        """
        own = self.embedding if self.style.has_tables else None
        embed = own if inputs is None else lambda _: inputs.reshape(-1, self.width)
        states = self.stack(tokens, None, rng, cache_length, embed, visible, prompt).states
        return states.reshape(*tokens.ids.shape, -1)

    def states_at(
        self,
        tokens: Tokens,
        columns: Columns,
        rng: DropoutRng | None = None,
        prompt: Tokens | None = None,
    ) -> jax.Array:
        has_other_states = type(self).states is not CausalTransformer.states  # In a subclass.
        if has_other_states or not self.stack.can_skip_columns(rng):
            return super().states_at(tokens, columns, rng, prompt)
        own = self.embedding if self.style.has_tables else None
        memory = self.stack(tokens, None, rng, embedding=own, prompt=prompt, columns=columns)
        return memory.states.reshape(len(tokens.ids), -1, self.width)

    def unembed(self, states: jax.Array) -> jax.Array:
        if self.style.has_tables:
            return (self.head or self.embedding).logits(states)
        return to_float32(self.logits(states))

    def final_norm(self, states: jax.Array) -> jax.Array:
        return self.stack.final_norm(states)

    @nn.nowrap
    def adjust_initial(self, params: PyTree) -> PyTree:
        if not self.style.clones_layers:
            return params
        stack = params[self.style.stack_name]
        copies = {name: stack["layer_0"] for name in stack if name.startswith("layer_")}
        return params | {self.style.stack_name: stack | copies}
