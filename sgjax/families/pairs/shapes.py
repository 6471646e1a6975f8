"""The padded sizes of a generated run's data. Runs of one shape share a compiled program.

A shape is that of a few fixed draws with the run's knobs, with room for chance, so nearly all seeds
have the same one. It never follows from the other runs of a sweep.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sgjax.data.examples import Examples
from sgjax.data.packing import SlotLengths
from sgjax.data.strata import LengthBound
from sgjax.families.pairs.generator import Generator, summary_of

FIXED_SEEDS = (0, 1)
_STRATA, _WORDS = 32, 8  # Sizes and vocabularies are multiples of these.
_DEVIATIONS = 4  # Of room for chance.
_RARE = 16  # With fewer examples of the longest length, another seed may have longer ones.


class Shape(NamedTuple):
    """Plain numbers, so that it can be a setting.

    Attributes:
        splits: The name of each, and the size, `longer` and `source` of its LengthBound.
        stream_slots: The room for each example of a stream's batch, longest first.
    """

    words: int
    splits: tuple[tuple[str, int, tuple[int, ...], tuple[int, ...]], ...]
    stream_slots: SlotLengths = ()

    @property
    def bounds(self) -> dict[str, LengthBound]:
        return {name: LengthBound(size, *map(np.array, rest)) for name, size, *rest in self.splits}

    def padded(self, splits: Mapping[str, Examples]) -> dict[str, Examples]:
        """Pads the splits with blanks. The evaluated ones run as one, so share their widths."""
        bounds, found = self.bounds, {}
        for name, examples in ((name, splits[name]) for name in bounds):
            alike = [b for other, b in bounds.items() if (other == "train") == (name == "train")]
            widths = np.max([bound.slot_lengths(1)[0] for bound in alike], 0)
            size = bounds[name].size  # Only the examples that stand for a stream can be more.
            cut = (side[:size, :width] for side, width in zip(examples, widths, strict=True))
            sides = (  # Only padding is cut, which another split's width had added.
                np.pad(side, ((0, size - len(side)), (0, width - side.shape[1])))
                for side, width in zip(cut, widths, strict=True)
            )
            found[name] = Examples(*(side.astype(np.uint16) for side in sides))  # type: ignore[arg-type]
        return found


def shape_of(generator: Generator, seed: int) -> Shape:
    """Chooses padded sizes, each from its own split, so that another test changes no training."""
    fixed, own = [summary_of(generator, s) for s in FIXED_SEEDS], summary_of(generator, seed)
    counts = [draw.words for draw in fixed]
    if _roomy_words(counts) < own.words:
        counts.append(own.words)
    splits = []
    for name, bound in own.bounds.items():
        usual = [draw.bounds[name] for draw in fixed if name in draw.bounds] or [bound]
        size, *lengths = room = _roomy_bound(usual)
        fits = _within(bound, LengthBound(size, *map(np.array, lengths)))
        splits.append((name, *(room if fits else _roomy_bound([*usual, bound]))))
    usual_slots = [draw.stream_slots for draw in fixed if draw.stream_slots] or [own.stream_slots]
    slots = own.stream_slots and _roomy_slots(usual_slots, own.stream_slots)
    return Shape(_roomy_words(counts), tuple(splits), slots)


def _roomy_slots(usual: Sequence[SlotLengths], own: SlotLengths) -> Any:
    """Leaves room for a batch with a few more long examples than any of the usual ones has."""
    places = np.arange(len(own)) - round(len(own) ** 0.5 / 3)
    return tuple(map(tuple, np.maximum(np.max(usual, 0)[places.clip(0)], own).tolist()))


def _roomy_words(counts: Sequence[int]) -> int:
    return _rounded(2 * max(counts) - min(counts), _WORDS)


def _roomy_bound(bounds: Sequence[LengthBound]) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    sizes = [bound.size for bound in bounds]
    varying = min(sizes) < max(sizes)
    size = _rounded(max(sizes) + varying * _DEVIATIONS * int(max(sizes) ** 0.5), _STRATA)
    width = max(len(bound.longer) for bound in bounds)
    longer, source = (
        np.max([np.pad(row, (0, width - len(row)), "edge") for row in rows], 0)
        for rows in zip(*((bound.longer, bound.source) for bound in bounds), strict=True)
    )
    if longer[-2] < min(_RARE, max(sizes) / 4):
        more = width // 4 + 1
        longer = np.hstack([longer[:-1], [1] * more, 0])
        source = np.hstack([source, [source[-1] + source[-1] // 4 + 1] * more])
    spread = np.sqrt(longer * (1 - longer / size))
    longer = np.minimum(_rounded(np.ceil(longer + _DEVIATIONS * spread), size // _STRATA), size)
    longer[:2] = size  # No slot is without room, though it may hold only blanks.
    source = np.maximum(_rounded(source, 2), 2)
    return size, tuple(longer.astype(int).tolist()), tuple(source.tolist())


def _rounded(value: Any, unit: int) -> Any:
    return -(-value // unit) * unit


def _within(inner: LengthBound, outer: LengthBound) -> bool:
    count = len(inner.longer)
    return (
        inner.size <= outer.size
        and count <= len(outer.longer)
        and bool((inner.longer <= outer.longer[:count]).all())
        and bool((inner.source <= outer.source[:count]).all())
    )
