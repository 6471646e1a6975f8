"""Position signals other than plain sinusoids. Each reads an example's own positions."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sgjax.blocks import by_blocks
from sgjax.models.layers import LayerNorm
from sgjax.precision import to_compute_dtype
from sgjax.prng import hash_bits, stream_id

RANDOM_RANGE = 2048  # As in Ruoss et al. (2023).
_GAP_UNITS = 2**16
_FARTHEST_OFFSET = 1023  # Where DeBERTa's logarithmic buckets end.


def rotate(
    x: jax.Array, positions: jax.Array, frequencies: np.ndarray, as_published: bool = False
) -> jax.Array:
    """Applies RoPE (Su et al., 2021) to x [R, C, H, channel], at positions [R or 1, C].

    Channel c turns with channel c ± half. Wold et al. give the two different frequencies, so
    theirs is no rotation and its scores depend on more than the offset; `as_published` does too.
    """
    channels = x.shape[-1]
    channel = np.arange(channels)
    pair = channel // 2 if as_published else channel % (channels // 2)
    # On a CPU, XLA takes each cosine again for every head. NumPy positions make them constants.
    xp = np if isinstance(positions, np.ndarray) else jnp
    angles = positions[..., None, None].astype(np.float32) * frequencies[pair].astype(np.float32)
    first, second = jnp.split(x, 2, axis=-1)
    return to_compute_dtype(
        x * xp.cos(angles) + jnp.concatenate([-second, first], -1) * xp.sin(angles)
    )


def alibi(offsets: jax.Array, heads: int) -> jax.Array:
    """ALiBi's bias [R, H, Q, K] for offsets [R, Q, K] (Press et al., 2022).

    As in their code, the heads beyond a power of two take slopes between those of the others.
    """
    whole = 2 ** (heads.bit_length() - 1)
    ranks = np.hstack([np.arange(whole) + 1, np.arange(heads - whole) + 0.5], dtype=np.float32)
    slopes = 2.0 ** (-8 * ranks / whole)
    return abs(offsets)[:, None] * -slopes[:, None, None]


def randomized(positions: jax.Array, counts: jax.Array, most: int, seed: jax.Array) -> jax.Array:
    """Gives each example distinct, ordered positions below 2,048 (Ruoss et al., 2023).

    They sort a sample. We draw its members in order, each as the lowest of those still to come,
    so that a token's position does not depend on the padding.

    Args:
        positions: [R, C], each token's place in its example.
        counts: [R, C], the size of the example's sample. Later tokens crowd at the top.
        most: A bound on `positions`.
        seed: One for all, or [R, C].
    """
    places = jnp.arange(most)
    counts = jnp.minimum(counts, RANDOM_RANGE)

    def summed_gaps(by_token: tuple[jax.Array, jax.Array, jax.Array | None]) -> jax.Array:
        positions, counts, own_seeds = by_token
        seeds = hash_bits(seed if own_seeds is None else own_seeds, stream_id("positions"))
        bits = hash_bits(seeds[..., None], places)  # [..., most]
        to_come = jnp.maximum(counts[..., None] - places, 1)
        gaps = -jnp.log(((bits >> 8) + 1) / 2**24) / to_come
        # Integers, so that the order of the sum changes no position.
        gaps = jnp.round(gaps * _GAP_UNITS).astype(jnp.int32)
        return jnp.where(places <= positions[..., None], gaps, 0).sum(-1)

    by_token = positions, counts, seed if jnp.ndim(seed) else None
    total = by_blocks(summed_gaps, jax.tree.map(jnp.atleast_2d, by_token), most)
    share = -jnp.expm1(-total / _GAP_UNITS)  # Distributed as sorted uniform draws.
    skipped = jnp.floor(share * (RANDOM_RANGE - counts + 1))
    return jnp.minimum(positions + skipped, RANDOM_RANGE - 1)


class RelativeTable(nn.Module):
    """DeBERTa's embeddings of offsets (He et al., 2021): [2 × buckets - 1, D], layer-normed."""

    buckets: int
    width: int

    @nn.compact
    def __call__(self) -> jax.Array:
        rows = 2 * self.buckets - 1
        init = nn.initializers.truncated_normal(math.sqrt(2 / (self.width + rows)))
        return LayerNorm(1e-7, name="norm")(self.param("table", init, (rows, self.width)))


def relative_rows(offsets: jax.Array, rows: int) -> jax.Array:
    """Buckets each offset: its own row up to half the buckets, then a shared one."""
    buckets = (rows + 1) // 2
    exact, distance = buckets // 2, np.arange(_FARTHEST_OFFSET + 1)
    scale = np.log(np.maximum(distance, exact) / exact) / math.log(_FARTHEST_OFFSET / exact)
    bucket = np.where(distance <= exact, distance, exact + np.ceil(scale * (exact - 1)))
    size = jnp.asarray(bucket, jnp.int32)[jnp.minimum(abs(offsets), _FARTHEST_OFFSET)]
    return buckets - 1 + jnp.sign(offsets) * size


class BucketBias(nn.Module):
    """T5's learned bias [R, H, Q, K] for offsets [R, Q, K] (Raffel et al., 2020)."""

    heads: int
    causal: bool
    std: float
    buckets: int = 32
    farthest: int = 128

    def setup(self) -> None:
        self.table = self.param(
            "table", nn.initializers.normal(self.std), (self.buckets, self.heads)
        )

    def __call__(self, offsets: jax.Array) -> jax.Array:
        return self.from_table(self.table, offsets)

    @nn.nowrap
    def from_table(self, table: jax.Array, offsets: jax.Array) -> jax.Array:
        """It reads no variable, so a loop may call it."""
        per_side = self.buckets if self.causal else self.buckets // 2
        exact, distance = per_side // 2, np.arange(self.farthest + 1)
        scale = np.log2(np.maximum(distance, exact) / exact) / math.log2(self.farthest / exact)
        shared = np.minimum(exact + (scale * (per_side - exact)).astype(int), per_side - 1)
        by_distance = jnp.asarray(np.where(distance < exact, distance, shared))
        bucket = by_distance[jnp.minimum(abs(offsets), self.farthest)]
        if not self.causal:
            bucket += per_side * (offsets < 0)
        return jnp.einsum("rqkb,bh->rhqk", jax.nn.one_hot(bucket, self.buckets), table)
