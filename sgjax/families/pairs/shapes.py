"""The padded sizes of a generated run's data. Runs of one shape share a compiled program.

A shape is that of a few fixed draws with the run's knobs, with room for chance, so nearly all seeds
have the same one. It never follows from the other runs of a sweep.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sgjax.data.examples import Examples
from sgjax.data.strata import LengthBound
from sgjax.families.pairs.corpus import Corpus
from sgjax.families.pairs.generator import Generator, generated

_FIXED_SEEDS = (0, 1)
_STRATA, _WORDS = 32, 8  # Sizes and vocabularies are multiples of these.
_DEVIATIONS = 4  # Of room for chance.
_RARE = 16  # With fewer examples of the longest length, another seed may have longer ones.


class Shape(NamedTuple):
    """Plain numbers, so that it can be a setting.

    Attributes:
        splits: The name of each, and the size, `longer` and `source` of its LengthBound.
    """

    words: int
    splits: tuple[tuple[str, int, tuple[int, ...], tuple[int, ...]], ...]

    @property
    def bounds(self) -> dict[str, LengthBound]:
        return {name: LengthBound(size, *map(np.array, rest)) for name, size, *rest in self.splits}

    def holds(self, corpus: Corpus) -> bool:
        bounds = self.bounds
        return len(corpus.vocabulary) <= self.words and all(
            _within(bound, bounds[name]) for name, bound in corpus.bounds.items()
        )

    def padded(self, splits: Mapping[str, Examples]) -> dict[str, Examples]:
        """With blanks. The evaluated splits get equal widths, since they are evaluated as one."""
        bounds, found = self.bounds, {}
        for name, examples in splits.items():
            alike = [b for other, b in bounds.items() if (other == "train") == (name == "train")]
            widths = np.max([bound.rooms(1)[0] for bound in alike], 0)
            sides = (
                np.pad(side, ((0, bounds[name].size - len(side)), (0, width - side.shape[1])))
                for side, width in zip(examples, widths, strict=True)
            )
            found[name] = Examples(*(side.astype(np.uint16) for side in sides))  # type: ignore[arg-type]
        return found


@functools.lru_cache(4096)
def shape_of(generator: Generator, seed: int) -> tuple[Shape, tuple[str, ...]]:
    """And the development splits that hold test examples in the fixed draws."""
    fixed, corpus = [generated(generator, s) for s in _FIXED_SEEDS], generated(generator, seed)
    if any(one.bounds.keys() != corpus.bounds.keys() for one in fixed):
        fixed = [corpus]
    shape = _roomy(fixed)
    return shape if shape.holds(corpus) else _roomy([*fixed, corpus]), fixed[0].shared_with_test


def _roomy(draws: Sequence[Corpus]) -> Shape:
    words = [len(draw.vocabulary) for draw in draws]
    splits = (
        (name, *_roomy_bound([draw.bounds[name] for draw in draws])) for name in draws[0].bounds
    )
    return Shape(_rounded(2 * max(words) - min(words), _WORDS), tuple(splits))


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
