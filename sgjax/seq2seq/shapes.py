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
from sgjax.seq2seq.corpus import MOST_PADDED_TOKENS, Summary
from sgjax.seq2seq.facts import DataFacts
from sgjax.seq2seq.generation import decoding_sizes
from sgjax.seq2seq.lengths import Lengths, strata_size

# One of these many examples share a row. More pad less, but attention costs the row's square.
_PER_ROW = (1, 2, 4, 8)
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
        splits: The name of each evaluated one, and whether it has an accuracy.
        arrays: The name of each optional one of the examples, and its shape at one token.
        starts_from_weights: Whether a user's model is given some, which are then an argument.
        facts: Its two sizes are 0, unless the model cannot be padded in them.
    """

    splits: tuple[tuple[str, bool], ...]
    arrays: tuple[tuple[str, tuple[int, ...]], ...]
    streamed: bool
    starts_from_weights: bool
    evaluation_slots: int
    facts: DataFacts


class Decoding(NamedTuple):
    """The room in which outputs are decoded. Its `sizes` are empty unless a metric needs them all.

    Attributes:
        members: Of each stratum of the decoded rows.
        sizes: Each stratum's source columns and most new tokens.
    """

    members: int
    sizes: tuple[tuple[int, int], ...]

    def merged(self, other: "Decoding") -> "Decoding":
        sizes = tuple(map(_larger, self.sizes, other.sizes))
        return Decoding(max(self.members, other.members), sizes)


class Shape(NamedTuple):
    """All that a program knows of its runs' data.

    Attributes:
        words: The number of tokens.
        longest: The most tokens in a source or a target, and above any position id.
    """

    kind: Kind
    words: int
    longest: int
    train: Block
    held_out: Block
    decoded: Decoding
    training: Room
    evaluation: Room

    @property
    def facts(self) -> DataFacts:
        return self.kind.facts._replace(vocabulary=self.words, longest=self.longest)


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
    decoded: Decoding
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
        features = max(self.kind.facts.features, 1)
        return all(
            b.slots * b.members * (b.source * features + b.target) <= MOST_PADDED_TOKENS
            for b in (self.train, self.held_out)
        )

    def merged(self, other: "Sizes") -> "Sizes":
        return dataclasses.replace(
            self,
            words=max(self.words, other.words),
            longest=max(self.longest, other.longest),
            train=Block(*_larger(self.train, other.train)),
            held_out=Block(*_larger(self.held_out, other.held_out)),
            decoded=self.decoded.merged(other.decoded),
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
        max_new_tokens: Of each, if they share one limit.
        varies: Whether other seeds have other examples. Sizes are then rounded up, so that most
            seeds get one shape.
        users_model: Whether the model may have limits of its own, which rounding could pass.
        exact_words, exact_longest: Whether padding that size would change the results.
    """

    batch_size: int
    evaluation_slots: int
    layers: int | None
    width: int | None
    packs: bool
    decodes: bool
    max_new_tokens: int | None
    varies: bool
    starts_from_weights: bool
    users_model: bool
    exact_words: bool
    exact_longest: bool


@functools.lru_cache(2**15)
def sizes_of(data: Summary, facts: DataFacts, needs: Needs) -> Sizes:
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
    words, longest = facts.vocabulary, facts.longest
    if needs.varies and not needs.exact_words:
        words = _rounded(8 * math.ceil(words / 8))
    if rounds_lengths and not needs.exact_longest:
        longest = _power_of_two(longest)
    decoded = Decoding(0, ())
    if needs.decodes:
        by_slot = data.decoded.by_slot(needs.evaluation_slots)
        # As many for every run, so that two can be merged slot by slot.
        by_slot += by_slot[-1:] * (needs.evaluation_slots - len(by_slot))
        sizes = decoding_sizes(by_slot, held_out.source, longest, needs.max_new_tokens)
        decoded = Decoding(block(data.decoded, needs.evaluation_slots).members, sizes)
    exact = facts._replace(
        vocabulary=words if needs.exact_words else 0, longest=longest if needs.exact_longest else 0
    )
    return Sizes(
        Kind(
            data.evaluated,
            data.arrays,
            bool(data.stream_slots),
            needs.starts_from_weights,
            needs.evaluation_slots,
            exact,
        ),
        words,
        longest,
        train,
        held_out,
        decoded,
        rooms(training_slots(data, needs.batch_size), train.slots, _FINE),
        rooms(evaluated, held_out.slots, _COARSE),
        needs.layers * needs.width if needs.layers and needs.width else _USERS_CHANNELS,
    )


def training_slots(data: Summary, batch_size: int) -> SlotLengths:
    return data.stream_slots or data.train.by_slot(batch_size)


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
