"""Requests to a language model, and the folder in which each reply is kept as it arrives."""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from etils import epath

from sgjax import files
from sgjax.families.complexity.prompts import SYSTEM
from sgjax.families.complexity.settings import ComplexitySettings
from sgjax.models import hub
from sgjax.models.language.chat import Chat

# The paper's decoder for probing, but for its repetition penalty. Where each digit is a token,
# that makes a model write 1302567498 and avoid commas.
TEMPERATURE = 0.9
TOP_P = 0.95
TOP_K = 60


class Request(NamedTuple):
    prompt: str
    new_tokens: int
    seed: int | None = None  # It samples from this seed, or else decodes greedily.
    start: str = ""  # A local model's reply is begun with this.
    answers_list: bool | None = None  # If given, a local model stops once it has answered.

    @property
    def name(self) -> str:
        started = [self.start] if self.start else []
        return _digest("q", [SYSTEM, self.prompt, self.new_tokens, self.seed, *started])

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": self.prompt}]


class Reply(NamedTuple):
    text: str
    truncated: bool
    sent: Mapping[str, object]  # The templated prompt and the decoder's settings that took effect.
    refused: bool = False
    adapted: bool = False  # The server would not take the request in its usual form.
    tags_thoughts: bool = False  # A server's truncated thought would start with <think>.


class Responses:
    """Those of one model. Runs that make the same request share its reply."""

    def __init__(self, sweep: epath.Path, settings: ComplexitySettings) -> None:
        model = _digest("m", [settings.endpoint, settings.identity, settings.precision])
        self._folder = sweep / "responses" / model
        self._settings = settings

    def missing(self, requests: Sequence[Request]) -> list[Request]:
        """Returns the distinct requests that have no usable reply."""
        stored = {path.stem for path in files.visible_entries(self._folder)}
        return [r for r in dict.fromkeys(requests) if r.name not in stored or self._is_stale(r)]

    def _is_stale(self, request: Request) -> bool:
        """Checks for a reply to another prompt, or one that may be an untagged thought."""
        reply = self.reply(request.name)
        if self._settings.endpoint is None:
            return reply.sent["prompt"] != self._chat.render(request.messages) + request.start
        return request.answers_list is not None and reply.truncated and not reply.tags_thoughts

    @functools.cached_property
    def _chat(self) -> Chat:
        return Chat(hub.folder(self._settings.model))

    def store(self, request: Request, reply: Reply) -> None:
        files.write_json(self._folder / f"{request.name}.json", reply._asdict())

    def reply(self, name: str) -> Reply:
        path = self._folder / f"{name}.json"
        return files.read_json(path, "Delete it, to ask again.", lambda stored: Reply(**stored))


def _digest(letter: str, value: object) -> str:
    return letter + hashlib.sha256(json.dumps(value).encode()).hexdigest()[:23]
