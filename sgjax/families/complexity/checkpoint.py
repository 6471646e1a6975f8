"""Asks a Llama checkpoint, in batches, through our own decoder."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sgjax import precision
from sgjax.families.complexity import responses
from sgjax.families.complexity.responses import Reply, Request
from sgjax.families.complexity.settings import ComplexityOptions, ComplexitySettings
from sgjax.models import hub
from sgjax.models.decoding import greedily
from sgjax.models.language import llama_checkpoint
from sgjax.models.language.chat import Chat
from sgjax.models.language.generation import generate, nucleus
from sgjax.models.language.llama import Llama

_COLUMNS = 64  # Prompts are padded to a multiple of this, so that few shapes compile.
_SAMPLING: dict[str, Any] = {
    "temperature": responses.TEMPERATURE,
    "top_p": responses.TOP_P,
    "top_k": responses.TOP_K,
    "repetition_penalty": responses.REPETITION_PENALTY,
}


def respond(
    settings: ComplexitySettings, options: ComplexityOptions, requests: Sequence[Request]
) -> Iterator[tuple[Request, Reply]]:
    folder = hub.folder(settings.model)
    chat, model = Chat(folder), llama_checkpoint.network(folder)
    params = llama_checkpoint.parameters(folder, settings.precision)
    prompts = {request: chat.prompt(request.messages) for request in requests}

    def kind(request: Request) -> tuple[int, int, bool]:
        columns = -(-len(prompts[request].ids) // _COLUMNS) * _COLUMNS
        return columns, request.new_tokens, request.seed is not None

    for (columns, new_tokens, samples), alike in itertools.groupby(
        sorted(requests, key=kind), kind
    ):
        waiting = list(alike)
        rows = min(options.concurrency, len(waiting))
        for first in range(0, len(waiting), rows):
            batch = waiting[first : first + rows]
            ids, real = np.zeros((2, rows, columns), np.int32)
            seeds = np.zeros(rows, np.uint32)
            for row, request in zip(range(rows), itertools.cycle(batch), strict=False):
                prompt_ids = prompts[request].ids
                ids[row, -len(prompt_ids) :], real[row, -len(prompt_ids) :], seeds[row] = (
                    prompt_ids,
                    1,
                    request.seed or 0,
                )
            with precision.policy(settings.precision):
                written = _write(model, chat.ends, new_tokens, samples, params, ids, real, seeds)
            for request, tokens in zip(batch, written.tolist(), strict=False):
                decoder = {**_SAMPLING, "seed": request.seed} if samples else {"temperature": 0}
                sent = {"prompt": prompts[request].text, "max_tokens": new_tokens, **decoder}
                yield request, Reply(*chat.reply(tokens), sent)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _write(
    model: Llama,
    ends: tuple[int, ...],
    new_tokens: int,
    samples: bool,
    params: Any,
    ids: jax.Array,
    real: jax.Array,
    seeds: jax.Array,
) -> jax.Array:
    keys = jax.vmap(lambda seed: jax.random.key(seed, impl="threefry2x32"))(seeds)
    choose = nucleus(keys, jnp.argmax(real, 1), **_SAMPLING) if samples else greedily
    return generate(model, params, ids, new_tokens, choose, ends, real)
