"""A run's initial weights, drawn at its own sizes so that padding changes none of them."""

import functools
from typing import Any

import jax
import numpy as np

from sgjax import precision
from sgjax.arrays import PyTree, resized
from sgjax.config import user_code
from sgjax.engine import runtime
from sgjax.engine.compile import compiler_options
from sgjax.engine.task import named_key
from sgjax.families.pairs import warm_start
from sgjax.families.pairs.settings import PairsSettings
from sgjax.models import hub, t5_checkpoint
from sgjax.models.base import EncoderDecoder
from sgjax.seq2seq import base, user_models
from sgjax.seq2seq.architectures import DataFacts, build_model, has_fixed_length


def initial(settings: PairsSettings, own: DataFacts, padded: EncoderDecoder) -> PyTree:
    """In the shapes of the `padded` model. A user's model gets only those of --init_from."""
    given = None
    if settings.init_from:

        def shapes(more_words: int, more_positions: int) -> PyTree:
            words, longest = own.vocabulary + more_words, own.longest + more_positions
            return _shapes(build_model(settings, own._replace(vocabulary=words, longest=longest)))

        given = warm_start.initial_weights(
            warm_start.source_of(settings), settings.vocabulary, shapes
        )
    if user_models.is_named(settings.model):
        return given
    if settings.pretrained:
        fresh = _pretrained(settings.model, settings.vocabulary.ordinary_words, user_code.command())
    else:
        # Runs whose weights have the same shapes then share one compilation.
        longest = own.longest if has_fixed_length(settings) else 1
        model = build_model(settings, own._replace(longest=longest))
        with jax.default_device(runtime.host_cpu()), precision.policy("float32"):
            fresh = jax.device_get(_drawing(model)(np.uint32(settings.seed), settings.dropout))
    return in_shapes_of(padded, fresh if given is None else completed(given, fresh, np))


def completed(given: PyTree, fresh: PyTree, library: Any) -> PyTree:
    """Takes from `fresh` the values that are NaN in `given`."""
    return jax.tree.map(lambda old, new: library.where(library.isnan(old), new, old), given, fresh)


def in_shapes_of(model: EncoderDecoder, params: PyTree) -> PyTree:
    """Cuts or pads the parameters of the same network for other words and lengths."""
    return jax.tree.map(lambda leaf, wanted: resized(leaf, wanted.shape), params, _shapes(model))


def _shapes(model: EncoderDecoder) -> PyTree:
    return _traced_shapes(model, user_code.command())


@functools.lru_cache(64)
def _traced_shapes(model: EncoderDecoder, command: user_code.Command) -> PyTree:
    return jax.eval_shape(lambda: base.initial_weights(model, 0.0, named_key(0, "init")))


@functools.lru_cache(64)
def _drawing(model: EncoderDecoder) -> jax.stages.Wrapped:
    def draw(seed: jax.Array, dropout: jax.Array) -> PyTree:
        return base.initial_weights(model, dropout, named_key(seed, "init"))

    options = compiler_options(runtime.host_cpu().platform, True, False, "brief")
    return jax.jit(draw, compiler_options=options)


@functools.lru_cache(1)
def _pretrained(name: str, words: tuple[str, ...], command: user_code.Command) -> PyTree:
    return t5_checkpoint.for_words(hub.folder(name), words)
