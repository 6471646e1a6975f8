"""Writes many replies with a large decoder, as a server does.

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
from sgjax.data.examples import Tokens
from sgjax.models.attention import View
from sgjax.models.language.generation import nucleus
from sgjax.models.language.llama import Llama
from sgjax.models.layers import contract
from sgjax.models.transformer import Block

_COLUMNS, _PIECE = 64, 16  # Caches and pieces of prompts are multiples of these.
_LONGEST_PIECE = 128

Cache = list[tuple[jax.Array, jax.Array]]  # Each layer's keys and values, [row, head, column, d].


class Sampling(NamedTuple):
    temperature: float
    top_p: float
    top_k: int


@dataclasses.dataclass
class Draft:
    """A reply in the writing. `is_finished` is asked after each token of `written`."""

    prompt: list[int]
    new_tokens: int
    is_finished: Callable[[list[int]], bool]
    seed: int = 0
    written: list[int] = dataclasses.field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.written)

    def ends_with(self, token: int) -> bool:
        self.written.append(token)
        return len(self.written) == self.new_tokens or self.is_finished(self.written)


class Writer:
    """Decodes greedily, or by `sampling` from each draft's seed."""

    def __init__(self, model: Llama, params: Any, policy: str, sampling: Sampling | None) -> None:
        self._model, self._params, self._policy, self._sampling = model, params, policy, sampling
        self._last_prompt: list[int] = []
        self._prompt_cache = self._blank(1)

    def write(self, drafts: Sequence[Draft], rows: int) -> Iterator[Draft]:
        """Each draft as it ends."""
        waiting = collections.deque(sorted(drafts, key=lambda draft: draft.prompt))
        batch: list[Draft | None] = [None] * min(rows, len(drafts))
        cache = self._blank(len(batch))
        while waiting or any(batch):
            if waiting and None in batch:
                draft = waiting.popleft()
                if draft.ends_with(self._read_prompt(draft)):
                    yield draft
                    continue
                batch[row := batch.index(None)] = draft
                cache = _fitted(cache, max(one.length for one in batch if one))
                cache = [
                    _with_row(*both, row) for both in zip(cache, self._prompt_cache, strict=True)
                ]
                continue
            if 2 * sum(map(bool, batch)) <= len(batch):  # Nothing waits, so the batch can shrink.
                kept = np.argsort([one is None for one in batch], stable=True)[: len(batch) // 2]
                batch, cache = [batch[row] for row in kept], [_rows(pair, kept) for pair in cache]
            cache = _fitted(cache, max(one.length for one in batch if one))
            newest = np.array([[one.written[-1] if one else 0] for one in batch])
            starts = np.array([one.length - 1 if one else 0 for one in batch])
            states = self._read(cache, newest, starts)
            for row, token in enumerate(self._choose(states, 0, batch)):
                if (one := batch[row]) and one.ends_with(token):
                    batch[row] = None
                    yield one

    def _read_prompt(self, draft: Draft) -> int:
        """Leaves it in the prompt's cache, and returns the first token of its reply."""
        prompt = draft.prompt
        alike = map(operator.eq, self._last_prompt, prompt[:-1])
        shared = sum(itertools.takewhile(bool, alike))
        self._prompt_cache = _fitted(self._prompt_cache, len(prompt) + _PIECE)
        for start in range(shared, len(prompt), _LONGEST_PIECE):
            piece = prompt[start : start + _LONGEST_PIECE]
            padded = np.pad(piece, (0, -len(piece) % _PIECE))
            states = self._read(self._prompt_cache, padded[None], np.array([start]))
        self._last_prompt = prompt
        return self._choose(states, len(piece) - 1, [draft])[0]

    def _read(self, cache: Cache, ids: np.ndarray, starts: np.ndarray) -> jax.Array:
        """The states [R × Q, D] of ids [R, Q], which enter the cache at the columns starts [R]."""
        positions = jnp.asarray(starts[:, None] + np.arange(ids.shape[1]), jnp.int32)
        with precision.policy(self._policy):
            x = _embedded(self._params["embedding"]["table"], ids.ravel())
            for layer, pair in enumerate(cache):
                weights = self._params["stack"][f"layer_{layer}"]
                x, cache[layer] = _layer(self._model, weights, x, pair, positions)
        return x

    def _choose(self, states: jax.Array, column: int, batch: Sequence[Draft | None]) -> list[int]:
        draws = np.array([(one.seed, len(one.written)) if one else (0, 0) for one in batch], "u4")
        table = self._params.get("head", self._params["embedding"])["table"]
        weights = self._params["stack"]["norm"], table
        with precision.policy(self._policy):
            newest = _column(states, len(batch), column)
            return _next(self._model, self._sampling, *weights, newest, draws).tolist()

    def _blank(self, rows: int) -> Cache:
        model = self._model
        shape = (rows, model.style.key_heads(model.heads), _COLUMNS, model.width // model.heads)
        with precision.policy(self._policy):
            blank = functools.partial(jnp.zeros, shape, precision.activation_type())
        return [(blank(), blank()) for _ in range(model.layers)]


def _fitted(cache: Cache, length: int) -> Cache:
    """With room for `length` columns. It shrinks late, so as not to change at every reply."""
    if length <= cache[0][0].shape[2] < length + 2 * _COLUMNS:
        return cache
    for layer, pair in enumerate(cache):  # One at a time, since the cache may fill the memory.
        cache[layer] = _resized(pair, length + -length % _COLUMNS)
    return cache


@functools.partial(jax.jit, static_argnums=1)
def _resized(pair: Any, columns: int) -> Any:
    edges = ((0, 0, 0), (0, 0, 0), (0, columns - pair[0].shape[2], 0), (0, 0, 0))
    return tuple(jax.lax.pad(part, jnp.zeros((), part.dtype), edges) for part in pair)


@functools.partial(jax.jit, donate_argnums=0)
def _with_row(pair: Any, single: Any, row: int) -> Any:
    single = _resized(single, pair[0].shape[2])
    return tuple(part.at[row].set(new[0]) for part, new in zip(pair, single, strict=True))


@jax.jit
def _rows(pair: Any, rows: jax.Array) -> Any:
    return tuple(part[rows] for part in pair)


@jax.jit
def _embedded(table: jax.Array, ids: jax.Array) -> jax.Array:
    return precision.narrow(table[ids])


@functools.partial(jax.jit, static_argnums=1)
def _column(states: jax.Array, rows: int, column: int) -> jax.Array:
    return states.reshape(rows, -1, states.shape[-1])[:, column]


@functools.partial(jax.jit, static_argnums=0, donate_argnums=3)
def _layer(model: Llama, weights: Any, x: jax.Array, pair: Any, positions: jax.Array) -> Any:
    kept, rows = list(pair), np.arange(len(positions))[:, None]

    def recall(*new: jax.Array) -> Any:
        kept[:] = (
            old.at[rows, :, positions].set(part) for old, part in zip(pair, new, strict=True)
        )
        return kept

    tokens = Tokens(positions, positions, positions)
    visible = jnp.arange(pair[0].shape[2]) <= positions[..., None]
    view = View(tokens, tokens, visible=visible, recall=recall)
    states = Block(model.heads, model.style).apply({"params": weights}, x, view, None, None)
    return states, tuple(kept)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _next(
    model: Llama, sampling: Sampling | None, norm: Any, table: Any, states: Any, draws: Any
) -> jax.Array:
    states = model.style.norm("norm").apply({"params": norm}, states)
    logits = precision.wide(contract("rd,vd->rv", states, table))
    if sampling is None:
        return logits.argmax(-1)

    def draw(of_row: jax.Array, seed: jax.Array, turn: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), turn)
        return nucleus(key, of_row, *sampling)

    return jax.vmap(draw)(logits, *draws.T)
