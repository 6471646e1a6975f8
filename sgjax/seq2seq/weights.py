"""A run's initial weights. They are drawn at its own sizes, so padding changes none of them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from sgjax import precision
from sgjax.arrays import PyTree, resized
from sgjax.config import user_code
from sgjax.engine import runtime
from sgjax.engine.compile import compiler_options
from sgjax.engine.task import named_key
from sgjax.models import hub, t5_checkpoint
from sgjax.models.base import EncoderDecoder
from sgjax.models.dropout import DropoutRng
from sgjax.prng import cheap_key
from sgjax.seq2seq.architectures import build_model, has_fixed_length
from sgjax.seq2seq.facts import DataFacts
from sgjax.seq2seq.settings import SequenceSettings


def initial(
    model: EncoderDecoder, facts: DataFacts, dropout: jax.Array | float, key: jax.Array
) -> PyTree:
    source, target = facts.blank_sides(jnp.ones((1, 1), jnp.int32))
    rng = DropoutRng.draw(dropout, key)  # The CNN scales its weights by the rate.
    return model.adjust_initial(model.init(cheap_key(key), source, target, rng)["params"])


def on_host(settings: SequenceSettings, own: DataFacts, words: tuple[str, ...]) -> PyTree:
    """The initial weights of a built-in model, as NumPy arrays of the run's `own` sizes."""
    if settings.pretrained:
        return _pretrained(settings.model, words, user_code.command())
    if not has_fixed_length(settings):  # Runs with weights of one shape then share a compilation.
        own = own._replace(longest=1)
    with jax.default_device(runtime.host_cpu()), precision.policy("float32"):
        draw = _drawing(build_model(settings, own), own)
        return jax.device_get(draw(np.uint32(settings.seed), settings.dropout))


def completed(given: PyTree, fresh: PyTree) -> PyTree:
    """Takes from `fresh` the values that are NaN in `given`. NumPy arrays stay on the host."""

    def complete(old: jax.Array, new: jax.Array) -> jax.Array:
        arrays = new.__array_namespace__()
        return arrays.where(arrays.isnan(old), new, old)

    return jax.tree.map(complete, given, fresh)


def in_shapes_of(settings: SequenceSettings, facts: DataFacts, params: PyTree) -> PyTree:
    """Cuts or pads the parameters of the same network for other words and lengths."""
    return jax.tree.map(lambda leaf, to: resized(leaf, to.shape), params, shapes(settings, facts))


def shapes(settings: SequenceSettings, facts: DataFacts) -> PyTree:
    return _traced_shapes(build_model(settings, facts), facts, user_code.command())


@functools.lru_cache(64)
def _traced_shapes(model: EncoderDecoder, facts: DataFacts, command: user_code.Command) -> PyTree:
    return jax.eval_shape(lambda: initial(model, facts, 0.0, named_key(0, "init")))


@functools.lru_cache(64)
def _drawing(model: EncoderDecoder, facts: DataFacts) -> jax.stages.Wrapped:
    def draw(seed: jax.Array, dropout: jax.Array) -> PyTree:
        return initial(model, facts, dropout, named_key(seed, "init"))

    options = compiler_options(runtime.host_cpu().platform, True, False, "brief")
    return jax.jit(draw, compiler_options=options)


@functools.lru_cache(1)
def _pretrained(name: str, words: tuple[str, ...], command: user_code.Command) -> PyTree:
    return t5_checkpoint.for_words(hub.folder(name), words)
