"""What a model is told of its task's data, and the description that keeps it beside the weights."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sgjax.data.examples import Tokens
from sgjax.data.vocabulary import Vocabulary


class DataFacts(NamedTuple):
    """All that is needed to build a model, but for the run's settings.

    Attributes:
        vocabulary: The number of tokens.
        longest: The most tokens in a source or a target, and above any position id.
        cycles: Tokens that the task treats alike. Only `equivariant` is told of them.
        translations: Source tokens, and what a decoder that copies writes for each.
        output_ratio: The most target tokens for each of the source's.
        features: Of the vectors that stand in place of a source's words, if any do.
        values: The numbers to predict at each place, with --output=values.
        has_position_ids: Whether the examples give their own.
        is_text: Whether it trains on running text. Each source then starts with BOS.
        closed: Whether the vocabulary has no token for unknown words.
        token_words: Each token's word, if a user's model asks for them.
    """

    vocabulary: int
    longest: int
    cycles: Sequence[Sequence[int]] = ()
    translations: Sequence[Sequence[int]] = ()
    output_ratio: int = 1
    features: int = 0
    values: int = 0
    has_position_ids: bool = False
    is_text: bool = False
    closed: bool = False
    token_words: tuple[str, ...] = ()

    @classmethod
    def described(cls, about: Mapping[str, Any]) -> "DataFacts":
        """Reads what `description` gave."""
        optional = {name: about[name] for name in cls._field_defaults if name in about}
        words = vocabulary_of(about).words
        return cls(len(words), about["longest"], **optional, token_words=words)

    def description(self, vocabulary: Vocabulary) -> dict[str, Any]:
        usual = DataFacts(self.vocabulary, self.longest, token_words=self.token_words)._asdict()
        own = {name: value for name, value in self._asdict().items() if value != usual[name]}
        return {"words": vocabulary.ordinary_words, "longest": self.longest, **own}

    def blank_sides(self, ids: jax.Array) -> tuple[Tokens, Tokens]:
        """A source and a target of these ids [R, C], with every array that the examples have."""
        target = Tokens.one_per_row(ids)
        if self.has_position_ids:
            target = target._replace(given_positions=target.positions)
        vectors = jnp.zeros((*ids.shape, self.features)) if self.features else None
        return target._replace(vectors=vectors), target


def vocabulary_of(about: Mapping[str, Any]) -> Vocabulary:
    return Vocabulary(about["words"], about.get("closed", False))
