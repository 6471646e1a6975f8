"""Asks an OpenAI-compatible server."""

import contextlib
import importlib.util
import os
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from sgjax.errors import UsageError
from sgjax.families.complexity.responses import TEMPERATURE, TOP_P, Reply, Request
from sgjax.families.complexity.settings import KEY_VARIABLE, ComplexityOptions, ComplexitySettings

_MOST_FAILURES = 8  # Each after all its retries. By then the server is down.
_REMEDIES = {
    400: "Check --model, and that --new_tokens and --probe_tokens fit its context.",
    401: f"Put a valid key in {KEY_VARIABLE}.",
    403: f"Put a key with access to this model in {KEY_VARIABLE}.",
    404: "Check --model, and that --endpoint ends in /v1.",
}


class _Failure(Exception):
    def __init__(self, cause: str, remedy: str = "", lasting: bool = False) -> None:
        super().__init__(f"{cause}. {remedy}".strip())
        self.lasting = lasting


def respond(
    settings: ComplexitySettings, options: ComplexityOptions, requests: Sequence[Request]
) -> Iterator[tuple[Request, Reply]]:
    if importlib.util.find_spec("openai") is None:
        raise UsageError('--endpoint needs the openai client. Run: pip install "sgjax[endpoint]"')
    import openai

    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{KEY_VARIABLE} holds a character that no key has. Copy it again.")
    client = openai.OpenAI(
        base_url=settings.endpoint,
        api_key=key or "none",  # A local server may need none, but the client does.
        max_retries=options.retries,
        timeout=options.timeout,
    )
    failures: list[_Failure] = []
    halted = threading.Event()

    def attempt(request: Request) -> tuple[Request, Reply | None]:
        try:
            return request, None if halted.is_set() else _ask(client, settings.model, request)
        except _Failure as failure:
            failures.append(failure)
            if failure.lasting or len(failures) >= _MOST_FAILURES:
                halted.set()
            return request, None

    missing = len(requests)
    # Unlike those of concurrent.futures, these threads do not delay an exit after Ctrl-C.
    with client, ThreadPool(options.concurrency) as pool, contextlib.ExitStack() as stack:
        stack.callback(halted.set)
        for request, reply in pool.imap_unordered(attempt, requests):
            if reply is not None:
                missing -= 1
                yield request, reply
    if failures:
        cause = max(failures, key=lambda failure: failure.lasting)
        raise UsageError(
            f"{settings.endpoint} gave {cause} "
            f"{missing:,} requests have no reply, so nothing is scored. The other replies are "
            "stored: run the same command to go on."
        )


def _ask(client: Any, model: str, request: Request) -> Reply:
    import openai

    sampling = {"temperature": TEMPERATURE, "top_p": TOP_P, "seed": request.seed}
    sent = {"model": model, "messages": request.messages, "max_tokens": request.new_tokens}
    sent |= {"temperature": 0} if request.seed is None else sampling
    try:
        choice = client.chat.completions.create(**sent).choices[0]
        text, ending = choice.message.content, choice.finish_reason
    except openai.APIStatusError as error:
        status = error.status_code
        # A refusal may quote part of the key.
        said = "" if status in (401, 403) else f" ({' '.join(error.message.split())})"
        said = said.replace(client.api_key, "(the key)")[:200]
        raise _Failure(
            f"status {status}{said}", _REMEDIES.get(status, ""), status in _REMEDIES
        ) from None
    except openai.APITimeoutError:
        raise _Failure("no reply in time", "Raise --timeout, or lower --concurrency.") from None
    except openai.APIConnectionError:
        raise _Failure("no whole reply", "Check that the server is running there.") from None
    except (ValueError, TypeError, LookupError, AttributeError):
        raise _Failure("a reply that is no chat completion") from None
    # A reasoning model may spend all its tokens before it says anything.
    text = "" if text is None and ending == "length" else text
    if not isinstance(text, str) or (not text and ending not in ("stop", "length")):
        raise _Failure(f"a reply without text, which ended with {ending!r}")
    return Reply(text, ending == "length", sent)
