"""Asks an OpenAI-compatible server."""

import contextlib
import importlib.util
import itertools
import logging
import os
import re
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from sgjax.errors import UsageError
from sgjax.families.complexity.responses import TEMPERATURE, TOP_P, Reply, Request
from sgjax.families.complexity.settings import KEY_VARIABLE, ComplexityOptions, ComplexitySettings

_MAX_FAILURES = 8  # Each after all its retries. By then the server is down.
_HINTS = {
    400: "Check --model, and that --new_tokens and --probe_tokens fit its context.",
    401: f"Put a valid key in {KEY_VARIABLE}.",
    403: f"Put a key with access to this model in {KEY_VARIABLE}.",
    404: "Check --model, and that --endpoint ends in /v1.",
}
# What a server may reject, with the words by which it says so. The least harmful come first.
_FALLBACKS = {
    "max_tokens": "max_tokens",
    "system": "system|role",
    "seed": "seed",
    "temperature": "temperature|top_p",
}
_BAD_REQUEST = (400, 422)
_REJECTIONS = (400, 403, 422, 500)
_FILTERED = re.compile(r"content[_ ](?:filter|policy|management)|invalid_prompt")

_logger = logging.getLogger(__name__)


class _Failure(Exception):
    """`rejected` says that the server received the request, but gave no usable reply."""

    def __init__(
        self, cause: str, hint: str = "", permanent: bool = False, rejected: bool = False
    ) -> None:
        super().__init__(f"{cause}. {hint}".strip())
        self.permanent = permanent
        self.rejected = rejected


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
    server = _Server(client, settings.model)
    failures: dict[Request, _Failure] = {}
    halted = threading.Event()

    def attempt(request: Request) -> tuple[Request, Reply | None]:
        """Retries a rejection once. The client itself retries transient errors."""
        for _ in range(0 if halted.is_set() else 1 + bool(options.retries)):
            try:
                reply = server.ask(request)
            except _Failure as failure:
                failures[request] = failure
                if not failure.rejected:
                    break
            else:
                failures.pop(request, None)
                return request, reply
        if request in failures and (failures[request].permanent or len(failures) >= _MAX_FAILURES):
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
    only_a_few = server.has_replied and options.retries and len(failures) == missing < _MAX_FAILURES
    if only_a_few and all(failure.rejected for failure in failures.values()):
        for request, failure in failures.items():
            _logger.warning("One request always gives %s It counts as refused.", failure)
            yield request, Reply("", False, {"failure": str(failure)}, refused=True)
    elif failures:
        cause = max(failures.values(), key=lambda failure: failure.permanent)
        raise UsageError(
            f"{settings.endpoint} gave {cause} "
            f"{missing:,} requests have no reply, so nothing is scored. The other replies are "
            "stored: run the same command to go on."
        )


class _Server:
    """Finds the fewest fallbacks with which a server accepts requests, and keeps them."""

    def __init__(self, client: Any, model: str) -> None:
        self._client = client
        self._model = model
        self._fallbacks: tuple[str, ...] = ()
        self._negotiating = threading.Lock()
        self._gave_up = self.has_replied = False

    def ask(self, request: Request) -> Reply:
        import openai

        try:
            reply = self._negotiate(request)
            self.has_replied = True
            return reply
        except openai.APIStatusError as error:
            status = error.status_code
            # A refusal may quote part of the key.
            detail = "" if status in (401, 403) else f" ({' '.join(error.message.split())})"
            detail = detail.replace(self._client.api_key, "(the key)")[:200]
            if status in _REJECTIONS and self.has_replied and "context" not in detail.lower():
                raise _Failure(f"status {status}{detail}", rejected=True) from None
            hint = _HINTS.get(status, "")
            raise _Failure(f"status {status}{detail}", hint, status in _HINTS) from None
        except openai.APITimeoutError:
            raise _Failure("no reply in time", "Raise --timeout, or lower --concurrency.") from None
        except openai.APIConnectionError:
            raise _Failure("no whole reply", "Check that the server is running there.") from None
        except (ValueError, TypeError, LookupError, AttributeError):
            raise _Failure("a reply that is no chat completion", rejected=True) from None

    def _negotiate(self, request: Request) -> Reply:
        import openai

        had_replied = self.has_replied
        try:
            return self._send(request, self._fallbacks)
        except openai.APIStatusError as error:
            first = error
            reason = error.message.lower()
        # llama.cpp reports a template's refusal of the system turn as a 500, in any words.
        of_template = first.status_code == 500 and not had_replied
        if not (first.status_code in _BAD_REQUEST or of_template) or "context" in reason:
            raise first
        with self._negotiating:
            candidates = self._candidates("system" if of_template else reason)
            for fallbacks in candidates:
                if self._gave_up:
                    break
                try:
                    reply = self._send(request, fallbacks)
                except openai.APIStatusError as error:
                    if of_template and error.status_code == 500 and "system" in fallbacks:
                        break  # The fault is not the template's.
                    continue
                if fallbacks != self._fallbacks:
                    if of_template:  # An outage may just have ended.
                        with contextlib.suppress(openai.APIStatusError):
                            return self._send(request, self._fallbacks)
                    _logger.warning("The server rejects %s.", " and ".join(fallbacks))
                self._fallbacks = fallbacks
                return reply
            self._gave_up = not self.has_replied
        raise first

    def _candidates(self, reason: str) -> list[tuple[str, ...]]:
        """Lists the sets of fallbacks to try, first those that the error names."""
        left = [name for name in _FALLBACKS if name not in self._fallbacks]
        named = [name for name in left if re.search(_FALLBACKS[name], reason)]
        # Once a request has worked, an error that names no parameter is due to the prompt.
        left = named if self.has_replied else list(dict.fromkeys([*named, *left]))
        sets = (itertools.combinations(left, size) for size in range(len(left) + 1))
        return [(*self._fallbacks, *more) for more in itertools.chain(*sets)]

    def _send(self, request: Request, fallbacks: Sequence[str]) -> Reply:
        import openai

        messages = request.messages
        if "system" in fallbacks:
            messages = [{"role": "user", "content": "\n\n".join(m["content"] for m in messages)}]
        limit = "max_completion_tokens" if "max_tokens" in fallbacks else "max_tokens"
        sent: dict[str, Any] = {"model": self._model, "messages": messages}
        sent[limit] = request.new_tokens
        if "temperature" not in fallbacks:
            sampling = {"temperature": TEMPERATURE, "top_p": TOP_P}
            sent |= {"temperature": 0} if request.seed is None else sampling
        if request.seed is not None and "seed" not in fallbacks:
            sent["seed"] = request.seed
        try:
            choice = self._client.chat.completions.create(**sent).choices[0]
        except openai.BadRequestError as error:
            if not _FILTERED.search(error.message.lower()):
                raise
            return Reply("", False, sent, refused=True, adapted=bool(fallbacks))
        return _read(choice, sent)._replace(adapted=bool(fallbacks))


def _read(choice: Any, sent: dict[str, Any]) -> Reply:
    message = choice.message
    ending = choice.finish_reason
    if ending in ("error", "abort"):
        raise _Failure(f"a reply that ended with {ending!r}", rejected=True)
    if ending == "content_filter":
        return Reply("", False, sent, refused=True)
    content = message.content
    refusal = message.refusal
    if isinstance(content, list):
        parts = [part if isinstance(part, dict) else {"text": part} for part in content]
        refusal = refusal or any(part.get("type") == "refusal" for part in parts)
        text_parts = (part for part in parts if part.get("type", "text") in ("text", "output_text"))
        content = "".join(part.get("text") or "" for part in text_parts)
    if refusal:
        return Reply(content if isinstance(content, str) else "", False, sent, refused=True)
    thoughts = (getattr(message, name, None) for name in ("reasoning_content", "reasoning"))
    texts = (text for text in (content, *thoughts) if isinstance(text, str) and text.strip())
    text = next(texts, "")
    truncated = ending == "length"
    if truncated and text and text != content:
        text = f"<think>{text}"  # As a server without a reasoning parser would send it.
    return Reply(text, truncated, sent, tags_thoughts=True)
