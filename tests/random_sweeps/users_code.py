"""A user's models and metric, as small as they can be."""

import flax.linen as nn
import jax.numpy as jnp


class Aligned(nn.Module):
    """Writes each token from the previous one, and from the input's word at the same place."""

    vocabulary: int
    hidden: int = 16

    @nn.compact
    def __call__(self, source, target):
        places = target.shape[1]
        aligned = jnp.pad(source, ((0, 0), (0, places)))[:, :places]
        read = nn.Embed(self.vocabulary, self.hidden)(aligned)
        written = nn.Embed(self.vocabulary, self.hidden)(target)
        return nn.Dense(self.vocabulary)(nn.relu(read + written))


class Summing(nn.Module):
    """A decoder that sees its token, and the sum of all so far."""

    vocabulary: int
    hidden: int = 16

    @nn.compact
    def __call__(self, tokens):
        own = nn.Embed(self.vocabulary, self.hidden)(tokens)
        so_far = nn.Embed(self.vocabulary, self.hidden)(tokens).cumsum(1)
        return nn.Dense(self.vocabulary)(nn.relu(own + so_far))


def shared_words(output: str, target: str) -> float:
    written, wanted = set(output.split()), set(target.split())
    if not written and not wanted:
        return 1.0
    return len(written & wanted) / len(written | wanted)


def starts_as_asked(output: str, example: dict) -> bool:
    return output.split()[:1] == [str(example["first"])]
