"""Gives a user's inputs to the weights of a finished run. No data file is needed for that."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from sgjax import precision
from sgjax.arrays import PyTree
from sgjax.data.examples import (
    Examples,
    Tokens,
    as_int32,
    lengths,
)
from sgjax.data.pairs import MOST_WORDS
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
from sgjax.seq2seq import outputs
from sgjax.seq2seq.architectures import ARCHITECTURES, build_model, has_fixed_length
from sgjax.seq2seq.facts import DataFacts, vocabulary_of
from sgjax.seq2seq.inputs import Reader, Written, as_ids, has_targets, with_target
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

    @functools.cached_property
    def reader(self) -> Reader:
        return Reader(self.settings, self.vocabulary, self.facts)

    def translate(
        self,
        params: PyTree,
        inputs: Any,
        temperature: float = 0,
        seed: int = 0,
        max_new_tokens: int | None = None,
    ) -> list[str]:
        """Decodes greedily or, at a temperature above 0, samples."""
        self._check_writes_words()
        inputs = [inputs] if isinstance(inputs, str | Mapping) else inputs
        params = jax.device_put(params)
        written = []
        is_split = isinstance(inputs, Examples)
        for first in range(0, inputs.size if is_split else len(inputs), _BATCH):
            some = slice(first, first + _BATCH)
            examples = self.reader.to_translate(inputs.take(some) if is_split else inputs[some])
            limits = self._limits(examples, max_new_tokens)
            examples = _with_usual_rows(examples)
            draws = None
            if temperature:
                seeds = hash_bits(jnp.uint32(seed), first + np.arange(examples.size))
                draws = seeds, np.float32(temperature)
            with activations.eager_if_intercepted():
                decoded = _decode(self.model, max(limits), params, examples, draws).tolist()
            written += [row[:end] for row, end in zip(decoded, limits, strict=False)]
        return [Written(self.vocabulary.decode(output)) for output in written]

    def apply(
        self, params: PyTree, source: Any, target: Any = None, edit: editing.Edits | None = None
    ) -> editing.Outputs:
        """Returns logits [R, T, V] of each token of the target, and the intermediates.

        Both sides are texts, or ids as a run's data has them. `source` may instead hold whole
        examples. The target is by default the model's own output, without the edits. In a study of
        language models, ids without a target are whole rows.
        """
        params = jax.device_put(params)
        is_ids = not isinstance(source, Examples) and self.reader.holds_ids(source)
        if self.settings.is_language_model and is_ids and target is None:
            call = editing.Call(_captured_rows, self.model, (params, self._rows(source)))
            return editing.outputs(call, edit)
        examples = self.reader.examples(source, target)
        if target is None and not has_targets(source):
            written = examples.source  # Values are asked for at each of its places.
            if not self.facts.values:
                with activations.eager_if_intercepted():
                    padded = _with_usual_rows(examples)
                    written = _decode(self.model, self.about["longest"], params, padded, None)
            examples = with_target(examples, np.asarray(written)[: examples.size])
        return self._outputs(params, examples, edit)

    def log_prob(
        self, params: PyTree, source: Any, target: Any = None, edit: editing.Edits | None = None
    ) -> np.ndarray:
        """[example]: of the target's tokens that count, and of a sequence's end."""
        self._check_writes_words()
        if target is None and not has_targets(source):
            raise UsageError("log_prob needs a target for each source, or whole examples.")
        examples = self.reader.examples(source, target)
        if self.settings.output != "sequence":
            sizes = (np.asarray(lengths(side)) - 1 for side in examples)
            if outputs.first_misfit(self.settings.output, *sizes) is not None:
                raise UsageError("A target does not fit. Give one label, or a tag for each word.")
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

    def _rows(self, ids: Any) -> Tokens:
        tokens = Tokens.one_per_row(as_ids(ids))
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
