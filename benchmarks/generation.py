"""Times our generation beside Transformers' batched `generate`, on the same prompts.

  pip install ".[torch]"
  python -m benchmarks.generation --model=hf:HuggingFaceTB/SmolLM2-135M-Instruct

Both decode greedily in float32 on all cores, until the model ends its turn or the limit. Ours does
not stop at an answer here, so both write the same tokens. Our compilation counts.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.figures import publish
from sgjax.engine import runtime
from sgjax.families.complexity import prompts
from sgjax.families.complexity.corpus import Instances
from sgjax.families.complexity.problems import PROBLEMS
from sgjax.families.complexity.responses import Request
from sgjax.models import hub
from sgjax.models.language import llama_checkpoint
from sgjax.models.language.chat import Chat
from sgjax.models.language.serving import Generation, Sampler

_TASKS = ("find_min", "sort", "three_sum", "subset_sum")


def prompt_ids(chat: Chat, count: int) -> list[list[int]]:
    corpus = Instances(_TASKS, 0, 0, max(1, count // (2 * len(_TASKS))), "four_digit")
    texts = (
        prompts.solving(PROBLEMS[task], example.instance)
        for task in _TASKS
        for pair in corpus.test(PROBLEMS[task]).pairs
        for example in pair
    )
    return sorted(chat.prompt(Request(text, 0).messages).ids for text in texts)


def ours(
    folder: Path, inputs: Sequence[list[int]], rows: int, limit: int
) -> tuple[list[list[int]], float]:
    ends = Chat(folder).ends
    params = llama_checkpoint.parameters(folder)
    generations = [Generation(ids, limit, lambda output: output[-1] in ends) for ids in inputs]
    start = time.perf_counter()
    sampler = Sampler(llama_checkpoint.network(folder), params, "float32", None)
    list(sampler.generate(generations, rows))
    return [generation.output for generation in generations], time.perf_counter() - start


def theirs(
    folder: Path, inputs: Sequence[list[int]], rows: int, limit: int
) -> tuple[list[list[int]], float]:
    torch.set_num_threads(runtime.core_count())
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    ends = Chat(folder).ends
    output = []
    start = time.perf_counter()
    for first in range(0, len(inputs), rows):
        batch = tokenizer.pad({"input_ids": inputs[first : first + rows]}, return_tensors="pt")
        generated = model.generate(**batch, max_new_tokens=limit, do_sample=False)
        for row in generated[:, batch["input_ids"].shape[1] :].tolist():
            end = next((place for place, token in enumerate(row) if token in ends), limit)
            output.append(row[: end + 1])
    return output, time.perf_counter() - start


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=int, default=64)
    parser.add_argument("--rows", type=int, default=16)
    parser.add_argument("--new_tokens", type=int, default=192)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args(arguments)
    folder = hub.folder(options.model)
    inputs = prompt_ids(Chat(folder), options.prompts)
    figures: dict[str, Any] = {**vars(options), "cores": runtime.core_count()}
    del figures["json"]
    replies = []
    for name, contender in {"sgjax": ours, "transformers": theirs}.items():
        output, seconds = contender(folder, inputs, options.rows, options.new_tokens)
        replies.append(output)
        tokens = sum(map(len, output))
        figures[name] = {"tokens": tokens, "tokens_per_second": round(tokens / seconds, 1)}
    figures["equal_replies"] = sum(a == b for a, b in zip(*replies, strict=True))
    publish(figures, options.json)


if __name__ == "__main__":
    main()
