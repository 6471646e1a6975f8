"""How many tokens an output may have, and the outputs that a run has written."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sgjax.data.examples import Examples, lengths
from sgjax.data.packing import SlotLengths
from sgjax.data.vocabulary import EOS, PAD, Vocabulary
from sgjax.errors import UsageError
from sgjax.seq2seq import metrics, user_models
from sgjax.seq2seq.architectures import has_fixed_length
from sgjax.seq2seq.settings import SequenceSettings

_LEAST_LIMIT = 64
_MOST_BY_DEFAULT = 2048


def budget(
    settings: SequenceSettings, trained: tuple[int, int], tested: tuple[int, int], longest: int
) -> int | None:
    """The most new tokens of every output, or None if each one's follow from its own target.

    Args:
        trained, tested: The tokens of the longest source and of the longest target there.
        longest: The `DataFacts.longest` of the run's model.
    """
    asked = settings.max_new_tokens
    if asked and asked > longest and has_fixed_length(settings):
        raise UsageError(
            f"--max_new_tokens={asked} passes the {longest} positions that --model="
            f"{settings.model} has weights for. Give at most that, or choose other --positions."
        )
    if asked or settings.output != "sequence" or not metrics.is_users(settings.output_metric):
        return asked
    # A user's metric may accept an output far longer than its target, such as a scratchpad.
    if has_fixed_length(settings) or user_models.is_named(settings.architecture):
        return longest
    growth = -(-tested[0] // trained[0])
    return max(longest, min(2 * max(growth * trained[1], tested[1]), _MOST_BY_DEFAULT))


def limits(targets: np.ndarray, longest: int, most: int | None) -> np.ndarray:
    """The tokens after which each output is cut, for `targets` of so many tokens."""
    if most is not None:
        return np.full_like(targets, most)
    return np.minimum(longest, np.maximum(_LEAST_LIMIT, 2 * targets))


def decoding_sizes(
    slots: SlotLengths, columns: int, longest: int, most: int | None
) -> tuple[tuple[int, int], ...]:
    """Each slot's source columns and new tokens, rounded up so that few of them differ."""

    def power_of_two(size: int) -> int:
        return 1 << (size - 1).bit_length()

    sizes = []
    for source, target in slots:
        new = most or min(longest, power_of_two(max(_LEAST_LIMIT, 2 * target)))
        sizes.append((min(columns, power_of_two(source)), new))
    return tuple(sizes)


class Outputs(NamedTuple):
    """What a run wrote for some examples.

    Attributes:
        tokens: [row, token], with EOS at the end unless it was cut, and then PAD.
        cut: [row], whether it had not ended at its limit.
        texts: Without the places that do not count.
    """

    tokens: np.ndarray
    cut: np.ndarray
    texts: Sequence[str]

    @classmethod
    def of(
        cls,
        decoded: np.ndarray,
        examples: Examples,
        vocabulary: Vocabulary,
        longest: int,
        most: int | None,
    ) -> "Outputs":
        """Cuts `decoded` [row, token] at each example's own limit, which no padding changes."""
        limit = limits(np.asarray(lengths(examples.target)), longest, most)[:, None]
        columns = np.arange(decoded.shape[1])
        is_end = (decoded == EOS) | (decoded == PAD)
        words = np.where(is_end.any(1), is_end.argmax(1), len(columns))[:, None]
        tokens = np.where(columns == words, EOS, np.where(columns < words, decoded, PAD))
        tokens = np.where(columns < limit, tokens, PAD)
        counts = np.ones(tokens.shape, bool)
        if examples.loss_mask is not None:
            is_given = np.asarray(~examples.loss_mask & (examples.target > EOS))
            shared = min(is_given.shape[1], len(columns))
            counts[:, :shared] = ~is_given[:, :shared]
        rows = zip(tokens, counts, strict=True)
        texts = [vocabulary.decode(row[counted].tolist()) for row, counted in rows]
        return cls(tokens, ~(tokens == EOS).any(1), texts)
