"""Gives a user's inputs to the weights of a finished run. No data file is needed for that."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from sgjax import precision
from sgjax.arrays import PyTree
from sgjax.data import parsing
from sgjax.data.examples import (
    SIDE_OF,
    Examples,
    Tokens,
    as_int32,
    in_rows_of,
    lengths,
    padded_rows,
)
from sgjax.data.pairs import MOST_WORDS, stacked
from sgjax.data.vocabulary import BOS, PAD, Vocabulary
from sgjax.engine import jaxprs
from sgjax.engine.users_code import libraries
from sgjax.errors import UsageError
from sgjax.models import activations, editing
from sgjax.models.base import EncoderDecoder
from sgjax.models.decoder_only import DecoderOnly
from sgjax.models.decoding import decode, greedy, sampling
from sgjax.models.tagging import Tagger
from sgjax.prng import hash_bits
from sgjax.seq2seq.architectures import ARCHITECTURES, build_model, has_fixed_length
from sgjax.seq2seq.facts import DataFacts, vocabulary_of
from sgjax.seq2seq.settings import SequenceSettings

_BATCH = 256
_SIZES_IN_AN_OCTAVE = 4


@dataclasses.dataclass(frozen=True)
class Network:
    """A run's model and words. `about` is from `Task.describe`."""

    settings: SequenceSettings
    about: Mapping[str, Any]

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.about)

    @functools.cached_property
    def facts(self) -> DataFacts:
        return DataFacts.described(self.about)

    @functools.cached_property
    def model(self) -> EncoderDecoder:
        # A user's class is taken from the settings, whose name the caller has checked.
        name = self.about["architecture"]
        return build_model(self.settings, self.facts, name if name in ARCHITECTURES else None)

    def translate(
        self,
        params: PyTree,
        inputs: Sequence[Any],
        temperature: float = 0,
        seed: int = 0,
        max_new_tokens: int | None = None,
    ) -> list[str]:
        """Decodes greedily or, at a temperature above 0, samples."""
        self._check_writes_words()
        inputs = [inputs] if isinstance(inputs, str | Mapping) else inputs
        params = jax.device_put(params)
        outputs = []
        for first in range(0, len(inputs), _BATCH):
            examples = self.encoded(inputs[first : first + _BATCH])
            limits = self._limits(examples, max_new_tokens)
            examples = _with_usual_rows(examples)
            draws = None
            if temperature:
                seeds = hash_bits(jnp.uint32(seed), first + np.arange(examples.size))
                draws = seeds, np.float32(temperature)
            with activations.eager_if_intercepted():
                decoded = _decode(self.model, max(limits), params, examples, draws).tolist()
            outputs += [row[:end] for row, end in zip(decoded, limits, strict=False)]
        return list(map(self.vocabulary.decode, outputs))

    def apply(
        self, params: PyTree, source: Any, target: Any = None, edit: editing.Edits | None = None
    ) -> editing.Outputs:
        """Returns logits [R, T, V] of each token of the target, and the intermediates.

        Both sides are texts, or ids as a run's data has them. `source` may instead hold whole
        examples. The target is by default the model's own output, without the edits. In a study of
        language models, ids without a target are whole rows.
        """
        params = jax.device_put(params)
        is_ids = not isinstance(source, Examples) and _holds_ids(source)
        if self.settings.is_language_model and is_ids and target is None:
            call = editing.Call(_captured_rows, self.model, (params, self._rows(source)))
            return editing.outputs(call, edit)
        examples = self._examples(source, target)
        if target is None and not _has_targets(source):
            written = examples.source  # Values are asked for at each of its places.
            if not self.facts.values:
                with activations.eager_if_intercepted():
                    padded = _with_usual_rows(examples)
                    written = _decode(self.model, self.about["longest"], params, padded, None)
            examples = _with_target(examples, np.asarray(written)[: examples.size])
        return self._outputs(params, examples, edit)

    def log_prob(
        self, params: PyTree, source: Any, target: Any = None, edit: editing.Edits | None = None
    ) -> np.ndarray:
        """[example]: of the target's tokens that count, and of a sequence's end."""
        self._check_writes_words()
        if target is None and not _has_targets(source):
            raise UsageError("log_prob needs a target for each source, or whole examples.")
        examples = self._examples(source, target)
        params = jax.device_put(params)
        size = examples.size if edit else _BATCH  # An edit gets all the examples at once.
        found = []
        for first in range(0, examples.size, size):
            some = examples.take(slice(first, first + size))
            logits, _ = self._outputs(params, some, edit)
            labels = np.asarray(some.target, int)
            by_token = np.take_along_axis(special.log_softmax(logits, -1), labels[..., None], -1)
            counts = labels != PAD if some.loss_mask is None else np.asarray(some.loss_mask)
            found.append(by_token[..., 0].sum(1, where=counts))
        return np.concatenate(found)

    def unembed(self, params: PyTree, states: Any) -> np.ndarray:
        """Applies the final norm and the output layer to a layer's states [..., width]."""
        states = np.asarray(states)
        try:
            if states.shape[-1:] != (self.model.width,) and self.model.width:
                raise UsageError(
                    f"The states have the shape {states.shape}. Give a layer's output, whose last "
                    f"axis has {self.model.width} channels."
                )
            return np.asarray(_lens(self.model, params, states))
        except NotImplementedError:
            raise UsageError(
                f"The layers of {self.settings.model} have no output layer in common. Edit one "
                "with `apply`, or use the weights in `params`."
            ) from None

    def _outputs(
        self, params: PyTree, examples: Examples, edit: editing.Edits | None
    ) -> editing.Outputs:
        def call(examples: Examples) -> editing.Call:
            return editing.Call(_captured, self.model, (params, examples))

        padded, count = _with_usual_rows(examples), examples.size
        if padded.size == count:
            return editing.outputs(call(examples), edit)
        # An intermediate has a row for each example if its first axis grows with them.
        shapes, larger = call(padded).shapes(), call(_with_rows(padded, padded.size + 1)).shapes()
        rows = {name: count for name in shapes if shapes[name].shape[:1] != larger[name].shape[:1]}
        logits, layers = editing.outputs(call(padded), edit, rows)
        return logits[:count], layers

    def _check_writes_words(self) -> None:
        if self.facts.values:
            raise UsageError("A run with --output=values writes no words. Call its `apply`.")

    def encoded(self, inputs: Sequence[Any]) -> Examples:
        """Each input is a source, or an example's dictionary, whose target may be missing."""
        sources, targets, arrays = zip(*map(self._parsed, inputs), strict=True)
        sides = {"source": self._padded(sources), "target": self._padded(targets)}
        counts = {name: np.asarray(lengths(rows)) for name, rows in sides.items()}
        optional = {
            name: in_rows_of(entries, counts[SIDE_OF[name]], sides[SIDE_OF[name]].shape[1])
            for name, entries in stacked(arrays, counts["target"] - 1, "The inputs").items()
        }
        examples = Examples(**sides, **optional)
        return self._checked(examples.after_start() if self.facts.is_text else examples)

    def _parsed(self, given: Any) -> tuple[list[str], list[str], parsing.Arrays]:
        if isinstance(given, str):
            return self._words(given), [], {}
        example = dict(given) if isinstance(given, Mapping) else {"source": given}
        is_text = "source" not in example
        target = example.get("text" if is_text else "target")
        listed = {name: example[name] for name in parsing.ARRAY_KEYS if name in example}
        source = example.get("source", "")
        reading = self.settings.reading
        if target is None:  # Only its position ids are read, so any words will do.
            count = len(listed.get("target_positions", ()))
            if reading.output == "values":
                target = np.nan
            else:
                target = self.vocabulary.ordinary_words[:1] * count
            listed.pop("loss_mask", None)
        try:
            source, target, arrays = parsing.read_sides(source, target, listed, reading, is_text)
        except ValueError as error:
            raise UsageError(f"An input cannot be read: {error}") from None
        arrays.pop("values", None)
        return source.split(), target.split(), arrays

    def _words(self, text: str) -> list[str]:
        return self.settings.tokens_of_input(text, dict.fromkeys(self.vocabulary.ordinary_words))

    def _padded(self, rows: Sequence[Sequence[str]]) -> np.ndarray:
        words = [word for row in rows for word in row]
        if self.vocabulary.closed:  # It refuses the words that it lacks.
            self._words(" ".join(words))
        counts = np.array(list(map(len, rows)))
        return padded_rows(
            np.array(self.vocabulary.encode(words), np.int32), counts, counts.max() + 1
        )

    def _examples(self, source: Any, target: Any) -> Examples:
        if isinstance(source, Examples):
            examples = self._checked(source)
        elif _holds_ids(source):
            examples = self._checked(Examples(_ids(source), _ids(source)))
        else:
            examples = self.encoded([source] if isinstance(source, str | Mapping) else source)
        if target is None:
            return examples
        if len([target] if isinstance(target, str) else target) != examples.size:
            raise UsageError(f"There are {examples.size} sources. Give as many targets.")
        if _holds_ids(target):
            return _with_target(examples, _ids(target))
        texts = [target] if isinstance(target, str) else target
        if self.settings.output == "label":  # A label is one token, also among characters.
            return _with_target(examples, self._padded([text.split() for text in texts]))
        return _with_target(examples, self._padded(list(map(self._words, texts))))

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
        if largest >= self.about["longest"] and (fixed or self.settings.positions == "randomized"):
            raise UsageError(
                f"An input has the position id {largest}. Give this model ids below "
                f"{self.about['longest']}."
            )
        return examples

    def _rows(self, ids: Any) -> Tokens:
        tokens = Tokens.one_per_row(_ids(ids))
        if self.facts.has_position_ids:
            return tokens._replace(given_positions=jnp.zeros_like(tokens.ids))
        return tokens

    def _limits(self, examples: Examples, asked: int | None) -> list[int]:
        """The sweep's own budget, or else one that grows for an input longer than its data's."""
        longest = self.about["longest"]
        most = longest if has_fixed_length(self.settings) else MOST_WORDS + 1
        sizes = np.asarray(lengths(examples.source)).tolist()
        if max(sizes) > most:
            raise UsageError(
                f"An input has {max(sizes) - 1} words. Give this model at most {most - 1}."
            )
        if asked and asked > most and has_fixed_length(self.settings):
            raise UsageError(f"max_new_tokens={asked} passes this model's positions. Give {most}.")
        if budget := asked or self.about.get("max_new_tokens"):
            return [budget] * len(sizes)
        usual = max(1, self.about["longest_source"] - 1)
        factors = (1 if size - 1 <= usual else 2 * math.ceil((size - 1) / usual) for size in sizes)
        return [min(most, longest * factor) for factor in factors]


def _holds_ids(side: Any) -> bool:
    """Whether it is an array or nested lists of integers, and not texts, examples or vectors."""
    while isinstance(side, list | tuple) and len(side):
        side = side[0]
    return not isinstance(side, str | Mapping) and np.asarray(side).dtype.kind in "iu"


def _ids(side: Any) -> jax.Array:
    if np.ndim(side) != 2:
        raise UsageError(f"An input has the shape {np.shape(side)}. Give [example, token].")
    return jnp.asarray(side, jnp.int32)


def _has_targets(source: Any) -> bool:
    if isinstance(source, Examples):
        return True
    if _holds_ids(source):
        return False
    first = source if isinstance(source, str | Mapping) else source[0]
    return isinstance(first, Mapping) and bool(first.keys() & {"target", "text"})


def _with_target(examples: Examples, target: Any) -> Examples:
    """Tokens past the end of the target's position ids keep the last one."""
    positions = examples.target_positions
    if positions is not None:
        last = np.asarray(lengths(examples.target))[:, None] - 1
        columns = np.minimum(np.arange(target.shape[1]), last)
        positions = np.take_along_axis(np.asarray(positions), columns, 1)
    return examples._replace(target=target, target_positions=positions, loss_mask=None, values=None)


def _with_usual_rows(examples: Examples) -> Examples:
    """Rounds the number of rows up, so that the splits of most seeds share a program."""
    if activations.is_intercepted():  # Nothing is compiled, and the interceptor sees every row.
        return examples
    unit = max(1, 2 ** (examples.size.bit_length() - 1) // _SIZES_IN_AN_OCTAVE)
    return _with_rows(examples, -(-examples.size // unit) * unit)


def _with_rows(examples: Examples, rows: int) -> Examples:
    return jax.device_get(examples).take(np.minimum(np.arange(rows), examples.size - 1))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _decode(
    model: EncoderDecoder,
    max_new_tokens: int,
    params: PyTree,
    examples: Examples,
    draws: tuple[jax.Array, jax.Array] | None,
) -> jax.Array:
    """`draws` are the seeds [example] and the temperature, if it samples."""
    return decode(model, params, examples, max_new_tokens, sampling(*draws) if draws else greedy)


@functools.partial(jax.jit, static_argnums=0)
def _lens(model: EncoderDecoder, params: PyTree, states: jax.Array) -> PyTree:
    return model.apply({"params": params}, states, method="lens")


def _captured(model: EncoderDecoder, params: PyTree, examples: Examples) -> activations.Captured:
    source, labels = examples.source_tokens(), jnp.asarray(examples.target, jnp.int32)
    target = Tokens.one_per_row(
        jnp.where(labels == PAD, PAD, jnp.roll(labels, 1, 1).at[:, 0].set(BOS))
    )
    target = target._replace(given_positions=as_int32(examples.target_positions))
    logits, found = activations.captured(model, params, source, target)
    encoder = {name: array for name, array in found.items() if name.startswith("encoder")}
    others = {name: array for name, array in found.items() if name not in encoder}
    rows, columns = labels.shape
    if isinstance(model, Tagger):
        columns = source.ids.shape[1]
    elif isinstance(model, DecoderOnly):
        columns += source.ids.shape[1]
    layers = activations.by_token(encoder, *source.ids.shape)
    return logits, layers | activations.by_token(others, rows, columns)


def _captured_rows(model: DecoderOnly, params: PyTree, tokens: Tokens) -> activations.Captured:
    logits, found = activations.captured(model, params, tokens, method="next_tokens")
    return logits, activations.by_token(found, *tokens.ids.shape)


def network_of(settings: SequenceSettings, about: Mapping[str, Any]) -> dict[str, str]:
    """Hashes the jaxpr of a user's model, to tell later whether it has changed."""
    network = Network(settings, about)

    def logits(params: PyTree, ids: jax.Array) -> PyTree:
        return network.model.apply({"params": params}, *network.facts.blank_sides(ids))

    def initial(ids: jax.Array) -> PyTree:
        key = jax.random.key(0, impl="threefry2x32")
        return network.model.init(key, *network.facts.blank_sides(ids))["params"]

    ids = jax.ShapeDtypeStruct((2, about["longest"]), jnp.int32)
    with precision.policy("float32"):
        arguments = jax.eval_shape(initial, ids), ids
        names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(arguments)]
        (found,) = jaxprs.Hasher().outputs(jax.make_jaxpr(logits)(*arguments), names)
    return {"digest": found, "libraries": libraries()}
