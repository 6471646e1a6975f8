"""Asks a Llama or Qwen2 checkpoint, through our own decoder."""

import re
from collections.abc import Iterator, Sequence

from sgjax.families.complexity import replies, responses
from sgjax.families.complexity.responses import Reply, Request
from sgjax.families.complexity.settings import ComplexityOptions, ComplexitySettings
from sgjax.models import hub
from sgjax.models.language import llama_checkpoint
from sgjax.models.language.chat import Chat, Prompt
from sgjax.models.language.serving import Generation, Sampler, Sampling

_SAMPLING = Sampling(responses.TEMPERATURE, responses.TOP_P, responses.TOP_K)


def respond(
    settings: ComplexitySettings, options: ComplexityOptions, requests: Sequence[Request]
) -> Iterator[tuple[Request, Reply]]:
    folder = hub.folder(settings.model)
    chat = Chat(folder)
    model = llama_checkpoint.network(folder)
    params = llama_checkpoint.parameters(folder, settings.precision)
    for sampling in (None, _SAMPLING):
        batch = [request for request in requests if (request.seed is None) == (sampling is None)]
        prompts = [chat.prompt(request.messages, request.start) for request in batch]
        generations = [_generation(chat, *both) for both in zip(batch, prompts, strict=True)]
        indices = {id(generation): index for index, generation in enumerate(generations)}
        sampler = Sampler(model, params, settings.precision, sampling)
        for generation in sampler.generate(generations, options.concurrency):
            request = batch[indices[id(generation)]]
            prompt = prompts[indices[id(generation)]]
            seed = generation.seed
            decoder = {**sampling._asdict(), "seed": seed} if sampling else {"temperature": 0}
            sent = {"prompt": prompt.text, "max_tokens": request.new_tokens, **decoder}
            text = _think_prefix(prompt) + request.start + chat.reply(generation.output)[0]
            yield request, Reply(text, not generation.is_finished(generation.output), sent)


def _generation(chat: Chat, request: Request, prompt: Prompt) -> Generation:
    """Sets a request to stop at an end token, a finished answer, or a probe's first letter."""

    def is_finished(output: list[int]) -> bool:
        if output[-1] in chat.ends:
            return True
        newest = chat.reply(output[-1:])[0]
        if request.start:
            return re.search("[A-Za-z]", newest) is not None
        if request.answers_list is None or "\n" not in newest:
            return False
        text = _think_prefix(prompt) + chat.reply(output)[0]
        return replies.has_answered(text, request.answers_list)

    return Generation(prompt.ids, request.new_tokens, is_finished, request.seed or 0)


def _think_prefix(prompt: Prompt) -> str:
    """Returns the <think> tag if the template has opened one."""
    return "<think>" if prompt.text.rstrip().endswith("<think>") else ""
