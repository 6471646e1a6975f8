"""A checkpoint's tokenizer and chat template."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jinja2.sandbox

from sgjax.errors import UsageError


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
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            self._template = environment.from_string(
                source or "", {"raise_exception": self._refuse}
            )
        except jinja2.TemplateError as error:
            self._refuse(str(error))

    def prompt(self, messages: Sequence[Mapping[str, str]], start: str = "") -> Prompt:
        """With the `start` of the reply. Without a template, the texts are simply joined."""
        if not self._templated:
            text = "".join(f"{message['content']}\n" for message in messages) + start
            return Prompt(text, self.tokenizer.encode(text).ids)
        try:
            text = self._template.render(
                messages=messages, add_generation_prompt=True, **self._special
            )
        except jinja2.TemplateError as error:
            self._refuse(str(error))
        text += start
        return Prompt(text, self.tokenizer.encode(text, add_special_tokens=False).ids)

    def reply(self, tokens: Sequence[int]) -> tuple[str, bool]:
        """The text before the first end token, and whether there was none."""
        end = next((place for place, token in enumerate(tokens) if token in self.ends), None)
        return self.tokenizer.decode(tokens[:end]), end is None

    def _json(self, name: str) -> dict[str, Any]:
        path = self._folder / name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise UsageError(f"{path} is damaged ({error}). Restore it.") from None

    def _refuse(self, reason: str) -> NoReturn:
        raise UsageError(
            f"The chat template in {self._folder} fails ({reason}). Mend or remove it."
        )
