"""Asks a Llama or Qwen2 checkpoint, through our own decoder."""

import re
from collections.abc import Iterator, Sequence

from sgjax.families.complexity import replies, responses
from sgjax.families.complexity.responses import Reply, Request
from sgjax.families.complexity.settings import ComplexityOptions, ComplexitySettings
from sgjax.models import hub
from sgjax.models.language import llama_checkpoint
from sgjax.models.language.chat import Chat, Prompt
from sgjax.models.language.serving import Draft, Sampling, Writer

_SAMPLING = Sampling(responses.TEMPERATURE, responses.TOP_P, responses.TOP_K)


def respond(
    settings: ComplexitySettings, options: ComplexityOptions, requests: Sequence[Request]
) -> Iterator[tuple[Request, Reply]]:
    folder = hub.folder(settings.model)
    chat, model = Chat(folder), llama_checkpoint.network(folder)
    params = llama_checkpoint.parameters(folder, settings.precision)
    for sampling in (None, _SAMPLING):
        asked = [one for one in requests if (one.seed is None) == (sampling is None)]
        prompts = [chat.prompt(request.messages, request.start) for request in asked]
        drafts = [draft_of(chat, *both) for both in zip(asked, prompts, strict=True)]
        places = {id(draft): place for place, draft in enumerate(drafts)}
        writer = Writer(model, params, settings.precision, sampling)
        for draft in writer.write(drafts, options.concurrency):
            request, prompt = asked[places[id(draft)]], prompts[places[id(draft)]]
            decoder = {**sampling._asdict(), "seed": draft.seed} if sampling else {"temperature": 0}
            sent = {"prompt": prompt.text, "max_tokens": request.new_tokens, **decoder}
            text = _opening(prompt) + request.start + chat.reply(draft.written)[0]
            yield request, Reply(text, not draft.is_finished(draft.written), sent)


def draft_of(chat: Chat, request: Request, prompt: Prompt) -> Draft:
    """It ends with the model's turn, with a finished answer, or where a probe turns to words."""

    def is_finished(written: list[int]) -> bool:
        if written[-1] in chat.ends:
            return True
        newest = chat.reply(written[-1:])[0]
        if request.start:
            return re.search("[A-Za-z]", newest) is not None
        if request.answers_list is None or "\n" not in newest:
            return False
        return replies.has_answered(_opening(prompt) + chat.reply(written)[0], request.answers_list)

    return Draft(prompt.ids, request.new_tokens, is_finished, request.seed or 0)


def _opening(prompt: Prompt) -> str:
    """A reasoning model's template opens its thoughts for it."""
    return "<think>" if prompt.text.rstrip().endswith("<think>") else ""
