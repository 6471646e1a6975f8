"""The room that a run's examples take, and the shape that a program for it is compiled for.

A run's results do not depend on that shape, so the planner may give it a larger one.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from sgjax.data import packing
from sgjax.data.packing import Packing, SlotLengths
from sgjax.families.pairs.corpus import MOST_PADDED_TOKENS, Summary
from sgjax.families.pairs.lengths import Lengths, strata_size

# One of these many examples share a row. More pad less, but attention costs the row's square.
_PER_ROW = (1, 2, 4, 8)
_SHORTEST_HORIZON = 64
# How many sizes lie between one power of two and the next. Evaluation is little of a run's time,
# so padding there is cheaper than another program.
_FINE, _COARSE = 8, 2
_UNEVEN = 1.03  # The fullest row over the mean one, at most, for nearly every draw.
# An accelerator's seconds for a training step, by token, layer and channel. Measured on an H200.
_SECONDS = 0.6e-9
_WORDS_TO_A_CHANNEL = 16
_USERS_CHANNELS = 256  # Stands in for layers × width, where a user's model does not tell.


class Block(NamedTuple):
    """The arrays [slot, member, token] that hold stratified examples."""

    slots: int
    members: int
    source: int
    target: int


class Room(NamedTuple):
    """The rows and columns of a batch, with `per_row` slots in each row."""

    per_row: int
    rows: int
    source: int
    target: int

    @property
    def cost(self) -> float:
        return packing.cost(self.rows, self.source, self.target)

    def holding(self, slot_lengths: SlotLengths, slots: int) -> Packing:
        own = _packing(slot_lengths, self.per_row)
        return own.widened(slots, self.rows, self.source, self.target)


class Kind(NamedTuple):
    """What padding cannot make equal.

    Attributes:
        splits: The names of the evaluated ones.
        starts_from_weights: Whether a user's model is given some, which are then an argument.
        exact: The sizes that a user's code sees in the shapes of the parameters.
    """

    splits: tuple[str, ...]
    streamed: bool
    starts_from_weights: bool
    translations: tuple[tuple[int, int], ...]
    output_ratio: int
    exact: tuple[int, ...]


class Shape(NamedTuple):
    """All that a program knows of its runs' data.

    Attributes:
        words: The number of tokens.
        longest: The most tokens in a source or a target.
        decoded: For each slot of `held_out`, the source columns and the horizon in which to
            decode it. It is empty unless the metric needs every output.
    """

    kind: Kind
    words: int
    longest: int
    train: Block
    held_out: Block
    decoded: tuple[tuple[int, int], ...]
    training: Room
    evaluation: Room


@dataclasses.dataclass(frozen=True)
class Sizes:
    """As a Shape, but with a Room for each of `_PER_ROW`, since the best depends on the cohort.

    Attributes:
        channels: The model's layers times its width.
    """

    kind: Kind
    words: int
    longest: int
    train: Block
    held_out: Block
    decoded: tuple[tuple[int, int], ...]
    training: tuple[Room, ...]
    evaluation: tuple[Room, ...]
    channels: int

    @functools.cached_property
    def shape(self) -> Shape:
        training = min(self.training, key=lambda room: room.cost)
        evaluation = min(self.evaluation, key=lambda room: room.cost)
        blocks = self.train, self.held_out, self.decoded
        return Shape(self.kind, self.words, self.longest, *blocks, training, evaluation)

    @property
    def fits(self) -> bool:
        blocks = (self.train, self.held_out)
        return all(
            b.slots * b.members * (b.source + b.target) <= MOST_PADDED_TOKENS for b in blocks
        )

    def merged(self, other: "Sizes") -> "Sizes":
        return dataclasses.replace(
            self,
            words=max(self.words, other.words),
            longest=max(self.longest, other.longest),
            train=Block(*_larger(self.train, other.train)),
            held_out=Block(*_larger(self.held_out, other.held_out)),
            decoded=tuple(map(_larger, self.decoded, other.decoded)),
            training=tuple(Room(*room) for room in map(_larger, self.training, other.training)),
            evaluation=tuple(
                Room(*room) for room in map(_larger, self.evaluation, other.evaluation)
            ),
        )

    def seconds(self, steps: int, evaluations: int) -> float:
        shape = self.shape
        # A pass without its gradient is a third of a step.
        passes = evaluations * self.held_out.members / 3
        tokens = steps * shape.training.cost + passes * shape.evaluation.cost
        return _SECONDS * tokens * (self.channels + self.words / _WORDS_TO_A_CHANNEL)


class Needs(NamedTuple):
    """What a run's settings say of its shape.

    Attributes:
        packs: Whether a row may hold several examples.
        decodes: Whether every output is decoded.
        varies: Whether other seeds have other examples. Sizes are then rounded up, so that most
            seeds get one shape.
        users_model: Whether the model may have limits of its own, which rounding could pass.
        exact_words, exact_longest: Whether a user's code sees that size among the parameters.
    """

    batch_size: int
    evaluation_slots: int
    layers: int | None
    width: int | None
    packs: bool
    decodes: bool
    varies: bool
    starts_from_weights: bool
    users_model: bool
    exact_words: bool
    exact_longest: bool
    output_ratio: int
    translations: tuple[tuple[int, int], ...]


@functools.lru_cache(2**15)
def sizes_of(data: Summary, words: int, needs: Needs) -> Sizes:
    """The room of one run, which follows from its own examples alone."""
    rounds_lengths = needs.varies and not needs.users_model

    def block(lengths: Lengths, most_slots: int) -> Block:
        slots, members = strata_size(lengths.size, most_slots)
        if needs.varies:  # Spare members take memory but no time, so they are rounded coarsely.
            slots, members = min(most_slots, _rounded(slots)), _power_of_two(members)
        widths = map(_power_of_two, lengths.longest) if rounds_lengths else lengths.longest
        return Block(slots, members, *widths)

    def rooms(slot_lengths: SlotLengths, slots: int, levels: int) -> tuple[Room, ...]:
        rounds = rounds_lengths or (needs.varies and needs.packs)
        choices = _PER_ROW if needs.packs else _PER_ROW[:1]
        return tuple(
            _room(slot_lengths, slots, per_row, levels if rounds else None) for per_row in choices
        )

    train = block(data.train, needs.batch_size)
    if data.stream_slots:
        train = train._replace(slots=needs.batch_size, members=1)
    held_out = block(data.held_out, needs.evaluation_slots)
    evaluated = data.held_out.by_slot(needs.evaluation_slots)
    longest = data.longest
    if needs.varies and not needs.exact_words:
        words = _rounded(8 * math.ceil(words / 8))
    if rounds_lengths and not needs.exact_longest:
        longest = _power_of_two(longest)
    decoded: list[tuple[int, int]] = []
    if needs.decodes:
        decoded = [
            (min(held_out.source, _power_of_two(source)), min(longest, _horizon(target)))
            for source, target in evaluated
        ]
        # As many for every run, so that two can be merged slot by slot.
        decoded += [decoded[-1]] * (needs.evaluation_slots - len(decoded))
    exact = (words if needs.exact_words else 0, longest if needs.exact_longest else 0)
    return Sizes(
        Kind(
            data.evaluated,
            bool(data.stream_slots),
            needs.starts_from_weights,
            needs.translations,
            needs.output_ratio,
            exact,
        ),
        words,
        longest,
        train,
        held_out,
        tuple(decoded),
        rooms(training_slots(data, needs.batch_size), train.slots, _FINE),
        rooms(evaluated, held_out.slots, _COARSE),
        needs.layers * needs.width if needs.layers and needs.width else _USERS_CHANNELS,
    )


def training_slots(data: Summary, batch_size: int) -> SlotLengths:
    return data.stream_slots or data.train.by_slot(batch_size)


def output_limit(longest: int, target: Any) -> Any:
    """The tokens after which an output is cut, for a target of so many. No padding changes it."""
    return np.minimum(longest, np.maximum(_SHORTEST_HORIZON, 2 * target))


def _horizon(target: int) -> int:
    return _power_of_two(max(_SHORTEST_HORIZON, 2 * target))


def _packing(slot_lengths: SlotLengths, per_row: int) -> Packing:
    if per_row == 1:
        return packing.padded(slot_lengths)
    return packing.balanced(slot_lengths, math.ceil(len(slot_lengths) / per_row))


def _room(slot_lengths: SlotLengths, slots: int, per_row: int, levels: int | None) -> Room:
    own_rows, *columns = _packing(slot_lengths, per_row).size
    for side, lengths in enumerate(np.array(slot_lengths).T):
        if levels and lengths.min() < lengths.max():  # Equal lengths are no matter of chance.
            # The mean row varies less from seed to seed than the fullest does.
            usual = math.ceil(_UNEVEN * lengths.sum() / own_rows)
            columns[side] = _rounded(max(columns[side], usual), levels)
    return Room(per_row, math.ceil(slots / per_row), *columns)


def _rounded(size: int, levels: int = _FINE) -> int:
    """Rounds up. With eight levels that is to 16, 18, 20 and so on to 32, then 36, 40 and so on."""
    unit = max(1, _power_of_two(size) // (2 * levels))
    return unit * math.ceil(size / unit)


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _larger(first: tuple, second: tuple) -> Any:
    return tuple(map(max, first, second))
