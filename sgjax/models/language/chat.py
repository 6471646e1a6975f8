"""A checkpoint's tokenizer and chat template."""

import datetime
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from sgjax.errors import UsageError

# A prompt must not depend on the day of the run. Llama 3's templates default to this date.
_TODAY = datetime.datetime(2024, 7, 26)


class _GenerationTag(jinja2.ext.Extension):
    """Renders the body of `{% generation %}`, which only marks tokens for a training loss."""

    def __init__(self, environment: jinja2.Environment) -> None:
        super().__init__(environment)
        self.tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        parser.stream.skip()
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


class Prompt(NamedTuple):
    text: str
    ids: list[int]


class Chat:
    """The template is the checkpoint's, so it runs in Jinja's sandbox."""

    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer

        self._folder = folder
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        config = self._json("tokenizer_config.json")
        self._special = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        own = folder / "chat_template.jinja"
        source = own.read_text(encoding="utf-8") if own.exists() else config.get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}.get("default")
        self._templated = bool(source)
        ends = {self.tokenizer.token_to_id(self._special.get("eos_token", ""))}
        for name in ("config.json", "generation_config.json"):
            listed = self._json(name).get("eos_token_id")
            ends.update(listed if isinstance(listed, list) else [listed])
        self.ends = tuple(sorted(end for end in ends if end is not None))
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[jinja2.ext.loopcontrols, _GenerationTag],
        )
        environment.globals.update(tools=None, documents=None)
        environment.globals.update(raise_exception=self._refuse, strftime_now=_TODAY.strftime)
        try:
            self._template = environment.from_string(source or "")
        except jinja2.TemplateError as error:
            self._refuse(str(error))

    def prompt(self, messages: Sequence[Mapping[str, str]], start: str = "") -> Prompt:
        """Renders and tokenizes the messages, followed by the `start` of the reply."""
        text = self.render(messages) + start
        return Prompt(text, self.tokenizer.encode(text, add_special_tokens=not self._templated).ids)

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        """Applies the template, or joins the texts if there is none."""
        if not self._templated:
            return "".join(f"{message['content']}\n" for message in messages)
        try:
            return self._template.render(
                self._special, messages=messages, add_generation_prompt=True
            )
        except jinja2.TemplateError as error:
            self._refuse(str(error))

    def reply(self, tokens: Sequence[int]) -> tuple[str, bool]:
        """Returns the text before the first end token, and whether there was none."""
        end = next((place for place, token in enumerate(tokens) if token in self.ends), None)
        return self.tokenizer.decode(tokens[:end]), end is None

    def _json(self, name: str) -> dict[str, Any]:
        path = self._folder / name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise UsageError(f"{path} is damaged ({error}). Restore it.") from None

    def _refuse(self, reason: str) -> NoReturn:
        raise UsageError(f"The chat template in {self._folder} fails ({reason}). Fix or remove it.")
