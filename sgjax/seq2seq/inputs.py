"""Reads what a user gives to a trained run: texts, lists, dictionaries or token ids."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data import parsing
from sgjax.data.examples import SIDE_OF, Examples, in_rows_of, lengths, padded_rows
from sgjax.data.pairs import stacked
from sgjax.data.vocabulary import Vocabulary
from sgjax.errors import UsageError
from sgjax.seq2seq.architectures import has_fixed_length
from sgjax.seq2seq.facts import DataFacts
from sgjax.seq2seq.settings import SequenceSettings

_PLACEHOLDERS = (parsing.VECTOR, parsing.VALUE, parsing.IGNORED)


class Written(str):
    """A model's output. It has spaces between its tokens, even where those are characters."""


@dataclasses.dataclass(frozen=True)
class Reader:
    settings: SequenceSettings
    vocabulary: Vocabulary
    facts: DataFacts

    def examples(self, source: Any, target: Any = None) -> Examples:
        """Either side is ids [example, token] as a run's data has them, or as an example has it.

        `source` may instead hold whole examples, whose own targets `target` replaces.
        """
        sources, targets = _listed(source), None if target is None else _listed(target)
        count = sources.size if isinstance(sources, Examples) else len(sources)
        if not count or (targets is not None and len(targets) != count):
            raise UsageError(f"There are {count} sources. Give some, and as many targets.")
        are_ids = targets is not None and self.holds_ids(targets)
        if isinstance(sources, Examples):
            examples = self._checked(sources)
        elif self.holds_ids(sources):
            examples = self._checked(Examples(as_ids(sources), as_ids(sources)))
        elif targets is None or are_ids:
            examples = self._encoded(list(map(_as_example, sources)))
        else:
            return self._encoded(list(map(self._with_words, map(_as_example, sources), targets)))
        if targets is None:
            return examples
        ids = as_ids(targets) if are_ids else self._padded(list(map(self._target_words, targets)))
        return with_target(examples, ids)

    def to_translate(self, inputs: Any) -> Examples:
        """Here an integer is always a word."""
        if isinstance(inputs, Examples):
            return self._checked(inputs)
        if getattr(inputs, "ndim", 0) == 2:
            raise UsageError(
                "An array may hold words or token ids. Give `translate` a split of run.data whole, "
                "or a list with the words of each input."
            )
        return self._encoded(list(map(_as_example, inputs)))

    def holds_ids(self, side: Any) -> bool:
        """Whether it is an array of integers, or lists of them that cannot be words."""
        first = side
        while isinstance(first, list | tuple) and len(first):
            first = first[0]
        if isinstance(first, str | Mapping) or np.asarray(first).dtype.kind not in "iu":
            return False
        if isinstance(side, list | tuple):
            words = {str(int(item)) for item in np.hstack(side)}
            if words <= {*self.vocabulary.ordinary_words, parsing.IGNORED}:
                raise UsageError(
                    "These lists of integers may be words or token ids. Give words as strings or "
                    'as {"source": [...], "target": [...]}, and ids as one NumPy array.'
                )
        return True

    def _with_words(self, example: dict[str, Any], target: Any) -> dict[str, Any]:
        """As in decoding, further tokens count, and keep the target's last position id."""
        name = "target" if "source" in example else "text"
        if self.settings.output == "values":
            return example | {name: target}
        words = self._target_words(target)
        changed: dict[str, Any] = {name: words}
        if (mask := example.get("loss_mask")) is not None:
            changed["loss_mask"] = [*mask, *[1] * len(words)][: len(words)]
        if (ids := example.get("target_positions")) is not None and len(ids):
            has_start = name in example and len(ids) > len(self._target_words(example[name]))
            changed["target_positions"] = [*ids, *[ids[-1]] * len(words)][: len(words) + has_start]
        return example | changed

    def _encoded(self, inputs: Sequence[dict[str, Any]]) -> Examples:
        sources, targets, arrays = zip(*map(self._parsed, inputs), strict=True)
        sides = {"source": self._padded(sources), "target": self._padded(targets)}
        counts = {name: np.asarray(lengths(rows)) for name, rows in sides.items()}
        optional = {
            name: in_rows_of(entries, counts[SIDE_OF[name]], sides[SIDE_OF[name]].shape[1])
            for name, entries in stacked(arrays, counts["target"] - 1, "The inputs").items()
        }
        examples = Examples(**sides, **optional)
        return self._checked(examples.after_start() if self.facts.is_text else examples)

    def _parsed(self, example: dict[str, Any]) -> tuple[list[str], list[str], parsing.Arrays]:
        """Its target may be missing."""
        is_text = "source" not in example
        source, target = example.get("source", ""), example.get("text" if is_text else "target")
        listed = {name: example[name] for name in parsing.ARRAY_KEYS if name in example}
        reading = self.settings.reading
        if target is None:  # Only its position ids are read, so any words will do.
            count = len(listed.get("target_positions", ()))
            target = (
                np.nan if reading.output == "values" else self.vocabulary.ordinary_words[:1] * count
            )
            listed.pop("loss_mask", None)
        elif reading.output != "values":
            target = self._target_words(target)
        words = self._split(source) if isinstance(source, str) else None
        try:
            given = source if words is None else words
            source, target, arrays = parsing.read_sides(given, target, listed, reading, is_text)
        except ValueError as error:
            raise UsageError(f"An input cannot be read: {error}") from None
        arrays.pop("values", None)
        # A text is split into the form of accents that the vocabulary has, which parsing may undo.
        return self._known(source.split()) if words is None else words, target.split(), arrays

    def _target_words(self, target: Any) -> list[str]:
        if not isinstance(target, str):
            return self._known([str(word) for word in np.atleast_1d(target).tolist()])
        is_split = isinstance(target, Written) or not self.settings.reading.characters
        if is_split or self.settings.output == "label":  # A label is one token among characters.
            return self._known(target.split())
        return self._split(target)

    def _split(self, text: str) -> list[str]:
        return self.settings.tokens_of_input(text, dict.fromkeys(self.vocabulary.ordinary_words))

    def _known(self, words: list[str]) -> list[str]:
        """Has the family refuse those that the run has never seen, or warn of them."""
        for word in set(words).difference(self.vocabulary.words, _PLACEHOLDERS):
            self._split(word)
        return words

    def _padded(self, rows: Sequence[Sequence[str]]) -> np.ndarray:
        ids = self.vocabulary.encode([word for row in rows for word in row])
        counts = np.array(list(map(len, rows)))
        return padded_rows(np.array(ids, np.int32), counts, counts.max() + 1)

    def _checked(self, examples: Examples) -> Examples:
        """Refuses inputs without an array that the run has read, or with one that it has not."""
        how = "Give whole examples: dictionaries as in its data, or a split such as run.data['id']."
        features = 0 if examples.vectors is None else examples.vectors.shape[-1]
        if features != self.facts.features:
            wanted = (
                f"vectors of {self.facts.features} features" if self.facts.features else "words"
            )
            raise UsageError(f"This run reads {wanted}. {how}")
        ids = [examples.source_positions, examples.target_positions]
        if self.facts.has_position_ids and ids[0] is None:
            raise UsageError(f"This run was trained with position ids, and needs them. {how}")
        fixed = has_fixed_length(self.settings)
        largest = max((int(own.max()) for own in ids if own is not None), default=0)
        if largest >= self.facts.longest and (fixed or self.settings.positions == "randomized"):
            raise UsageError(
                f"An input has the position id {largest}. Give this model ids below "
                f"{self.facts.longest}."
            )
        return examples


def _listed(side: Any) -> Any:
    return [side] if isinstance(side, str | Mapping) else side


def _as_example(given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else {"source": given}


def as_ids(side: Any) -> jax.Array:
    if len({np.shape(row) for row in side}) > 1 or np.ndim(side) != 2:
        raise UsageError("Token ids must have the shape [example, token]. Pad them with 0.")
    return jnp.asarray(side, jnp.int32)


def has_targets(source: Any) -> bool:
    if isinstance(source, Examples):
        return True
    first = next(iter(_listed(source)), None)
    return isinstance(first, Mapping) and bool(first.keys() & {"target", "text"})


def with_target(examples: Examples, target: Any) -> Examples:
    """Tokens past the end of the target's position ids keep the last one."""
    positions = examples.target_positions
    if positions is not None:
        last = np.asarray(lengths(examples.target))[:, None] - 1
        columns = np.minimum(np.arange(target.shape[1]), last)
        positions = np.take_along_axis(np.asarray(positions), columns, 1)
    return examples._replace(target=target, target_positions=positions, loss_mask=None, values=None)
