"""A plain Flax module to start from. It knows nothing of sgjax.

python -m launch.entropy_sweep --model=examples.my_model:Translator --model.hidden=64,128
"""

import flax.linen as nn
import jax.numpy as jnp


class Translator(nn.Module):
    vocabulary: int  # sgjax fills in this and `longest`.
    longest: int
    width: int = 48  # Follows --width, as `layers` and `dropout` follow theirs.
    layers: int = 2
    dropout: float = 0.0
    hidden: int = 128  # Any other field is --model.NAME.

    @nn.compact
    def __call__(self, source, target, train=False):
        """Logits [batch, T, vocabulary] from ids [batch, S] and [batch, T]. Padding is 0."""

        def embed(ids):
            positions = nn.Embed(self.longest, self.width)(jnp.arange(ids.shape[1]))
            return nn.Embed(self.vocabulary, self.width)(ids) + positions

        def attend(x, context, mask):
            attention = nn.MultiHeadAttention(4, dropout_rate=self.dropout, deterministic=not train)
            return x + attention(nn.LayerNorm()(x), nn.LayerNorm()(context), mask=mask)

        def feed_forward(x):
            return x + nn.Dense(self.width)(nn.relu(nn.Dense(self.hidden)(nn.LayerNorm()(x))))

        real = (source != 0)[:, None, None, :]
        memory = embed(source)
        x = embed(target)
        for _ in range(self.layers):
            memory = feed_forward(attend(memory, memory, real))
        for _ in range(self.layers):
            x = feed_forward(attend(attend(x, x, nn.make_causal_mask(target)), memory, real))
        return nn.Dense(self.vocabulary)(nn.LayerNorm()(x))
