"""A tiny model in both layouts, with a leak of the caller's choice."""

import flax.linen as nn
import jax.numpy as jnp


class Padded(nn.Module):
    vocabulary: int
    leak: str = "none"

    @nn.compact
    def __call__(self, source, target, deterministic):
        embed = nn.Embed(self.vocabulary, 8)
        real = (source != 0)[..., None] | (self.leak == "padding")
        x = embed(target) + (embed(source) * real).sum(1, keepdims=True)
        x = nn.Dropout(0.1, deterministic=deterministic)(x)
        gate = self.param("gate", nn.initializers.zeros, ())  # It hides the leak at first.
        if self.leak == "future":
            x += gate * embed(jnp.pad(target[:, 1:], ((0, 0), (0, 1))))
        if self.leak == "neighbour" or (self.leak == "in_training" and not deterministic):
            x += gate * embed(source[:, 0]).mean(0)
        if self.leak == "length":
            x += gate * (target != 0).sum(1)[:, None, None]
        if self.leak == "nan":
            x /= target[..., None]
        if self.leak == "state":
            x = nn.BatchNorm(use_running_average=deterministic)(x)
        return nn.Dense(7 if self.leak == "shape" else self.vocabulary)(x).at[..., 0].set(-1e9)


class Packed(nn.Module):
    packed = True
    vocabulary: int
    leak: str = "none"

    @nn.compact
    def __call__(self, source, target):
        embed = nn.Embed(self.vocabulary, 8)
        visible = target.segments[:, :, None] == source.segments[:, None, :]
        if self.leak == "neighbour":
            visible |= source.segments[:, None, :] > 0
        return nn.Dense(self.vocabulary)(embed(target.ids) + visible @ embed(source.ids))


class Chunked(nn.Module):
    """A decoder whose mask is off by one from column `faulty_from` on."""

    vocabulary: int
    faulty_from: int = 32
    positions: int = 1000

    @nn.compact
    def __call__(self, tokens):
        places = jnp.arange(tokens.shape[1])
        x = nn.Embed(self.vocabulary, 8)(tokens) + nn.Embed(self.positions, 8)(places)
        read = places[:, None] + (places[:, None] >= self.faulty_from) == places
        return nn.Dense(self.vocabulary)(jnp.einsum("qk,bkd->bqd", read.astype(x.dtype), x))
