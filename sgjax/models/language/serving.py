"""Generates from a large decoder with continuous batching and prefix caching.

A row takes the next prompt as soon as its reply ends, and a prompt is read only from where it
parts from the one before. Each layer is a call of one compiled function, so a new shape compiles
quickly, and the cache can be just as large as the rows need.
"""

import collections
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax import precision
from sgjax.arrays import PyTree
from sgjax.data.examples import Tokens
from sgjax.kernels.argmax import argmax
from sgjax.models.attention import View
from sgjax.models.language.transformer import CausalTransformer
from sgjax.models.layers import contract
from sgjax.models.transformer import Block

_COLUMNS, _CHUNK = 64, 16  # Caches and prefill chunks are multiples of these.
_MAX_CHUNK = 128

KeyValue = tuple[jax.Array, ...]  # A layer's keys and values, [row, head, column, d] each.
Cache = list[KeyValue]


class Sampling(NamedTuple):
    temperature: float
    top_p: float
    top_k: int


@dataclasses.dataclass
class Generation:
    """One sequence being generated. `is_finished` is called on `output` after each token."""

    prompt: list[int]
    new_tokens: int
    is_finished: Callable[[list[int]], bool]
    seed: int = 0
    output: list[int] = dataclasses.field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.output)

    def add_token(self, token: int) -> bool:
        """Appends a token, and returns whether the sequence has ended."""
        self.output.append(token)
        return len(self.output) == self.new_tokens or self.is_finished(self.output)


class Sampler:
    """Decodes greedily, or by `sampling` from each generation's seed."""

    def __init__(
        self, model: CausalTransformer, params: PyTree, policy: str, sampling: Sampling | None
    ) -> None:
        self._model = model
        self._params = params
        self._policy = policy
        self._sampling = sampling
        self._last_prompt: list[int] = []
        self._prompt_cache = self._empty_cache(1)

    def generate(self, generations: Sequence[Generation], rows: int) -> Iterator[Generation]:
        """Yields each generation as it ends."""
        waiting = collections.deque(sorted(generations, key=lambda generation: generation.prompt))
        batch: list[Generation | None] = [None] * min(rows, len(generations))
        cache = self._empty_cache(len(batch))
        while waiting or any(batch):
            if waiting and None in batch:
                generation = waiting.popleft()
                if generation.add_token(self._prefill(generation)):
                    yield generation
                    continue
                batch[row := batch.index(None)] = generation
                cache = _fit_cache(cache, max(slot.length for slot in batch if slot))
                cache = [
                    _with_row(*both, row) for both in zip(cache, self._prompt_cache, strict=True)
                ]
                continue
            if 2 * sum(map(bool, batch)) <= len(batch):  # Nothing waits, so the batch can shrink.
                kept = np.argsort([slot is None for slot in batch], stable=True)[: len(batch) // 2]
                batch = [batch[row] for row in kept]
                cache = [_rows(pair, kept) for pair in cache]
            cache = _fit_cache(cache, max(slot.length for slot in batch if slot))
            newest = np.array([[slot.output[-1] if slot else 0] for slot in batch])
            starts = np.array([slot.length - 1 if slot else 0 for slot in batch])
            states = self._forward(cache, newest, starts)
            for row, token in enumerate(self._sample(states, 0, batch)):
                if (slot := batch[row]) and slot.add_token(token):
                    batch[row] = None
                    yield slot

    def _prefill(self, generation: Generation) -> int:
        """Fills the prompt cache, and returns the first output token."""
        prompt = generation.prompt
        matches = map(operator.eq, self._last_prompt, prompt[:-1])
        shared = sum(itertools.takewhile(bool, matches))
        self._prompt_cache = _fit_cache(self._prompt_cache, len(prompt) + _CHUNK)
        for start in range(shared, len(prompt), _MAX_CHUNK):
            chunk = prompt[start : start + _MAX_CHUNK]
            padded = np.pad(chunk, (0, -len(chunk) % _CHUNK))
            states = self._forward(self._prompt_cache, padded[None], np.array([start]))
        self._last_prompt = prompt
        return self._sample(states, len(chunk) - 1, [generation])[0]

    def _forward(self, cache: Cache, ids: np.ndarray, starts: np.ndarray) -> jax.Array:
        """Returns states [R × Q, D] for ids [R, Q], and caches them from the columns starts [R]."""
        positions = jnp.asarray(starts[:, None] + np.arange(ids.shape[1]), jnp.int32)
        with precision.policy(self._policy):
            x = _embedded(self._params["embedding"]["table"], ids.ravel())
            for layer, pair in enumerate(cache):
                weights = self._params["stack"][f"layer_{layer}"]
                x, cache[layer] = layer_step(self._model, weights, x, pair, positions)
        return x

    def _sample(
        self, states: jax.Array, column: int, batch: Sequence[Generation | None]
    ) -> list[int]:
        draws = np.array([(g.seed, len(g.output)) if g else (0, 0) for g in batch], "u4")
        table = self._params.get("head", self._params["embedding"])["table"]
        weights = self._params["stack"]["norm"], table
        with precision.policy(self._policy):
            newest = _column(states, len(batch), column)
            return _next_tokens(self._model, self._sampling, *weights, newest, draws).tolist()

    def _empty_cache(self, rows: int) -> Cache:
        model = self._model
        shape = (rows, model.style.key_heads(model.heads), _COLUMNS, model.width // model.heads)
        with precision.policy(self._policy):
            zeros = functools.partial(jnp.zeros, shape, precision.activation_type())
        return [(zeros(), zeros()) for _ in range(model.layers)]


def _fit_cache(cache: Cache, length: int) -> Cache:
    """Resizes the cache for `length` columns. It shrinks late, to change shape rarely."""
    if length <= cache[0][0].shape[2] < length + 2 * _COLUMNS:
        return cache
    for layer, pair in enumerate(cache):  # One at a time, since the cache may fill the memory.
        cache[layer] = _resized(pair, length + -length % _COLUMNS)
    return cache


@functools.partial(jax.jit, static_argnums=1)
def _resized(pair: KeyValue, columns: int) -> KeyValue:
    edges = ((0, 0, 0), (0, 0, 0), (0, columns - pair[0].shape[2], 0), (0, 0, 0))
    return tuple(jax.lax.pad(part, jnp.zeros((), part.dtype), edges) for part in pair)


@functools.partial(jax.jit, donate_argnums=0)
def _with_row(pair: KeyValue, single: KeyValue, row: int) -> KeyValue:
    single = _resized(single, pair[0].shape[2])
    return tuple(part.at[row].set(new[0]) for part, new in zip(pair, single, strict=True))


@jax.jit
def _rows(pair: KeyValue, rows: jax.Array) -> KeyValue:
    return tuple(part[rows] for part in pair)


@jax.jit
def _embedded(table: jax.Array, ids: jax.Array) -> jax.Array:
    return precision.to_compute_dtype(table[ids])


@functools.partial(jax.jit, static_argnums=1)
def _column(states: jax.Array, rows: int, column: int) -> jax.Array:
    return states.reshape(rows, -1, states.shape[-1])[:, column]


@functools.partial(jax.jit, static_argnums=0, donate_argnums=3)
def layer_step(
    model: CausalTransformer, weights: PyTree, x: jax.Array, pair: KeyValue, positions: jax.Array
) -> tuple[jax.Array, KeyValue]:
    kept = list(pair)
    rows = np.arange(len(positions))[:, None]

    def update_cache(*new: jax.Array) -> tuple[jax.Array, jax.Array]:
        kept[:] = (
            old.at[rows, :, positions].set(part) for old, part in zip(pair, new, strict=True)
        )
        return kept[0], kept[1]

    tokens = Tokens(positions, positions, positions)
    visible = jnp.arange(pair[0].shape[2]) <= positions[..., None]
    view = View(tokens, tokens, visible=visible, update_cache=update_cache)
    states: Any = Block(model.heads, model.style).apply({"params": weights}, x, view, None, None)
    return states, tuple(kept)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _next_tokens(
    model: CausalTransformer,
    sampling: Sampling | None,
    norm: PyTree,
    table: jax.Array,
    states: jax.Array,
    draws: jax.Array,
) -> jax.Array:
    normed: Any = model.style.norm("norm").apply({"params": norm}, states)
    logits = precision.to_float32(contract("rd,vd->rv", normed, table))
    if sampling is None:
        return argmax(logits)

    def draw(of_row: jax.Array, seed: jax.Array, turn: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), turn)
        return nucleus(key, of_row, *sampling)

    return jax.vmap(draw)(logits, *draws.T)


def nucleus(
    key: jax.Array, logits: jax.Array, temperature: float, top_p: float, top_k: int
) -> jax.Array:
    """Samples one token from logits [V] with top-k and top-p, as Transformers does."""
    scores, tokens = jax.lax.top_k(logits / temperature, min(top_k, len(logits)))
    shares = jax.nn.softmax(scores)
    scores = jnp.where(shares.cumsum() - shares < top_p, scores, -jnp.inf)
    return tokens[jax.random.categorical(key, scores)]
