"""Training examples that a user's function draws afresh at each step."""

import collections
import dataclasses
import hashlib
import math
import pickle
import random
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from sgjax.config import user_code
from sgjax.data.examples import SIDE_OF, Examples, in_rows_of, padded_rows
from sgjax.data.packing import SlotLengths
from sgjax.data.pairs import MOST_CATEGORIES, pair_hashes, stacked, text_hash
from sgjax.data.parsing import Example, Reading, input_key, output_key, parsed
from sgjax.data.vocabulary import PAD, UNKNOWN, Vocabulary
from sgjax.errors import UsageError

SAMPLE_SIZE = 1024
MOST_REMEMBERED = 2**18  # Examples, which take 8 bytes each in the sweep's directory.
_STEPS_DRAWN_TWICE = 32
# Kinds of facts about an example. They are numbers, since any text may name an attribute.
_SOURCE, _TARGET, _SURPLUS, _TESTED, _FORM, _POSITION = range(6)
_PLAIN = (_FORM, False, ())
_NOT_REPEATED = "it gives other examples each time. Draw only from its own arguments, rng and step."


class Survey(NamedTuple):
    """What one pass over a stream finds.

    Attributes:
        examples: Stand for it in planning: an even sample, and then the first with each word, each
            length, each value of an attribute and each tested input. Steps do not add to them.
        steps: [example], at which each of those was drawn.
        slots: Room for the longest example of any batch, for the second longest, and so on.
        pair_hashes: Of its first MOST_REMEMBERED examples.
    """

    digest: str
    examples: list[Example]
    steps: np.ndarray
    slots: SlotLengths
    pair_hashes: np.ndarray


@dataclasses.dataclass(frozen=True)
class Stream:
    """Each step has a generator of its own, so a run can resume at any."""

    name: str
    function: Callable[[random.Random, int], Any]
    seed: int
    reading: Reading
    steps: int
    batch_size: int

    def batch(self, step: int) -> list[Example]:
        return self._draw(f"{self.seed}/{step}", step, self.batch_size)

    def fresh(self, count: int) -> list[Example]:
        """Further examples like those of the last step."""
        return self._draw(f"{self.seed}/id", self.steps - 1, count)

    def _draw(self, seed: str, step: int, count: int) -> list[Example]:
        rng = random.Random(seed)
        where = f"fails with seed={self.seed} at step {step}"
        with user_code.wrap_user_errors("generator", self.name, where):
            drawn = [self.function(rng, step) for _ in range(count)]
        try:
            examples = [parsed(example, self.reading) for example in drawn]
        except ValueError as error:
            raise self._fault(step, str(error)) from None
        if any(len(example.answers) > 1 for example in examples):
            raise self._fault(step, "it has several answers. Return one of them.")
        return examples

    def _fault(self, step: int, complaint: str) -> UsageError:
        return UsageError(f"--generator={self.name}, train at step {step}: {complaint}")

    def survey(self, tested: Container[str], outer: random.Random) -> Survey:
        """Draws every step. `outer` is the generator's own rng, which the stream must not use."""
        other_generators = _states(outer)
        stride = math.ceil(self.steps * self.batch_size / SAMPLE_SIZE)
        repeated = set(np.linspace(0, self.steps - 1, _STEPS_DRAWN_TWICE, dtype=int).tolist())
        digest = hashlib.sha256()
        sample: list[tuple[int, Example]] = []  # Each with its step.
        firsts: list[tuple[int, Example]] = []
        inputs, outputs, facts = set[str](), set[str](), set[tuple]()
        slots = np.zeros((self.batch_size, 2), int)
        hashes = bytearray()
        values: dict[str, set] = collections.defaultdict(set)  # Of each attribute.
        for step in range(self.steps):
            batch = self.batch(step)
            if step in repeated and _contents(self.batch(step)) != _contents(batch):
                raise self._fault(step, _NOT_REPEATED)
            sample += ((step, one) for one in batch[-step * self.batch_size % stride :: stride])
            texts, sizes = [], []
            for example in batch:
                source, target = example.source.split(), example.answers[0].split()
                text, answer = " ".join(source), " ".join(target)
                sizes.append((len(source) + example.is_text, len(target)))  # A text has a BOS.
                own: list[tuple] = [
                    (_SOURCE, len(source)),
                    (_TARGET, len(target)),
                    (_SURPLUS, len(target) - len(source)),  # Shows a wrong number of tags.
                    *self._new_values(example, values),
                ]
                if example.arrays or example.is_text:
                    own += _facts_of_arrays(example)
                    text = input_key(text, answer, example.arrays, example.is_text)
                    answer = output_key(answer, example.arrays)
                    digest.update(b"".join(array.tobytes() for array in example.arrays.values()))
                else:
                    own.append(_PLAIN)
                texts += [text, answer]
                if text in tested:
                    own.append((_TESTED, text, answer))
                known = inputs.issuperset(source) and outputs.issuperset(target)
                if not (known and facts.issuperset(own)):
                    inputs.update(source)
                    outputs.update(target)
                    facts.update(own)
                    firsts.append((step, example))
            lengths = np.array(sizes)
            slots = np.maximum(slots, lengths[_longest_first(lengths)] + 1)
            try:
                digest.update("\n".join([*texts, "\t"]).encode())
            except UnicodeEncodeError:
                raise self._fault(step, "it has half of a surrogate pair. Fix it.") from None
            if step * self.batch_size < MOST_REMEMBERED:
                hashes += b"".join(map(text_hash, texts))
            if len(firsts) > 100 * SAMPLE_SIZE:
                raise self._fault(step, "it has too many words or attribute values. Round those.")
        if _states(outer) != other_generators:
            raise UsageError(f"--generator={self.name}, train: {_NOT_REPEATED}")
        steps, examples = zip(*sample, *firsts, strict=True)
        return Survey(
            digest="d" + digest.hexdigest()[:15],
            examples=list(examples),
            steps=np.array(steps),
            slots=tuple(map(tuple, slots.tolist())),
            pair_hashes=pair_hashes(*np.frombuffer(hashes, "<u8").reshape(-1, 2).T),
        )

    def _new_values(self, example: Example, values: dict[str, set]) -> list[tuple[str, Any]]:
        """Its attributes. A key that only a metric can use stops counting once that is clear."""
        if not self.reading.keeps_examples:
            return list(example.attributes.items())
        own = [
            item for item in example.attributes.items() if len(values[item[0]]) <= MOST_CATEGORIES
        ]
        for name, value in own:
            values[name].update({value} - {None})
        return own

    def encoded(
        self,
        vocabulary: Vocabulary,
        slots: SlotLengths,
        blank: Examples,
        steps: Sequence[int],
    ) -> Examples:
        """Returns arrays [step, slot, column], of the kinds and the widths of the `blank` ones."""
        sources, targets, sizes = list[str](), list[str](), list[int]()
        arrays = []
        for step in steps:  # Flat lists, since many small ones would wake the garbage collector.
            for example in self.batch(step):
                sources += (source := example.source.split())
                targets += (target := example.answers[0].split())
                sizes += len(source), len(target)
                arrays.append(example.arrays)
        is_text = example.is_text
        counts = dict(zip(("source", "target"), np.reshape(sizes, (-1, 2)).T, strict=True))
        lengths = np.reshape(sizes, (len(steps), -1, 2)) + np.array([is_text, 0])
        order = _longest_first(lengths)
        ids = [np.array(vocabulary.encode(side), blank.source.dtype) for side in (sources, targets)]
        is_longer = (np.take_along_axis(lengths, order[..., None], 1) >= slots).any()
        entries = stacked(arrays, counts["target"], self.name) if blank.arrays else {}
        is_other = (entries.keys() ^ blank.arrays.keys()) - {"loss_mask"}
        if is_longer or is_other or UNKNOWN in np.hstack(ids):
            raise self._fault(
                steps[0],
                "an example is longer, or has other words, than when the sweep began. Draw "
                "only from rng and step, and run the command again.",
            )
        widths = {"source": blank.source.shape[-1] - is_text, "target": blank.target.shape[-1]}
        examples = Examples(
            padded_rows(ids[0], counts["source"], widths["source"]),
            padded_rows(ids[1], counts["target"], widths["target"]),
            **{
                name: in_rows_of(own, counts[SIDE_OF[name]] + 1, widths[SIDE_OF[name]])
                for name, own in entries.items()
            },
        )
        if blank.loss_mask is not None and examples.loss_mask is None:
            examples = examples._replace(loss_mask=examples.target != PAD)
        examples = examples.after_start() if is_text else examples
        return examples.take(order + self.batch_size * np.arange(len(steps))[:, None])


def _contents(examples: Sequence[Example]) -> list[str]:
    return [example.content for example in examples]


def _facts_of_arrays(example: Example) -> list[tuple]:
    """Which arrays it has, and its largest position ids."""
    shapes = tuple((name, array.shape[1:]) for name, array in example.arrays.items())
    ids = (array.max() for name, array in example.arrays.items() if name.endswith("_positions"))
    return [(_FORM, example.is_text, shapes), (_POSITION, max(ids, default=0))]


def _states(outer: random.Random) -> bytes:
    """Those of the random generators that a stream could use by mistake."""
    return pickle.dumps((outer.getstate(), random.getstate(), np.random.get_state()))


def _longest_first(lengths: np.ndarray) -> np.ndarray:
    """Orders examples by their lengths [..., example, side]."""
    return np.argsort(-lengths.sum(-1), stable=True)
